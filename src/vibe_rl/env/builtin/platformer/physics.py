"""How the player moves in one frame. Speeds are in pixels a frame, at 60 frames a second."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp

from vibe_rl.env.builtin.platformer.terrain import COLUMN, Column, Kind

ACCELERATION = 0.047
AIR_ACCELERATION = 0.03
FRICTION = 0.047
ROLLING_FRICTION = 0.02
BRAKING = 0.5
AIR_BRAKING = 0.12
TOP_SPEED = 6.0
SPEED_CAP = float(COLUMN)  # So that no frame skips a column.
GRAVITY = 0.22
JUMP = 6.5
RELEASED_JUMP = 3.0
LANDING = 0.95  # The share of its speed that a landing keeps, so that hopping is the slower way.
SPRING = 9.0
PIPE_SPEED = 11.0
TUNNEL_SPEED = 3.0  # A tunnel keeps a ball moving, as there is no room to stand up.
MAX_CHARGE = 3
HALF_WIDTH = 10.0
STANDING_HEIGHT = 30.0
ROLLING_HEIGHT = 20.0

_SLOW = 1.0  # Below this, down crouches; above, it rolls.
_LEDGE = 4.0  # A jump that falls this short of an edge still gets onto it.
_SPIKE_HEIGHT = 8.0
_SLOPE_PULL = {"running": 0.15, "rolling up": 0.08, "rolling down": 0.3}


class Buttons(NamedTuple):
    push: jax.Array  # -1 for left, 1 for right, or 0.
    jump: jax.Array
    down: jax.Array


class Body(NamedTuple):
    x: jax.Array
    y: jax.Array  # Of the feet.
    vx: jax.Array
    vy: jax.Array
    facing: jax.Array
    charge: jax.Array
    grounded: jax.Array
    rolling: jax.Array
    jumping: jax.Array  # Whether letting go of the button would cut the rise short.
    held: jax.Array  # Whether jump was down in the last frame.

    @classmethod
    def at_rest(cls, x: jax.Array) -> "Body":
        zero, no = jnp.zeros((), jnp.float32), jnp.zeros((), bool)
        return cls(x, zero, zero, zero, zero + 1, zero, ~no, no, no, no)


def floor_at(column: Column, x: jax.Array) -> jax.Array:
    return column.floor + column.slope * (x - COLUMN * jnp.floor(x / COLUMN))


def move(
    body: Body, buttons: Buttons, column_at: Callable[[jax.Array], Column], cap: jax.Array
) -> tuple[Body, Column]:
    """The body one frame later, and the column that it is in."""
    here = column_at(body.x)
    body = _controlled(body, buttons, here)
    vx = jnp.clip(body.vx, -cap, cap)
    # Gravity acts half before the move and half after, so a jump rises by exactly v^2 / 2g.
    vy = jnp.where(body.grounded, vx * here.slope, body.vy - GRAVITY / 2)
    y = body.y + vy

    way = jnp.sign(vx)
    x = jnp.maximum(body.x + vx, HALF_WIDTH)
    nose = x + way * HALF_WIDTH
    there = column_at(x)
    # The nose stops short of a wall. The centre is tested too, as a turn makes the nose jump.
    centre_hits = _blocks(there, x, body, here, y, way)
    blocked = centre_hits | _blocks(column_at(nose), nose, body, here, y, way)
    edge = COLUMN * (jnp.floor(jnp.where(centre_hits, x, nose) / COLUMN) + (way < 0))
    x = jnp.where(blocked, body.x + way * jnp.maximum(way * (edge - body.x) - HALF_WIDTH, 0), x)
    vx = jnp.where(blocked | (x <= HALF_WIDTH), 0.0, vx)
    there = column_at(x)

    floor = floor_at(there, x)
    # Feet follow the ground over a crest, but not over a cliff.
    cliff = jnp.where(way > 0, here.right_wall, here.left_wall) > floor + 1
    follows = body.grounded & ~(cliff & _apart(x, body.x))
    lands = ~body.grounded & (y <= floor) & (vy <= vx * there.slope)
    grounded = follows | lands | (there.kind == Kind.PIPE) | (there.kind == Kind.TUNNEL)
    y = jnp.where(grounded, floor, jnp.maximum(y, floor))
    vx = jnp.where(lands, vx * LANDING, vx)
    vy = jnp.where(grounded, vx * there.slope, vy - GRAVITY / 2)

    sprung = grounded & (there.kind == Kind.SPRING)
    return body._replace(
        x=x,
        y=y,
        vx=vx,
        vy=jnp.clip(jnp.where(sprung, SPRING, vy), -SPEED_CAP, SPEED_CAP),
        grounded=grounded & ~sprung,
        rolling=body.rolling & ~sprung,
        jumping=body.jumping & ~grounded,
    ), there


def is_deadly(body: Body, column: Column) -> jax.Array:
    """Whether the body touches spikes, or the water in a gap."""
    return (column.kind >= Kind.SPIKES) & (body.y <= column.floor + _SPIKE_HEIGHT)


def _controlled(body: Body, buttons: Buttons, here: Column) -> Body:
    """The body's posture and speed after the buttons and the slope have acted."""
    push, grounded = buttons.push, body.grounded
    piped, tunnelled = here.kind == Kind.PIPE, here.kind == Kind.TUNNEL
    free = grounded & ~piped & ~tunnelled
    pressed, slow = buttons.jump & ~body.held, jnp.abs(body.vx) < _SLOW
    crouches = free & buttons.down & slow
    dashes = free & ~buttons.down & (body.charge > 0)
    leaps = free & pressed & ~crouches

    stands = slow | ((push != 0) & (push * body.vx <= TOP_SPEED))
    rolls = dashes | (~stands & (body.rolling | buttons.down))
    rolling = jnp.where(free, rolls & ~leaps, body.rolling | piped | tunnelled)

    vx = _driven(body.vx, push, grounded, rolling, here.slope)
    vx = jnp.where(crouches, 0.0, vx)
    vx = jnp.where(dashes, body.facing * (TOP_SPEED + 2 * body.charge), vx)
    onward = jnp.where(body.vx < 0, -1.0, 1.0) * jnp.maximum(jnp.abs(vx), TUNNEL_SPEED)
    vx = jnp.where(piped, PIPE_SPEED, jnp.where(tunnelled, onward, vx))

    released = body.jumping & ~buttons.jump
    vy = jnp.where(released, jnp.minimum(body.vy, RELEASED_JUMP), body.vy)
    return body._replace(
        vx=vx,
        vy=jnp.where(leaps, JUMP + vx * here.slope / 2, vy),
        facing=jnp.where(push == 0, body.facing, push),
        charge=jnp.where(crouches, jnp.minimum(body.charge + pressed, MAX_CHARGE), 0.0),
        grounded=grounded & ~leaps,
        rolling=rolling,
        jumping=body.jumping | leaps,
        held=buttons.jump,
    )


