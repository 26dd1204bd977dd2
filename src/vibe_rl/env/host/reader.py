"""Copies what a Gymnasium environment shows, observation and action mask, into a batch."""

from collections.abc import Callable, Mapping
from typing import Any, Literal

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.spaces.layout import Layout, packed, unpacked
from vibe_rl.spaces.masks import MASK_KEY, MASK_METHOD, as_mask, choices, holds_mask, mask_in

# The key in `info` of a step that ends an episode for the agent, though the game goes on.
LIFE_LOST = "vibe_rl.life_lost"

MaskSource = Literal["obs", "info", "method"]


class Reader:
    """`source` is where the environment gives its masks, if it has any."""

    def __init__(self, layout: Layout, action_space: Any, source: MaskSource | None) -> None:
        self.layout, self.action_space, self.source = layout, action_space, source
        self._size = sum(choices(action_space))
        self.plain = source is None and not layout.parts[0].path  # One array, and no mask.
        self.clips_rewards = False  # Whether the agent learns from rewards clipped to [-1, 1].
        self.team_size = 1  # The rows of a batch that play one episode together.

    def blank(self, count: int) -> Any:
        """A batch to fill, in the spaces' own dtypes. Its masks allow everything."""
        if self.plain:
            return np.empty((count, *self.layout.space.shape), self.layout.space.dtype)
        spaces = (part.space for part in self.layout.parts)
        parts = [np.empty((count, *space.shape), space.dtype) for space in spaces]
        return packed(parts, np.ones((count, self._size), bool) if self.source else None)

    def write(
        self, batch: Any, index: int, obs: Any, info: Any, env: Any, terminal: bool = False
    ) -> None:
        """Fill one row. A terminal state has no actions, so its mask is never asked for."""
        if self.plain:
            batch[index] = obs
        else:
            for column, value in zip(unpacked(batch).parts, self.layout.pick(obs), strict=True):
                column[index] = value
        if self.source is None:
            self.refuse_late_mask(info)
            return
        mask = None
        if not terminal:
            mask = self.mask_in(obs) if self.source == "obs" else info.get(MASK_KEY)
            if mask is None and self.source == "method" and env is not None:
                mask = asked_mask(env)
        self.write_mask(batch, index, mask)

    def mask_in(self, obs: Any) -> Any:
        return mask_in(obs, self.layout.space, self._size)

    def write_mask(self, batch: Any, index: int, mask: Any) -> None:
        batch.mask[index] = True if mask is None else as_mask(mask, self.action_space, self._size)

    def refuse_late_mask(self, info: Any) -> None:
        if self._size and info and MASK_KEY in info:
            raise UsageError(
                f"The environment gives info[{MASK_KEY!r}], but its first reset did not. Return "
                "the mask from every reset too, so that no action goes unmasked."
            )


def asked_mask(env: Any) -> Any:
    found = env.get_wrapper_attr(MASK_METHOD)
    return found() if callable(found) else found  # It may be a property.


def mask_source(
    observation_space: Any,
    action_space: Any,
    first_info: Callable[[], Any],
    has_method: Callable[[], bool],
) -> MaskSource | None:
    """Under "method", a mask in `info` still comes first wherever there is one."""
    if not choices(action_space):
        return None
    if holds_mask(observation_space):
        return "obs"
    info = first_info()  # This reset comes first, as it may be what creates the attribute.
    if has_method():
        return "method"
    return "info" if isinstance(info, Mapping) and MASK_KEY in info else None


def checked_reset(result: Any) -> tuple[Any, Any]:
    if not isinstance(result, tuple) or len(result) != 2 or not isinstance(result[1], Mapping):
        raise UsageError("The environment's reset must return (observation, info).")
    return result
