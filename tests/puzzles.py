"""Tasks with known answers for every kind of space, mask and memory, in JAX and in Gymnasium."""

import dataclasses
from typing import Any

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple


def _image(shape, axis):
    def draw(clue, xp):
        rows = xp.arange(shape[axis]).reshape([-1 if at == axis else 1 for at in range(len(shape))])
        return xp.broadcast_to(xp.where(rows // 3 == clue, 255, 0), shape).astype(np.uint8)

    return Box(0, 255, shape, np.uint8), draw


def _one_hot(clue, xp):
    return (xp.arange(3) == clue).astype(np.int8)


def _nested(clue, xp):
    inner = {"flags": _one_hot(0, xp), 7: xp.asarray(clue - 5)}
    return {"z": (xp.zeros((), np.float32), inner), "a": xp.asarray([0, 1])}


# Each shows a clue from 0 to 2.
OBSERVATIONS = {
    "vector": (Box(-1, 1, (3,)), lambda clue, xp: _one_hot(clue, xp).astype(np.float32)),
    "matrix": (Box(-9, 9, (1, 2), int), lambda clue, xp: xp.asarray([[clue == 1, clue == 2]]) * 2),
    "discrete": (Discrete(3, start=-5), lambda clue, xp: xp.asarray(clue - 5)),
    "multi-discrete": (
        MultiDiscrete([2, 3], start=[0, 4]),
        lambda clue, xp: xp.asarray([1, clue + 4]),
    ),
    "multi-binary": (MultiBinary(3), _one_hot),
    "nested": (
        Dict(
            z=Tuple([Box(-1, 1, ()), Dict({"flags": MultiBinary(3), 7: Discrete(3, start=-5)})]),
            a=MultiDiscrete([2, 2]),
        ),
        _nested,
    ),
    "channels last": _image((9, 8, 3), 0),
    "channels first": _image((2, 8, 9), 2),
}
_PICTURE = OBSERVATIONS["channels last"]
OBSERVATIONS["image in a dict"] = (
    Dict(speed=Box(-1, 1, (2,)), view=_PICTURE[0]),
    lambda clue, xp: {"speed": xp.zeros(2, np.float32), "view": _PICTURE[1](clue, xp)},
)


@dataclasses.dataclass(frozen=True)
class Guess:
    """A new clue at each of `length` steps, and 1 for the action that matches it.

    With `masks`, the next action up would pay 5, but is forbidden.
    """

    observation: str = "vector"
    actions: Any = dataclasses.field(default_factory=lambda: Discrete(3))
    masks: str | None = None
    length: int = 4
    terminates: bool = False

    @property
    def space(self):
        space = OBSERVATIONS[self.observation][0]
        if self.masks != "obs":
            return space
        return Dict(clue=space, action_mask=MultiBinary(len(self.mask(0, 0, np))))

    def clue(self, drawn, last, time, xp):
        return drawn

    def observe(self, clue, time, xp):
        return OBSERVATIONS[self.observation][1](clue, xp)

    def mask(self, clue, time, xp):
        first = xp.arange(3) != (clue + 1) % 3
        if isinstance(self.actions, MultiDiscrete):  # Its second entry has two options.
            return xp.concatenate([first, xp.zeros(2, bool)])
        return first

    def reward(self, clue, time, action, xp):
        space = self.actions
        if isinstance(space, Box):
            return 1 - (action[0] - 10 - clue) ** 2
        if isinstance(space, MultiBinary):
            return (action == (xp.arange(3) == clue)).mean()
        index = action - space.start
        if isinstance(space, MultiDiscrete):
            return (index[0] == clue) * 0.5 + (index[1] == clue % 2) * 0.5
        return (index == clue) + 5.0 * (index == (clue + 1) % 3) * (self.masks is not None)


@dataclasses.dataclass(frozen=True)
class Recall(Guess):
    """A cue of 0 or 1 shows at the first step only, and naming it ten steps later pays 1.

    Until then only the third action is allowed, and then only the other two.
    """

    masks: str | None = "method"
    length: int = 11
    terminates: bool = True

    def clue(self, drawn, last, time, xp):
        return xp.where(time == 0, drawn % 2, last)

    def observe(self, clue, time, xp):
        return xp.asarray([(time == 0) * (2 * clue - 1), time == 10, 0], np.float32)

    def mask(self, clue, time, xp):
        return (xp.arange(3) == 2) != (time == 10)

    def reward(self, clue, time, action, xp):
        return (time == 10) * (action == clue) * 1.0


def _draw_range(puzzle):
    return 2 if isinstance(puzzle, Recall) else 3


def _shown(puzzle, clue, time, xp):
    obs, mask = puzzle.observe(clue, time, xp), puzzle.mask(clue, time, xp)
    obs = {"clue": obs, "action_mask": mask.astype(np.int8)} if puzzle.masks == "obs" else obs
    return obs, {"action_mask": mask} if puzzle.masks == "info" else {}


def _endings(puzzle, time):
    over = time >= puzzle.length
    return over & puzzle.terminates, over & (not puzzle.terminates)


class JaxPuzzle:
    """Compiled code cannot raise, so a forbidden action gives a NaN, which stops a run."""

    def __init__(self, puzzle):
        self.puzzle = puzzle
        if puzzle.masks == "method":
            self.action_masks = lambda state, params: puzzle.mask(*state, jnp)

    def default_params(self):
        return None

    def observation_space(self, params):
        return self.puzzle.space

    def action_space(self, params):
        return self.puzzle.actions

    def reset(self, key, params):
        clue = jax.random.randint(key, (), 0, _draw_range(self.puzzle))
        return _shown(self.puzzle, clue, 0, jnp)[0], (clue, 0)

    def step(self, key, state, action, params):
        puzzle, (clue, time) = self.puzzle, state
        reward = puzzle.reward(clue, time, action, jnp)
        if puzzle.masks:
            allowed = puzzle.mask(clue, time, jnp)[(action - puzzle.actions.start).ravel()[0]]
            unannounced = (puzzle.masks == "info") & (time == 0)
            reward = jnp.where(unannounced, 0.0, jnp.where(allowed, reward, jnp.nan))
        clue = puzzle.clue(jax.random.randint(key, (), 0, 3), clue, time + 1, jnp)
        obs, info = _shown(puzzle, clue, time + 1, jnp)
        return obs, (clue, time + 1), reward, *_endings(puzzle, time + 1), info


class GymPuzzle(gymnasium.Env):
    """Raises on an action that is forbidden or outside its space."""

    def __init__(self, puzzle):
        self.puzzle, self.observation_space, self.action_space = (
            puzzle,
            puzzle.space,
            puzzle.actions,
        )
        if puzzle.masks == "method":
            self.action_masks = lambda: puzzle.mask(self.clue, self.time, np).tolist()

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clue, self.time = self.np_random.integers(_draw_range(self.puzzle)), 0
        return _shown(self.puzzle, self.clue, 0, np)

    def step(self, action):
        puzzle = self.puzzle
        assert self.action_space.contains(action), action
        if puzzle.masks:
            index = np.ravel(action - puzzle.actions.start)[0]
            assert puzzle.mask(self.clue, self.time, np)[index], "a forbidden action"
        reward = float(puzzle.reward(self.clue, self.time, action, np))
        self.time += 1
        self.clue = puzzle.clue(self.np_random.integers(3), self.clue, self.time, np)
        obs, info = _shown(puzzle, self.clue, self.time, np)
        return obs, reward, *_endings(puzzle, self.time), info


PUZZLE_FORMS = {"jax": JaxPuzzle, "gymnasium": lambda puzzle: lambda: GymPuzzle(puzzle)}
