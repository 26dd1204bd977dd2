"""The one view that a check has of Gymnasium and JAX environments."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

from vibe_rl.env.check.report import Report, described


class Outcome(NamedTuple):
    """What `reset` or `step` gave, on the host. The values have yet to be checked."""

    obs: Any
    info: Mapping[str, Any]
    reward: Any = 0.0
    terminated: Any = False
    truncated: Any = False


class Subject(Protocol):
    """Reports wrong return shapes itself, and raises `CannotContinue` if it cannot mend them."""

    kind: str
    observation_space: Any
    action_space: Any
    time_limit: int | None
    has_mask_method: bool

    # What differs in the advice for the two kinds of environment.
    limit_fix: str
    seed_fix: str
    reset_mask_fix: str

    def reset(self, seed: int | None) -> Outcome:
        """Start an episode. Without a seed, randomness carries on from the last one."""

    def step(self, action: Any) -> Outcome: ...

    def action_masks(self) -> Any:
        """What the environment's method of that name gives now."""

    def close(self) -> None: ...


def checked_info(report: Report, info: Any, method: str) -> Mapping[str, Any]:
    if isinstance(info, Mapping):
        return info
    report.error(
        (method, "info"),
        f"The info from {method} is {described(info)}. Return a dict, which may be empty.",
    )
    return {}


def size_of(result: Any) -> int:
    """How many values a method returned."""
    return len(result) if isinstance(result, tuple | list) else int(result is not None)
