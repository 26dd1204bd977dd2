"""The platformer as an environment: its actions, rewards and endings."""

import dataclasses
import functools
import os
from pathlib import Path
from typing import ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from vibe_rl.env.base import Step
from vibe_rl.env.builtin.platformer import senses
from vibe_rl.env.builtin.platformer.endless import endless_atlas
from vibe_rl.env.builtin.platformer.physics import SPEED_CAP, Buttons
from vibe_rl.env.builtin.platformer.stage import Stage
from vibe_rl.env.builtin.platformer.stage_file import read_stage
from vibe_rl.env.builtin.platformer.terrain import Atlas, stage_atlas
from vibe_rl.env.builtin.platformer.world import (
    Outcome,
    State,
    new_state,
    next_frame,
    patrols_of,
    rings_taken,
)
from vibe_rl.options import option

FRAME_SKIP = 4
NONE, LEFT, RIGHT, JUMP, LEFT_JUMP, RIGHT_JUMP, DOWN, DOWN_JUMP = range(8)

_DISTANCE_REWARD = 10.0
_FINISH_REWARD = 5.0  # And up to as much again for the time that is left.
_DEATH_REWARD = -1.0
_STAGES = Path(__file__).parent / "stages"


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class PlatformerParams:
    max_steps: int = option(600, at_least=1)
    speed_cap: float = option(SPEED_CAP, at_least=1, at_most=SPEED_CAP)


@dataclasses.dataclass(frozen=True, init=False)
class Platformer:
    """Run right to the finish line. `stage` is a TOML file that replaces the built-in course."""

    # The contents and not the path, as environments that are equal share their compiled code.
    stage: Stage

    built_in: ClassVar[Path | Stage]
    render_fps = 60 // FRAME_SKIP

    def __init__(self, stage: str | os.PathLike[str] | None = None) -> None:
        if stage is None and isinstance(self.built_in, Stage):
            object.__setattr__(self, "stage", self.built_in)
        else:
            object.__setattr__(self, "stage", read_stage(self.built_in if stage is None else stage))

    @functools.cached_property
    def atlas(self) -> Atlas:
        return stage_atlas(self.stage) if self.stage.segments else endless_atlas()

    def default_params(self) -> PlatformerParams:
        return PlatformerParams(max_steps=self.stage.time_limit)

    def observation_space(self, params: PlatformerParams) -> spaces.Box:
        return spaces.Box(-1.0, 1.0, (senses.SIZE,), np.float32)

    def action_space(self, params: PlatformerParams) -> spaces.Discrete:
        return spaces.Discrete(8)

    def reset(self, key: jax.Array, params: PlatformerParams) -> tuple[jax.Array, State]:
        state = new_state(self.atlas, key)
        return senses.observe(self.atlas, state), state

    def step(
        self, key: jax.Array, state: State, action: ArrayLike, params: PlatformerParams
    ) -> Step:
        atlas, course, old = self.atlas, state.course, state.world
        buttons, cap = _buttons(jnp.asarray(action)), jnp.asarray(params.speed_cap, jnp.float32)
        patrols = patrols_of(atlas, course.pieces)
        new = jax.lax.fori_loop(
            0, FRAME_SKIP, lambda _, now: next_frame(atlas, course, patrols, now, buttons, cap), old
        )
        state = State(course, new, state.time + 1)

        success = new.outcome == Outcome.FINISHED
        time_left = jnp.maximum(1 - state.time / params.max_steps, 0)
        ending = jnp.where(success, _FINISH_REWARD * (1 + time_left), _DEATH_REWARD)
        reward = (
            _DISTANCE_REWARD * (new.furthest - old.furthest) / (atlas.finish - course.start)
            + (rings_taken(new) - rings_taken(old)) / jnp.maximum(course.rings, 1)
            + jnp.where(new.outcome != old.outcome, ending, 0.0)
        ).astype(jnp.float32)
        terminated, truncated = new.outcome != Outcome.PLAYING, state.time >= params.max_steps
        obs = senses.observe(atlas, state)
        return obs, state, reward, terminated, truncated, {"success": success}

    def render(self, state: State, params: PlatformerParams) -> np.ndarray:
        """A picture of the state, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.platformer.picture import draw

        return draw(self.stage, self.atlas, jax.device_get(state))


class Hillside(Platformer):
    """Hills, walls and gaps."""

    built_in = _STAGES / "hillside.toml"


class Pipeworks(Platformer):
    """Pipes, tunnels to roll through, and gaps too wide for running speed."""

    built_in = _STAGES / "pipeworks.toml"


class Endless(Platformer):
    """A new course in each episode."""

    built_in = Stage("Endless", time_limit=900, theme="dusk", segments=())


def _buttons(action: jax.Array) -> Buttons:
    left = (action == LEFT) | (action == LEFT_JUMP)
    right = (action == RIGHT) | (action == RIGHT_JUMP)
    jump = (action >= JUMP) & (action != DOWN)
    return Buttons(right.astype(jnp.float32) - left, jump, action >= DOWN)
