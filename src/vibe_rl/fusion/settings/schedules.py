"""The schedules that FUSION's keys describe."""

from vibe_rl.configs.layers import placed
from vibe_rl.configs.schedules import Schedule, Scheduler, Schedules
from vibe_rl.errors import UsageError
from vibe_rl.fusion.settings.config import SimDict

__all__ = ["HELD", "Schedule", "Scheduler", "Schedules", "schedule_of"]

# As `epsilon_decay_steps`, this holds epsilon at `epsilon_start`, which a schedule then moves.
HELD = 2**53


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
