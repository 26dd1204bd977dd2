"""What the agent observes. It is all relative to the player, and lies between -1 and 1."""

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.builtin.platformer.physics import MAX_CHARGE, SPEED_CAP, floor_at
from vibe_rl.env.builtin.platformer.terrain import Atlas, Kind
from vibe_rl.env.builtin.platformer.world import State, column_at, enemies_at, patrols_of

# Ahead, no two are more than two columns apart, so only a hazard of one column can hide.
PROBES = np.array([-24, 0, 16, 32, 48, *range(64, 385, 32)], np.float32)
SIZE = 8 + 3 * len(PROBES) + 2 * 3

_HEIGHT_RANGE = 192.0
_BEHIND, _AHEAD = 64.0, 384.0


def observe(atlas: Atlas, state: State) -> jax.Array:
    body = state.world.body
    x = body.x + PROBES
    seen = column_at(atlas, state.course.pieces, x)
    motion = [
        body.vx / SPEED_CAP,
        body.vy / SPEED_CAP,
        body.facing,
        body.charge / MAX_CHARGE,
        body.grounded,
        body.rolling,
        body.jumping,
        body.held,
    ]
    helps = (seen.kind == Kind.SPRING) | (seen.kind == Kind.PIPE)
    parts = [
        jnp.stack(motion, dtype=jnp.float32),
        (floor_at(seen, x) - body.y) / _HEIGHT_RANGE,
        seen.kind >= Kind.SPIKES,
        (seen.kind == Kind.TUNNEL).astype(jnp.float32) - helps,
        *_nearest_enemies(atlas, state),
    ]
    return jnp.clip(jnp.concatenate(parts, dtype=jnp.float32), -1, 1)


def _nearest_enemies(atlas: Atlas, state: State) -> list[jax.Array]:
    """For the two nearest in view: nearness, height and heading. An empty place is all zeros."""
    course, world = state.course, state.world
    x, y, heading = enemies_at(patrols_of(atlas, course.pieces), course.phases, world.frame)
    ahead = x - world.body.x
    nearness = (_AHEAD - ahead) / (_AHEAD + _BEHIND)
    features = jnp.stack([nearness, (y - world.body.y) / _HEIGHT_RANGE, heading])
    distance = jnp.where(world.alive & (nearness > 0) & (nearness <= 1), abs(ahead), jnp.inf)
    found = []
    for _ in range(2):
        chosen = (jnp.arange(len(x)) == distance.argmin()) & (distance < jnp.inf)
        found.append(jnp.where(chosen[None], features, 0.0).sum(axis=1))
        distance = jnp.where(chosen, jnp.inf, distance)
    return found
