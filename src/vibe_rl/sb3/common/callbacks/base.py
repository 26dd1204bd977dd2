"""What a callback is, and the ways of combining callbacks."""

from collections.abc import Callable, Iterable
from typing import Any, Self

from vibe_rl.errors import UsageError


class BaseCallback:
    """Override any of the hooks that start with an underscore.

    `_on_step` runs once for each step of the VecEnv, so `num_timesteps` grows by `n_envs` while
    `n_calls` grows by 1. It stops training by returning False. `locals` holds that step's
    `actions`, `new_obs`, `rewards`, `dones` and `infos`.
    """

    model: Any
    parent: Any
    n_calls: int
    num_timesteps: int
    locals: dict[str, Any]
    globals: dict[str, Any]

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        # Here, because many subclasses never call `super().__init__()`.
        self = super().__new__(cls)
        vars(self).update(n_calls=0, num_timesteps=0, verbose=0, locals={}, globals={}, parent=None)
        return self

    def __init__(self, verbose: int = 0) -> None:
        super().__init__()
        self.verbose = verbose

    @property
    def training_env(self) -> Any:
        return self.model.get_env()

    @property
    def logger(self) -> Any:
        return self.model.logger

    def init_callback(self, model: Any) -> None:
        self.model = model
        self._init_callback()

    def on_training_start(self, locals_: dict[str, Any], globals_: dict[str, Any]) -> None:
        self.locals, self.globals = locals_, globals_
        self.num_timesteps = self.model.num_timesteps
        self._on_training_start()

    def on_rollout_start(self) -> None:
        self._on_rollout_start()

    def update_locals(self, locals_: dict[str, Any]) -> None:
        self.locals.update(locals_)
        self.update_child_locals(locals_)

    def on_step(self) -> bool:
        """Whether training goes on."""
        self.n_calls += 1
        self.num_timesteps = self.model.num_timesteps
        return goes_on(self._on_step())

    def on_rollout_end(self) -> None:
        self._on_rollout_end()

    def on_training_end(self) -> None:
        self._on_training_end()

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        pass

    def _init_callback(self) -> None:
        pass

    def _on_training_start(self) -> None:
        pass

    def _on_rollout_start(self) -> None:
        pass

    def _on_step(self) -> bool | None:
        return True

    def _on_rollout_end(self) -> None:
        pass

    def _on_training_end(self) -> None:
        pass


class ConvertCallback(BaseCallback):
    """Calls `callback(locals, globals)` at each step."""

    def __init__(self, callback: Callable[..., Any] | None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.callback = callback

    def _on_step(self) -> bool | None:
        return self.callback is None or self.callback(self.locals, self.globals)


class CallbackList(BaseCallback):
    """Runs each callback in order. All of them see the step at which one stops training."""

    def __init__(self, callbacks: Iterable[Any]) -> None:
        super().__init__()
        if not isinstance(callbacks, Iterable):
            raise UsageError(f"CallbackList takes a list of callbacks, not {callbacks!r:.80}.")
        self.callbacks = [checked_callback(entry) for entry in callbacks if entry is not None]

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        for callback in self.callbacks:
            callback.update_locals(locals_)

    def _init_callback(self) -> None:
        for callback in self.callbacks:
            callback.parent = self.parent  # So that a list can stand under an EvalCallback.
            callback.init_callback(self.model)

    def _on_training_start(self) -> None:
        for callback in self.callbacks:
            callback.on_training_start(self.locals, self.globals)

    def _on_rollout_start(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_start()

    def _on_step(self) -> bool:
        answers = [goes_on(callback.on_step()) for callback in self.callbacks]
        return all(answers)

    def _on_rollout_end(self) -> None:
        for callback in self.callbacks:
            callback.on_rollout_end()

    def _on_training_end(self) -> None:
        for callback in self.callbacks:
            callback.on_training_end()


class EventCallback(BaseCallback):
    """Steps `callback` whenever a subclass calls `_on_event`."""

    callback: Any = None

    def __init__(self, callback: Any = None, verbose: int = 0) -> None:
        super().__init__(verbose)
        self.callback = self._adopted(callback)

    def init_callback(self, model: Any) -> None:
        super().init_callback(model)
        if self.callback is not None:
            self.callback.init_callback(model)

    def update_child_locals(self, locals_: dict[str, Any]) -> None:
        if self.callback is not None:
            self.callback.update_locals(locals_)

    def _on_training_start(self) -> None:
        if self.callback is not None:
            self.callback.on_training_start(self.locals, self.globals)

    def _on_event(self) -> bool:
        return self.callback is None or goes_on(self.callback.on_step())

    def _adopted(self, callback: Any) -> Any:
        if callback is None:
            return None
        child = checked_callback(callback)
        child.parent = self
        return child


class EveryNTimesteps(EventCallback):
    """Steps `callback` once `n_steps` have passed since it last did, over all environments."""

    def __init__(self, n_steps: int, callback: Any) -> None:
        super().__init__(callback)
        self.n_steps, self.last_time_trigger = n_steps, 0

    def _on_training_start(self) -> None:
        # A second `learn` may count from 0 again.
        self.last_time_trigger = min(self.last_time_trigger, self.num_timesteps)
        super()._on_training_start()

    def _on_step(self) -> bool:
        if self.num_timesteps < self.last_time_trigger + self.n_steps:
            return True
        self.last_time_trigger = self.num_timesteps
        return self._on_event()


def goes_on(answer: Any) -> bool:
    """A hook that returns nothing has not asked to stop."""
    return answer is None or bool(answer)


def checked_callback(callback: Any) -> Any:
    """Something with a callback's methods. Stable-Baselines3's own objects stay as they are."""
    if isinstance(callback, type):
        raise UsageError(f"A callback must be an instance. Write {callback.__name__}(...).")
    if isinstance(callback, list | tuple):
        return CallbackList(callback)
    if hasattr(callback, "init_callback") and hasattr(callback, "on_step"):
        return callback
    if callable(callback):
        return ConvertCallback(callback)
    raise UsageError(
        "A callback is a BaseCallback, a function of (locals, globals), or a list of them, "
        f"not {callback!r:.80}."
    )


def as_callback(callback: Any) -> BaseCallback:
    """One callback for whatever `learn` was given: None, a function, a callback or a list."""
    found = BaseCallback() if callback is None else checked_callback(callback)
    return found if isinstance(found, BaseCallback) else CallbackList([found])
