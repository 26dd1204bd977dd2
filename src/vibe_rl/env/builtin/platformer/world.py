"""An episode's state, and one frame of all that is in it: the player, the rings and the enemies."""

import enum
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from vibe_rl.env.builtin.platformer.physics import Body, Buttons, is_deadly, move
from vibe_rl.env.builtin.platformer.terrain import COLUMN, FAR, START, Atlas, Column

ENEMY_SPEED = 0.75
_ENEMY_REACH = 18.0
_BOUNCE = 4.0
_RING_REACH = 24.0
_CHEST = 15.0


class Outcome(enum.IntEnum):
    PLAYING = 0
    FINISHED = 1
    DEAD = 2


class World(NamedTuple):
    body: Body
    furthest: jax.Array
    taken: jax.Array  # One bit for each column's ring.
    alive: jax.Array  # For each enemy.
    frame: jax.Array
    outcome: jax.Array


class Course(NamedTuple):
    """What an episode draws at its start."""

    pieces: jax.Array
    start: jax.Array
    phases: jax.Array  # Of each enemy's patrol, from 0 to 1.
    rings: jax.Array  # How many there are.


class State(NamedTuple):
    course: Course
    world: World
    time: jax.Array  # Decisions so far.


def new_state(atlas: Atlas, key: jax.Array) -> State:
    places, lots = atlas.slots.shape
    draws = jax.random.uniform(key, (1 + places * (1 + atlas.patrols.shape[1]),), jnp.float32)
    drawn = jnp.minimum((draws[1 : 1 + places] * lots).astype(jnp.int32), lots - 1)
    pieces = jnp.asarray(atlas.slots)[jnp.arange(places), drawn]
    start = START[0] + draws[0] * (START[1] - START[0])
    rings = (Column(*atlas.columns.T).ring < FAR / 2).sum(axis=0)
    total = jnp.asarray(rings, jnp.float32)[pieces].sum()
    course = Course(pieces, start, draws[1 + places :], total)
    zero, taken = jnp.zeros((), jnp.int32), jnp.zeros(-(-atlas.length // 32), jnp.uint32)
    alive = patrols_of(atlas, pieces)[1] > 0
    return State(course, World(Body.at_rest(start), start, taken, alive, zero, zero), zero)


def column_at(atlas: Atlas, pieces: jax.Array, x: jax.Array) -> Column:
    index = _index(atlas, x)
    if len(atlas.columns) > 1:
        place = jax.lax.div(index, jnp.int32(atlas.width))
        index += (pieces.at[place].get(mode="promise_in_bounds") - place) * atlas.width
    table = jnp.asarray(atlas.columns.reshape(-1, len(Column._fields)))
    return Column(*jnp.unstack(table.at[index].get(mode="promise_in_bounds"), axis=-1))


def patrols_of(atlas: Atlas, pieces: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
    """The left end, the range and the floor of every enemy's patrol."""
    patrols = xp.asarray(atlas.patrols)[pieces]
    offsets = xp.arange(len(pieces), dtype="float32")[:, None] * (atlas.width * COLUMN)
    return (patrols[..., 0] + offsets).ravel(), patrols[..., 1].ravel(), patrols[..., 2].ravel()


def enemies_at(patrols: Any, phases: Any, frame: Any, xp: Any = jnp) -> tuple[Any, Any, Any]:
    """Each enemy's x, y and heading. A patrol is a function of time, so it needs no state."""
    left, span, floor = patrols
    laps = phases + xp.asarray(frame, "float32") * (ENEMY_SPEED / 2) / xp.maximum(span, 1)
    swing = 2 * (laps - xp.floor(laps)) - 1
    return left + span * xp.abs(swing), floor, xp.sign(swing)


def rings_taken(world: World) -> jax.Array:
    return jax.lax.population_count(world.taken).sum().astype(jnp.float32)


def next_frame(
    atlas: Atlas, course: Course, patrols: Any, world: World, buttons: Buttons, cap: jax.Array
) -> World:
    body, column = move(world.body, buttons, lambda x: column_at(atlas, course.pieces, x), cap)
    playing = world.outcome == Outcome.PLAYING

    index = _index(atlas, body.x).astype(jnp.uint32)
    takes = playing & (jnp.abs(body.y + _CHEST - column.ring) < _RING_REACH)
    words = jnp.arange(len(world.taken), dtype=jnp.uint32) == index >> 5
    taken = world.taken | (words & takes).astype(jnp.uint32) << (index & 31)

    x, y, _ = enemies_at(patrols, course.phases, world.frame + 1)
    touched = world.alive & (jnp.maximum(abs(x - body.x), abs(y - body.y)) < _ENEMY_REACH)
    stomps = ~world.body.grounded & (world.body.vy < 0)
    wins, meets = stomps | body.rolling, touched.any()
    bounces = meets & stomps
    body = body._replace(vy=jnp.where(bounces, _BOUNCE, body.vy), grounded=body.grounded & ~bounces)

    dies = is_deadly(body, column) | (meets & ~wins)
    outcome = jnp.where(body.x >= atlas.finish, Outcome.FINISHED, dies * int(Outcome.DEAD))
    reached = jnp.clip(body.x, world.furthest, atlas.finish)
    return World(
        body,
        jnp.where(playing, reached, world.furthest),
        taken,
        world.alive & ~(touched & wins),
        world.frame + 1,
        jnp.where(playing, outcome.astype(jnp.int32), world.outcome),
    )


def _index(atlas: Atlas, x: jax.Array) -> jax.Array:
    return jnp.clip((x / COLUMN).astype(jnp.int32), 0, atlas.length - 1)
