"""The action masks of a VecEnv, from the same sources and in the same order as in `train`."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from vibe_rl.sb3.common.vec_env.batches import row
from vibe_rl.spaces.masks import MASK_KEY, MASK_METHOD, as_mask, choices, holds_mask, mask_in


class MaskReader:
    """Build it after a reset, which may be what creates `action_masks`."""

    def __init__(self, envs: Any) -> None:
        self._envs, self._space = envs, envs.action_space
        self._size = sum(choices(self._space))
        self.in_obs = holds_mask(envs.observation_space)
        self.has_method = bool(self._size) and envs.has_attr(MASK_METHOD)
        self._warned = False

    def __call__(
        self, obs: Any, dones: Any = None, infos: Sequence[Mapping[str, Any]] | None = None
    ) -> np.ndarray | None:
        """The masks [n_envs, size] for the next actions, or None if no environment gives one.

        `dones` and `infos` are those of the latest step. After a reset there are none.
        """
        if not self._size:
            return None
        given = self._given(obs, dones, infos)
        from_method = self._envs.env_method(MASK_METHOD) if self.has_method else [None] * len(given)
        if all(mask is None for mask in (*given, *from_method)):
            return None
        batch = np.ones((len(given), self._size), bool)
        for index, sources in enumerate(zip(given, from_method, strict=True)):
            masks = [as_mask(x, self._space, self._size) for x in sources if x is not None]
            if masks:
                batch[index] = masks[0]
            if len(masks) > 1 and not self._warned and (masks[0] != masks[1]).any():
                self._warn()
        return batch

    def _given(self, obs: Any, dones: Any, infos: Any) -> list[Any]:
        envs = self._envs
        if self.in_obs:
            masks = mask_in(obs, envs.observation_space, self._size)
            return [row(masks, index) for index in range(envs.num_envs)]
        starts = envs.unwrapped.reset_infos
        if infos is None:
            return [info.get(MASK_KEY) for info in starts]
        return [(starts if dones[at] else infos)[at].get(MASK_KEY) for at in range(len(infos))]

    def _warn(self) -> None:
        """sb3-contrib asks only the method, so such a script trains differently here."""
        self._warned = True
        source, fix = "info", f"Wrap the environment in ActionMasker(env, {MASK_METHOD!r})"
        if self.in_obs:
            source, fix = "obs", "Rename that key"
        warnings.warn(
            f"{source}[{MASK_KEY!r}] differs from {MASK_METHOD}(), and comes first. "
            f"{fix} to use the method.",
            stacklevel=1,  # One place, so that it shows once and not at each evaluation.
        )
