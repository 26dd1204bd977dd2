"""Settings that move once an episode. They are a function of the step, so a run resumes."""

import dataclasses
from collections.abc import Mapping
from typing import Any, ClassVar, Literal

from vibe_rl.configs.layers import placed
from vibe_rl.errors import UsageError
from vibe_rl.fusion.settings.config import SimDict
from vibe_rl.options import Options, option
from vibe_rl.runner.callbacks import LogPoint

# As `epsilon_decay_steps`, this holds epsilon at `epsilon_start`, which a schedule then moves.
HELD = 2**53
_LOGGED_AS = {"epsilon_start": "epsilon"}


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule(Options):
    section: ClassVar[str] = "schedule"

    update: Literal["linear_decay", "exp_decay"] = option("linear_decay", "The shape")
    start: float = option(0.0, "The value in the first episode", at_least=0)
    end: float = option(0.0, "Where linear_decay ends, or exp_decay's floor", at_least=0)
    decay_rate: float = option(1.0, "exp_decay's factor for an episode", at_least=0, at_most=1)
    episodes: int = option(1, "Those that linear_decay takes", at_least=1)
    episode_steps: int = option(1, "Steps, of all environments, that count as one", at_least=1)

    @property
    def moves(self) -> bool:
        return self.start != self.at(self.episode_steps * self.episodes)

    def at(self, step: int) -> float:
        episode = step // self.episode_steps
        if self.update == "exp_decay":
            return max(self.start * self.decay_rate**episode, min(self.start, self.end))
        done = min(episode / self.episodes, 1.0)
        return self.end if done == 1 else self.start + (self.end - self.start) * done


Schedules = Mapping[str, Schedule]  # By the name of the algorithm's setting.


def schedule_of(
    sim_dict: SimDict, prefix: str, start: float, *, floor: bool, steps: int
) -> Schedule:
    """The schedule in the keys `alpha_*` or `epsilon_*`, from `start`.

    Where a later source has replaced the start, a flat schedule stays flat and a decay does not
    become a rise. FUSION gives `exp_decay` a floor for neural networks, and none for tables.
    """
    key, rate = f"{prefix}_update", sim_dict["decay_rate"]
    written, end = sim_dict[f"{prefix}_start"], sim_dict[f"{prefix}_end"]
    default = "exp_decay" if prefix == "epsilon" and rate is not None else "linear_decay"
    update = (sim_dict[key] or default).lower()
    with placed(sim_dict.place(key)):
        if update not in ("linear_decay", "exp_decay"):
            raise UsageError(f"{key} is {update!r:.60}. Choose linear_decay or exp_decay.")
    if update == "exp_decay" and (rate is None or rate > 1):
        with placed(sim_dict.place("decay_rate") or sim_dict.place(key)):
            raise UsageError(f"{key} is exp_decay, so decay_rate must be 0 to 1, but is {rate}.")
    if update == "exp_decay" and (end is None or not floor):
        end = 0.0
    elif end is None or end == written:
        end = start
    elif written is not None and end < written:
        end = min(end, start)
    return Schedule(
        update=update,  # type: ignore[arg-type]
        start=start,
        end=end,
        decay_rate=rate if update == "exp_decay" else 1.0,
        episodes=sim_dict["max_iters"],
        episode_steps=steps,
    )


@dataclasses.dataclass(frozen=True)
class Scheduler:
    """A callback of the driver. It logs the values that were in force, and sets the next."""

    schedules: Schedules

    def __call__(self, point: LogPoint) -> None:
        config: Any = point.config
        for name in self.schedules:
            if _LOGGED_AS.get(name, name) not in point.metrics:
                point.log(**{name: getattr(config, name)})
        point.set(**{name: one.at(point.step) for name, one in self.schedules.items()})