def _driven(
    vx: jax.Array, push: jax.Array, grounded: jax.Array, rolling: jax.Array, slope: jax.Array
) -> jax.Array:
    rolled = jnp.where(vx * slope > 0, _SLOPE_PULL["rolling up"], _SLOPE_PULL["rolling down"])
    pull = jnp.where(rolling, rolled, _SLOPE_PULL["running"]) * slope * jax.lax.rsqrt(1 + slope**2)
    vx = vx - jnp.where(grounded, pull, 0.0)

    speed, way = jnp.abs(vx), jnp.sign(vx)
    friction = jnp.where(rolling, ROLLING_FRICTION, FRICTION)
    # The air slows only what is past top speed, and then as much as the ground does.
    least = jnp.where(grounded & (push == 0), 0.0, jnp.minimum(speed, TOP_SPEED))
    coasted = way * jnp.maximum(speed - friction, least)
    gain = jnp.where(grounded, ACCELERATION, AIR_ACCELERATION)
    sped = push * jnp.minimum(speed + gain, TOP_SPEED)
    braked = vx + push * jnp.where(grounded, BRAKING, AIR_BRAKING)
    return jnp.where(
        push * vx < 0, braked, jnp.where((push != 0) & (speed < TOP_SPEED), sped, coasted)
    )


def _blocks(
    column: Column, x: jax.Array, body: Body, here: Column, y: jax.Array, way: jax.Array
) -> jax.Array:
    """Whether the column at `x` keeps out a body that moves from `body.y` to `y`."""
    wall = jnp.where(way > 0, column.left_wall, column.right_wall)
    height = jnp.where(body.rolling, ROLLING_HEIGHT, STANDING_HEIGHT)
    # A slope that leads down to a tunnel does not lift a ball above its roof.
    head = jnp.where(body.grounded & (body.y < column.floor + COLUMN), column.floor, y) + height
    hits = (wall > jnp.minimum(y, body.y) + _LEDGE) | (head > column.roof)
    carried = (here.kind == Kind.PIPE) & (column.kind == Kind.PIPE)
    return hits & ~carried & _apart(x, body.x)


def _apart(x: jax.Array, other: jax.Array) -> jax.Array:
    return jnp.floor(x / COLUMN) != jnp.floor(other / COLUMN)
