"""Where an observation holds its goals, by Gymnasium's convention for goal environments."""

from collections.abc import Callable
from typing import Any, NamedTuple

from vibe_rl.errors import UsageError
from vibe_rl.spaces.layout import Layout, packed, unpacked

KEYS = "achieved_goal", "desired_goal"


class Goals(NamedTuple):
    """What hindsight needs of an environment."""

    achieved: int
    """The place of `achieved_goal` among an observation's parts."""
    desired: int
    outcome: Callable[[Any, Any], tuple[Any, Any]]
    """From batches of the two to rewards, and to terminations or None."""

    def aimed(self, obs: Any, goal: Any) -> Any:
        """Packed observations, with `goal` as their `desired_goal`."""
        parts, mask = unpacked(obs)
        return packed([*parts[: self.desired], goal, *parts[self.desired + 1 :]], mask)


def goal_places(layout: Layout) -> tuple[int, int]:
    """Those of `achieved_goal` and `desired_goal` among the parts, which must be alike."""
    paths = [part.path for part in layout.parts]
    if lacking := [key for key in KEYS if (key,) not in paths]:
        raise UsageError(
            f"Hindsight replay needs a Dict observation with the arrays {' and '.join(KEYS)}, but "
            f"the agent sees no {lacking[0]}. If algo.obs_keys is set, it must name both."
        )
    places = paths.index(KEYS[:1]), paths.index(KEYS[1:])
    one, other = ((layout.parts[at].space.shape, str(layout.dtypes[at])) for at in places)
    if one != other:
        raise UsageError(
            f"Hindsight replay needs {' and '.join(KEYS)} to have one shape and dtype, but they "
            f"have {one} and {other}."
        )
    return places
