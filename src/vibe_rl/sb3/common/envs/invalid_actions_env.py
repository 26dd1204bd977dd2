"""`IdentityEnv` with masks, which rule out some of the wrong actions at each step."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.options import bounded_int
from vibe_rl.sb3.common.envs.identity_env import IdentityEnv

__all__ = [
    "InvalidActionEnvDiscrete",
    "InvalidActionEnvMultiBinary",
    "InvalidActionEnvMultiDiscrete",
]


class _Masked(IdentityEnv):
    """`sizes` has the number of options of each choice. The mask lists them all in a row."""

    def __init__(self, space: Any, sizes: Sequence[int], ep_length: int, invalid: int) -> None:
        wrong = int(sum(sizes)) - len(sizes)
        self.n_invalid_actions = bounded_int(invalid, "n_invalid_actions", 0, wrong)
        self.possible_actions = np.arange(sum(sizes))
        self._starts = np.cumsum([0, *sizes[:-1]])
        super().__init__(None, space, ep_length)

    def action_masks(self) -> list[bool]:
        return np.isin(self.possible_actions, self.invalid_actions, invert=True).tolist()

    def _choose_next_state(self) -> None:
        super()._choose_next_state()
        wrong = np.delete(self.possible_actions, self._starts + self.state)
        self.invalid_actions = self.np_random.permutation(wrong)[: self.n_invalid_actions].tolist()


class InvalidActionEnvDiscrete(_Masked):
    def __init__(
        self, dim: int | None = None, ep_length: int = 100, n_invalid_actions: int = 0
    ) -> None:
        dim = 1 if dim is None else dim
        super().__init__(spaces.Discrete(dim), [dim], ep_length, n_invalid_actions)


class InvalidActionEnvMultiDiscrete(_Masked):
    def __init__(
        self, dims: list[int] | None = None, ep_length: int = 100, n_invalid_actions: int = 0
    ) -> None:
        dims = [1, 1] if dims is None else dims
        super().__init__(spaces.MultiDiscrete(dims), dims, ep_length, n_invalid_actions)


class InvalidActionEnvMultiBinary(_Masked):
    def __init__(
        self, dims: int | None = None, ep_length: int = 100, n_invalid_actions: int = 0
    ) -> None:
        dims = 1 if dims is None else dims
        super().__init__(spaces.MultiBinary(dims), [2] * dims, ep_length, n_invalid_actions)
