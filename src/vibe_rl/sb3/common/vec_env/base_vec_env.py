"""The interface of a batch of environments, and the base of its wrappers."""

import copy
import numbers
import warnings
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TypeAlias, TypeVar

import cloudpickle
import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.vec_env.display import Window, tile_images

__all__ = [
    "CloudpickleWrapper",
    "VecEnv",
    "VecEnvIndices",
    "VecEnvObs",
    "VecEnvStepReturn",
    "VecEnvWrapper",
    "tile_images",
]

VecEnvIndices: TypeAlias = int | Iterable[int] | None
VecEnvObs: TypeAlias = Any  # An array with one row for each environment, or dicts and tuples of it.
VecEnvStepReturn: TypeAlias = tuple[VecEnvObs, np.ndarray, np.ndarray, list[dict[str, Any]]]

Wrapper = TypeVar("Wrapper")


class VecEnv(ABC):
    """Environments that step together, each of which resets itself when its episode ends.

    That step returns the new episode's first observation. Its info holds the old episode's last,
    as "terminal_observation", and "TimeLimit.truncated". The reset's info is in `reset_infos`.
    """

    def __init__(self, num_envs: int, observation_space: Any, action_space: Any) -> None:
        self.num_envs = num_envs
        self.observation_space, self.action_space = observation_space, action_space
        self.reset_infos: list[dict[str, Any]] = [{} for _ in range(num_envs)]
        self._reset_seeds()
        self._reset_options()
        try:
            self.render_mode = self.get_attr("render_mode")[0]
        except AttributeError:
            self.render_mode = None
        self.metadata = {"render_modes": [self.render_mode] if self.render_mode else []}
        self._window = Window()

    @abstractmethod
    def reset(self) -> VecEnvObs: ...

    @abstractmethod
    def step_async(self, actions: np.ndarray) -> None: ...

    @abstractmethod
    def step_wait(self) -> VecEnvStepReturn: ...

    @abstractmethod
    def close(self) -> None: ...

    @abstractmethod
    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]: ...

    @abstractmethod
    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None: ...

    @abstractmethod
    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]: ...

    @abstractmethod
    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]: ...

    def step(self, actions: np.ndarray) -> VecEnvStepReturn:
        """Return observations, rewards, dones and a list of infos."""
        self.step_async(actions)
        return self.step_wait()

    def has_attr(self, attr_name: str) -> bool:
        try:
            self.get_attr(attr_name)
        except AttributeError:
            return False
        return True

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        """Give the next `reset` the seeds `seed`, `seed + 1` and so on."""
        # NumPy's global generator, so that `set_random_seed` makes an unseeded script repeat.
        first = int(np.random.randint(2**32 - 1, dtype=np.uint32) if seed is None else seed)
        self._seeds: list[int | None] = list(range(first, first + self.num_envs))
        return self._seeds

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        """Give the next `reset` options: one dict for all, or one for each environment."""
        each = options if isinstance(options, list) else [options or {}] * self.num_envs
        self._check_count(each, "sets of options")
        self._options = [copy.deepcopy(entry) for entry in each]

    def get_images(self) -> Sequence[Any]:
        return self.env_method("render")

    def render(self, mode: str | None = None) -> np.ndarray | None:
        """One picture of all the environments. "human" shows it in a window instead."""
        own = self.render_mode
        if own == "rgb_array" and mode == "human":
            self._window.show(lambda: tile_images(self.get_images()))
        elif own is None or mode not in (None, own):
            warnings.warn(
                f"Nothing is rendered, as the environment's render_mode is {own!r}. "
                f"Build it with render_mode={mode or 'rgb_array'!r}.",
                stacklevel=2,
            )
        elif own == "rgb_array":
            return tile_images(self.get_images())
        else:
            self.env_method("render")
        return None

    @property
    def unwrapped(self) -> "VecEnv":
        return self

    def getattr_depth_check(self, name: str, already_found: bool) -> str | None:
        """Stable-Baselines3's own wrappers ask this before they look up any attribute inside."""
        hidden = already_found and hasattr(self, name)
        return f"{type(self).__module__}.{type(self).__name__}" if hidden else None

    # Users' own subclasses call the next three, and read `_seeds` and `_options`.

    def _reset_seeds(self) -> None:
        self._seeds = [None] * self.num_envs

    def _reset_options(self) -> None:
        self._options = [{} for _ in range(self.num_envs)]

    def _get_indices(self, indices: Any) -> Iterable[int]:
        if indices is None:
            return range(self.num_envs)
        return [int(indices)] if isinstance(indices, numbers.Integral) else indices

    def _check_count(self, values: Any, noun: str) -> None:
        try:
            if len(values) == self.num_envs:
                return
        except TypeError:
            pass
        raise UsageError(
            f"This VecEnv needs a list of {self.num_envs} {noun}, one for each environment, "
            f"not {values!r:.80}."
        )


