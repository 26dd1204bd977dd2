"""Motion, frame by frame, against values that are worked out by hand."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vibe_rl.env.builtin.platformer import Pipeworks
from vibe_rl.env.builtin.platformer.physics import Body, Buttons, move
from vibe_rl.env.builtin.platformer.stage import Segment as S
from vibe_rl.env.builtin.platformer.terrain import Column, Kind, lay_out

COPIES, FRAMES, COLUMNS = 32, 400, 512
FLAT = [S("flat", 1)]


@jax.jit
def _frames(table, bodies, buttons, cap):
    def column_at(x):
        return Column(*table[jnp.clip(x // 16, 0, COLUMNS - 1).astype(int)])

    def frame(body, now):
        body, _ = move(body, now, column_at, cap)
        return body, body

    return jax.vmap(lambda body, pressed: jax.lax.scan(frame, body, pressed)[1])(bodies, buttons)


def table_of(segments):
    return lay_out([*segments, S("flat", COLUMNS)]).columns[:COLUMNS]


def play(course, push=0, jump=False, down=False, cap=16.0, **start):
    """Every frame of every copy. Buttons broadcast to [copies, frames], and `start` to [copies]."""
    table = course if isinstance(course, np.ndarray) else table_of(course)
    rest = jax.device_get(Body.at_rest(np.float32(100)))._asdict()
    body = Body(**{k: np.full(COPIES, start.get(k, v), v.dtype) for k, v in rest.items()})
    shape = COPIES, FRAMES
    buttons = Buttons(
        np.full(shape, push, "f"), np.full(shape, jump, "?"), np.full(shape, down, "?")
    )
    return jax.device_get(_frames(table, body, buttons, np.float32(cap)))


TIME = np.arange(FRAMES)
OFFSETS = np.arange(COPIES) / 2  # Every half pixel of a column.


def test_a_held_jump_rises_96_pixels_lasts_a_second_and_does_not_repeat():
    body = play(FLAT, jump=True)
    assert body.y.max() == pytest.approx(6.5**2 / (2 * 0.22), abs=0.05)
    assert (~body.grounded[0]).sum() == 59  # 2 * 6.5 / 0.22


def test_letting_go_cuts_a_jump_short():
    four_frames = 6.5 * 4 - 0.22 * 4**2 / 2
    assert play(FLAT, jump=TIME < 4).y.max() == pytest.approx(four_frames + 3**2 / 0.44, abs=0.05)


def test_running_reaches_top_speed_and_no_more():
    speed = play(FLAT, push=1).vx[0]
    assert speed[99] == pytest.approx(4.7, abs=1e-3)
    assert np.argmax(speed == 6) == 127  # The 128th frame, as 6 / 0.047 is 127.7.
    assert speed.max() == 6


def test_friction_and_braking():
    assert play(FLAT, vx=6).x[0, -1] - 100 == pytest.approx(6**2 / (2 * 0.047) - 3, abs=0.5)
    assert play(FLAT, push=-1, vx=6).vx[0, [0, 11]].tolist() == [5.5, 0]


@pytest.mark.parametrize(
    ("height", "down", "change"),
    # A slope of 3 in 4 has a sine of 0.6.
    [(30, False, -0.09 - 0.047), (-30, False, 0.09 - 0.047), (30, True, -0.068), (-30, True, 0.16)],
)
def test_slopes_slow_and_speed(height, down, change):
    body = play([S("ramp", 40, height)], down=down, vx=5, y=100 * height / 40)
    assert body.vx[0, 9] == pytest.approx(5 + 10 * change, abs=1e-3)
    assert body.grounded[0, :30].all()
    assert body.y[0, 9] == pytest.approx(body.x[0, 9] * height / 40, abs=1e-2)


def test_a_long_descent_reaches_the_cap_and_no_more():
    assert play([S("ramp", 32, -32)] * 4, down=True, vx=6, y=-100).vx.max() == 16


def test_a_ramp_throws_a_runner_upwards():
    course = [S("ramp", 8, 4), S("step", height=-20)]
    body = play(course, x=120, y=60, vx=10)
    assert body.y.max() == pytest.approx(64 + 5**2 / 0.44, abs=5)


@pytest.mark.parametrize(("presses", "speed"), [(0, 0), (1, 8), (2, 10), (3, 12), (5, 12)])
def test_a_dash_launches_by_its_charge(presses, speed):
    body = play(FLAT, down=TIME < 20, jump=(2 * presses > TIME) & (TIME % 2 == 0))
    assert (body.x[0, 19], body.y.max()) == (100, 0)
    assert (body.vx[0, 20], body.rolling[0, 20]) == (speed, speed > 0)


@pytest.mark.parametrize("speed", [0, 6, 12])
def test_hopping_is_slower_than_running(speed):
    hold = np.arange(1, COPIES + 1)[:, None] * 2
    hops = play(FLAT, push=1, vx=speed, jump=TIME % (hold + 4) < hold)
    assert hops.x[:, -1].max() < play(FLAT, push=1, vx=speed).x[0, -1]


@pytest.mark.parametrize("way", [1, -1])
@pytest.mark.parametrize("airborne", [False, True])
@pytest.mark.parametrize("obstacle", [S("wall", 1, 1), S("tunnel", 1)], ids=["wall", "tunnel"])
def test_nothing_passes_through_at_the_cap(obstacle, airborne, way):
    start = {"x": 328 - way * (8.25 + 2.5 * OFFSETS), "vx": 16 * way}  # The column is 320 to 336.
    body = play([S("flat", 20), obstacle], way, **start, y=6 * airborne, grounded=not airborne)
    assert (way * (body.x - 328) < -8).all()
    assert (body.vx[:, -1] == 0).all()


def test_a_tunnel_lets_only_a_ball_through_and_cannot_be_jumped_over():
    course = [S("flat", 10), S("tunnel", 30)]
    assert play(course, push=1, vx=6, jump=TIME % 70 < 60).x.max() == 150
    assert play(course, vx=16, y=5000, grounded=False).x.max() == 150
    ball = play(course, down=True, jump=TIME % 2 * (TIME > 60) * (TIME < 150), vx=2)
    assert ball.x[0, -1] > 640
    assert ball.y.max() == 0


@pytest.mark.parametrize("height", [-5, 0, 5])
def test_a_pipe_carries_whatever_is_pressed(height):
    course = [S("flat", 7), S("pipe", 8, height)]
    body = play(course, push=-1, jump=TIME > 3, x=104 + OFFSETS / 4, vx=6)
    out = np.arange(COPIES), np.argmax(body.x >= 240, axis=1)
    assert (body.vx[out] == 11).all()
    assert (body.y[out] == 16 * height).all()


def test_a_spring_throws_higher_than_a_jump():
    assert play([S("flat", 7), S("spring")], vx=3).y.max() == pytest.approx(9**2 / 0.44, abs=0.05)


def test_no_jump_at_running_speed_clears_the_wide_gaps_of_pipeworks():
    table = np.pad(Pipeworks().atlas.columns[0], [(0, COLUMNS), (0, 0)], "edge")[:COLUMNS]
    columns = Column(*table.T)
    edges = np.flatnonzero(np.diff(columns.kind == Kind.GAP)).reshape(-1, 2) + 1
    wide = [(first, end) for first, end in edges if end - first > 20]
    assert len(wide) == 2
    for first, end in wide:
        last_moments = {"x": first * 16 - 0.01 - OFFSETS, "y": columns.floor[first - 1], "vx": 9}
        assert (play(table, 1, True, cap=6, **last_moments).x < end * 16).all()
        assert (play(table, 1, True, **last_moments).x[:, -1] > end * 16).all()


SEGMENTS = st.one_of(
    st.builds(S, st.sampled_from(["flat", "gap", "tunnel", "spring"]), st.integers(1, 4)),
    st.builds(S, st.just("step"), st.just(0), st.integers(-3, 3)),
    st.builds(S, st.just("wall"), st.integers(1, 2), st.integers(1, 7)),
    st.builds(S, st.just("ramp"), st.integers(3, 5), st.integers(-3, 3)),
    st.builds(S, st.sampled_from(["hill", "slope", "pipe"]), st.just(10), st.integers(-3, 3)),
)


@settings(max_examples=15)
@given(st.lists(SEGMENTS, min_size=4, max_size=20), st.integers(0, 2**32 - 1))
def test_random_play_on_random_ground_never_sinks_or_teleports(segments, seed):
    table, draw = table_of([S("flat", 8), *segments]), np.random.default_rng(seed)
    push, jump, down = draw.random((3, COPIES, FRAMES // 8)).repeat(8, axis=2)
    body = play(table, np.sign(push - 0.2), jump < 0.4, down < 0.2, vx=OFFSETS)
    under = Column(*np.moveaxis(table[(body.x // 16).astype(int)], -1, 0))
    assert (body.y >= under.floor + under.slope * (body.x % 16) - 0.01).all()
    assert (body.y + 20 <= under.roof).all()
    assert np.abs(np.diff(body.x)).max() <= 16.001
    outside = under.kind[:, 1:] != Kind.PIPE
    assert np.abs(np.diff(body.y))[outside].max() < 36  # A fall, and a slope that meets it.
