"""What a user's callback sees of a run, and how it steers it."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from vibe_rl.algorithms.base import Agent
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion
from vibe_rl.policy.policy import Policy
from vibe_rl.runner.report import Report, Row

# Only a run's first state is made from these.
_INITIAL = ("init_alpha", "initial_value", "log_std_init", "held_out")


@dataclasses.dataclass
class Requests:
    """What the callbacks ask for at one log point."""

    changes: dict[str, float]
    values: Row = dataclasses.field(default_factory=dict)
    stop: bool = False


class _Metrics(dict[str, Any]):
    """A row that refuses changes, as the log would never get them. Its copies are plain dicts."""

    def __setitem__(self, *_: Any, **__: Any) -> NoReturn:
        raise UsageError(
            "Changing point.metrics would have no effect. Call point.log(name=value), or work on "
            "point.metrics.copy()."
        )

    update = setdefault = __ior__ = __delitem__ = __setitem__  # type: ignore[assignment]

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.copy(),)


class LogPoint:
    """A run at one of its log points. Each callback is called with it."""

    def __init__(
        self,
        row: Row,
        episodes: list[Row],
        total_steps: int,
        agent: Agent,
        policy: Callable[[], Policy],
        requests: Requests,
    ) -> None:
        self.step: int = row["step"]
        """The environment steps taken so far."""
        self.total_steps = total_steps
        """The steps at which the budget is spent."""
        self.metrics: Row = _Metrics(row)
        """The row that the log is about to get."""
        self.episodes = episodes
        """Those that ended since the last call."""
        self._agent, self._policy, self._requests = agent, policy, requests

    def __setattr__(self, name: str, value: Any) -> None:
        if "_requests" in vars(self):  # The last that `__init__` sets.
            raise UsageError(
                f"Assigning point.{name} would have no effect. A callback steers a run by calling "
                "point.set(name=value), point.log(name=value) and point.stop()."
            )
        super().__setattr__(name, value)

    @property
    def config(self) -> Any:
        """The algorithm's settings, with every change so far."""
        return changed(self._agent, self._requests.changes).config

    @property
    def policy(self) -> Policy:
        """A copy of the current policy. Ask for it during the call."""
        return self._policy()

    def set(self, **settings: float) -> None:
        """Change float settings, such as `lr` or `ent_coef`, from now on. Nothing recompiles."""
        floats = [name for name, value in vars(self._agent.config).items() if type(value) is float]
        for name, value in settings.items():
            if name in self._agent.unused_settings:
                raise UsageError(f"A callback cannot set {name}: the run has its own optimizer.")
            if name in _INITIAL and name in floats:
                raise UsageError(f"A callback cannot set {name}, which only a run's start reads.")
            if name not in floats or value is None:
                raise UsageError(
                    f"A callback cannot set {name} to {value!r:.40}: only a float setting that has "
                    f"a value can change, and only to a number. {suggestion(name, floats)}"
                )
        config = dataclasses.replace(self._agent.config, **settings)
        self._requests.changes.update({name: getattr(config, name) for name in settings})

    def log(self, **values: float) -> None:
        """Add numbers of your own to this log point's row."""
        for name, value in values.items():
            number = value.item() if getattr(value, "shape", None) == () else value  # type: ignore[attr-defined]
            if name in self.metrics or not (
                isinstance(number, numbers.Real) and math.isfinite(number)
            ):
                raise UsageError(
                    f"A callback cannot log {name}={value!r:.40}. Give a finite number, under a "
                    "name that the row does not have yet."
                )
            self._requests.values[name] = float(number)

    def stop(self) -> None:
        """End the run here, with its final evaluation, checkpoint and policy."""
        self._requests.stop = True


Callback = Callable[[LogPoint], object]


def checked_callbacks(callbacks: Any) -> Sequence[Callback]:
    found = list(callbacks) if isinstance(callbacks, list | tuple) else [callbacks]
    for callback in found:
        if not callable(callback) or isinstance(callback, type):
            raise UsageError(
                f"A callback is a function of one argument, not {callback!r:.60}. Those in the "
                "style of Stable-Baselines3 go to the models of vibe_rl.sb3."
            )
    return found


def changed(agent: Agent, changes: dict[str, float]) -> Agent:
    return type(agent)(dataclasses.replace(agent.config, **changes), agent.task)


def episode_rows(report: Report, start: int) -> list[Row]:
    columns = {name: values.tolist() for name, values in report.episodes.items()}
    return [
        {"step": start + step}
        | {name: values[at] for name, values in columns.items() if math.isfinite(values[at])}
        for at, step in enumerate(report.episode_steps.tolist())
    ]