class VecEnvWrapper(VecEnv):
    """Passes everything on to `venv`, attributes included. Override what should differ."""

    def __init__(self, venv: Any, observation_space: Any = None, action_space: Any = None) -> None:
        if not is_vec_env(venv):
            raise UsageError(
                f"{type(self).__name__} wraps a VecEnv, not a {type(venv).__name__}. "
                "Pass DummyVecEnv([lambda: env]), or use make_vec_env."
            )
        self.venv, self.num_envs = venv, venv.num_envs
        self.observation_space = (
            venv.observation_space if observation_space is None else observation_space
        )
        self.action_space = venv.action_space if action_space is None else action_space

    def __getattr__(self, name: str) -> Any:
        if name == "venv" or name.startswith("__"):
            raise AttributeError(name)
        # Stable-Baselines3's own wrappers each have a `reset_infos` that is never filled.
        return getattr(self.unwrapped if name == "reset_infos" else self.venv, name)

    def reset(self) -> VecEnvObs:
        return self.venv.reset()

    def step_async(self, actions: np.ndarray) -> None:
        self.venv.step_async(actions)

    def step_wait(self) -> VecEnvStepReturn:
        return self.venv.step_wait()

    def close(self) -> None:
        self.venv.close()

    def has_attr(self, attr_name: str) -> bool:
        return self.venv.has_attr(attr_name)

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        return self.venv.get_attr(attr_name, indices)

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        self.venv.set_attr(attr_name, value, indices)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        return self.venv.env_method(method_name, *args, indices=indices, **kwargs)

    def env_is_wrapped(self, wrapper_class: type, indices: VecEnvIndices = None) -> list[bool]:
        return self.venv.env_is_wrapped(wrapper_class, indices)

    def seed(self, seed: int | None = None) -> Sequence[int | None]:
        return self.venv.seed(seed)

    def set_options(self, options: list[dict[str, Any]] | dict[str, Any] | None = None) -> None:
        self.venv.set_options(options)

    def get_images(self) -> Sequence[Any]:
        return self.venv.get_images()

    def render(self, mode: str | None = None) -> np.ndarray | None:
        return self.venv.render(mode)

    @property
    def unwrapped(self) -> VecEnv:
        return self.venv.unwrapped


class CloudpickleWrapper:
    """Lets `var` reach another process, even if it is a lambda or a local class."""

    def __init__(self, var: Any) -> None:
        self.var = var

    def __getstate__(self) -> bytes:
        return cloudpickle.dumps(self.var)

    def __setstate__(self, state: bytes) -> None:
        self.var = cloudpickle.loads(state)


def is_vec_env(env: Any) -> bool:
    """True of Stable-Baselines3's own classes too, which are never imported."""
    return all(hasattr(env, name) for name in ("num_envs", "step_wait", "env_method"))


def layers(env: Any) -> Iterator[Any]:
    """A VecEnv's wrappers from the outside in, and then the VecEnv that they wrap."""
    while env is not None:
        yield env
        env = getattr(env, "venv", None)


def unwrap_vec_wrapper(env: Any, vec_wrapper_class: type[Wrapper]) -> Wrapper | None:
    return next((layer for layer in layers(env) if isinstance(layer, vec_wrapper_class)), None)


def is_vecenv_wrapped(env: Any, vec_wrapper_class: type) -> bool:
    return unwrap_vec_wrapper(env, vec_wrapper_class) is not None
