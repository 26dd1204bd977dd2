"""A grid whose cells can be told apart only by a vector and an image together."""

from typing import Any

import gymnasium
import numpy as np
from gymnasium import spaces

from vibe_rl.options import whole_number

__all__ = ["SimpleMultiObsEnv"]

_MOVES = {"left": (0, -1), "down": (1, 0), "right": (0, 1), "up": (-1, 0)}


class SimpleMultiObsEnv(gymnasium.Env):
    """Walk along the edge of a grid to its last cell, which pays 1. Other steps cost 0.1.

    Each row has a random vector and each column a random image, from NumPy's global generator.
    A start inside the edge has no way out. Without `discrete_actions`, the largest of four
    numbers is the move.
    """

    def __init__(
        self,
        num_col: int = 4,
        num_row: int = 4,
        random_start: bool = True,
        discrete_actions: bool = True,
        channel_last: bool = True,
    ) -> None:
        self.num_col = whole_number("num_col", num_col, 2)
        self.num_row = whole_number("num_row", num_row, 2)
        self.random_start, self.discrete_actions = random_start, discrete_actions
        shape = (64, 64, 1) if channel_last else (1, 64, 64)
        self.action_space = spaces.Discrete(4) if discrete_actions else spaces.Box(0, 1, (4,))
        self.observation_space = spaces.Dict(
            {"vec": spaces.Box(0, 1, (5,), np.float64), "img": spaces.Box(0, 255, shape, np.uint8)}
        )
        vectors = np.random.random((num_row, 5))
        images = np.random.randint(0, 255, (num_col, *shape), np.uint8)
        self.state_mapping = [{"vec": vec, "img": img} for vec in vectors for img in images]
        self.max_state, self.max_count = num_col * num_row - 1, 100
        self.state, self.count, self.log = 0, 0, ""

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.count = 0
        self.state = int(self.np_random.integers(self.max_state)) if self.random_start else 0
        return self.get_state_mapping(), {}

    def step(self, action: Any) -> Any:
        name = list(_MOVES)[int(action if self.discrete_actions else np.argmax(action))]
        row, column = divmod(self.state, self.num_col)
        down, right = _MOVES[name]
        if self._on_edge(row, column) and self._on_edge(row + down, column + right):
            self.state += down * self.num_col + right
        self.count += 1
        self.log = f"After a move {name}, the state is {self.state}."
        done, late = self.state == self.max_state, self.count > self.max_count
        return self.get_state_mapping(), 1.0 if done else -0.1, done, late, {"got_to_end": done}

    def get_state_mapping(self) -> dict[str, np.ndarray]:
        return dict(self.state_mapping[self.state])

    def render(self) -> None:
        print(self.log)

    def _on_edge(self, row: int, column: int) -> bool:
        return min(row, column, self.num_row - 1 - row, self.num_col - 1 - column) == 0
