"""Whole episodes: rewards, endings, what is seen, and how hard the stages are."""

import dataclasses
import functools
import itertools

import jax
import numpy as np
import pytest

from vibe_rl.env import make
from vibe_rl.env.builtin.platformer import Endless, Hillside, Pipeworks, endless
from vibe_rl.env.builtin.platformer.game import (
    DOWN,
    JUMP,
    LEFT,
    LEFT_JUMP,
    NONE,
    RIGHT,
    RIGHT_JUMP,
    PlatformerParams,
)
from vibe_rl.env.builtin.platformer.picture import draw
from vibe_rl.env.builtin.platformer.senses import PROBES
from vibe_rl.env.builtin.platformer.terrain import Column, Kind, lay_out
from vibe_rl.env.builtin.platformer.world import Outcome
from vibe_rl.errors import UsageError

COPIES = 96
HEIGHTS, DEADLY, SPECIAL, ENEMIES = slice(8, 24), slice(24, 40), slice(40, 56), slice(56, 62)
# Columns: 24 to start on, rings to 44, level to 104, an enemy to 114, level to 154, spikes to 158,
# level to 198, a gap to 204, level to 244, and the finish line at 246.
TRACK = """
name = "Track"
time_limit = 300
segments = [
    {type = "flat", length = 20, rings = true}, {type = "flat", length = 60},
    {type = "enemy", length = 10}, {type = "flat", length = 40},
    {type = "spikes", length = 4}, {type = "flat", length = 40},
    {type = "gap", length = 6}, {type = "flat", length = 40},
]
"""


@pytest.fixture(scope="module")
def track(tmp_path_factory):
    path = tmp_path_factory.mktemp("stage") / "track.toml"
    path.write_text(TRACK)
    return Hillside(path)


@functools.cache
def compiled(env):
    return jax.jit(jax.vmap(env.reset, (0, None))), jax.jit(jax.vmap(env.step, (None, 0, 0, None)))


def start(env, x=None, **body):
    _, state = compiled(env)[0](jax.random.split(jax.random.key(0), COPIES), env.default_params())
    if x is None:
        return state
    old = state.world.body._asdict()
    body = {name: np.full(COPIES, value, old[name].dtype) for name, value in body.items()}
    x = np.full(COPIES, x, np.float32)
    world = state.world._replace(body=state.world.body._replace(x=x, **body), furthest=x)
    return state._replace(world=world)


def play(env, state, policy, steps):
    """The last state, and `obs`, `reward`, `terminated`, `truncated` and `success` over time."""
    rows, obs, params, key = [], np.zeros((COPIES, 62)), env.default_params(), jax.random.key(0)
    for time in range(steps):
        action = np.full(COPIES, policy(time, obs, state) if callable(policy) else policy, np.int32)
        obs, state, *rest, info = compiled(env)[1](key, state, action, params)
        obs = np.asarray(obs)
        rows.append((obs, *rest, info["success"]))
    return jax.device_get(state), *map(np.stack, zip(*rows, strict=True))


def test_going_back_and_forth_earns_nothing(track):
    state, _, first, *_ = play(track, start(track), lambda t, *_: RIGHT if t < 45 else LEFT, 60)
    gained = state.world.furthest - state.course.start
    assert first.sum(axis=0) == pytest.approx(
        10 * gained / (246 * 16 - state.course.start) + 1, 1e-4
    )

    moves = [LEFT] * 20 + [LEFT_JUMP, JUMP] * 8 + [RIGHT] * 30
    places = []

    def pace(time, obs, state):
        places.append(np.asarray(state.world.body.x))
        return moves[time % len(moves)]

    _, _, reward, terminated, *_ = play(track, state, pace, 2 * len(moves))
    assert (np.min(places, axis=0) < 40 * 16).all()  # Back among the places of the rings.
    assert (np.diff(places, axis=0).clip(0).sum(axis=0) > 400).all()
    assert not reward.any()
    assert not terminated.any()


def test_the_finish_pays_once_and_more_when_sooner(track):
    times = np.linspace(0, 299, COPIES).astype(np.int32)
    state = start(track, 246 * 16 - 1, vx=6)._replace(time=times)
    _, _, reward, terminated, _, success = play(track, state, RIGHT, 2)
    last_pixel = 10 / (246 * 16 - np.asarray(state.course.start))
    assert reward[0] == pytest.approx(last_pixel + 10 - 5 * (times + 1) / 300, 1e-5)
    assert terminated.all() and success.all()
    assert not reward[1].any()


@pytest.mark.parametrize("column", [100, 150, 195], ids=["enemy", "spikes", "gap"])
def test_a_hazard_kills_a_runner(track, column):
    state = start(track, column * 16, vx=2)
    state = state._replace(world=state.world._replace(furthest=np.full(COPIES, 3900, "f")))
    _, _, reward, terminated, truncated, success = play(track, state, RIGHT, 25)
    assert (reward.sum(axis=0) == -1).all()
    assert terminated[-1].all()
    assert not (truncated.any() or success.any())


def test_a_roll_or_a_stomp_defeats_an_enemy(track):
    state, _, _, terminated, *_ = play(track, start(track, 1600, vx=6), DOWN, 15)
    assert not (state.world.alive.any() or terminated.any())

    nearness = play(track, start(track, 1600), NONE, 1)[1][0, :, ENEMIES][:, 0]
    above = start(track, 1600 + 384 - 448 * nearness, y=30, vy=-3, grounded=False)
    state, _, _, terminated, *_ = play(track, above, NONE, 2)
    assert not (state.world.alive.any() or terminated.any())
    assert (state.world.body.vy > 2).all()


def test_time_truncates_and_does_not_terminate(track):
    _, _, reward, terminated, truncated, success = play(track, start(track), NONE, 300)
    assert truncated[:, 0].tolist() == [False] * 299 + [True]
    assert not (reward.any() or terminated.any() or success.any())


def test_the_observation_shows_what_is_ahead_and_not_where_it_is(track):
    here, there, before_gap = (
        play(track, start(track, x), NONE, 1)[1][0, 0] for x in (800, 3400, 198 * 16 - 120)
    )
    assert here.tolist() == there.tolist()
    assert PROBES[before_gap[DEADLY] == 1].tolist() == [128, 160, 192]
    assert before_gap[HEIGHTS] == pytest.approx(-64 / 192 * before_gap[DEADLY])


@pytest.mark.parametrize("env", [Hillside(), Pipeworks(), Endless()], ids=lambda e: e.stage.name)
def test_starts_vary_and_blind_play_fails(env):
    state = start(env)
    assert np.ptp(state.course.start) > 250
    assert np.ptp(state.course.phases[:, 0]) > 0.9
    draw, copy = np.random.default_rng(0), np.arange(COPIES)
    # Some play at random, a few hold right, and the rest hop in 20 rhythms.
    hold, rest = np.array(list(itertools.product([1, 2, 4, 8, 12], [1, 2, 4, 8])))[copy % 20].T

    def blindly(time, *_):
        hop = np.where(time % (hold + rest) < hold, RIGHT_JUMP, RIGHT)
        return np.select([copy < 28, copy < 36], [draw.integers(8, size=COPIES), RIGHT], hop)

    _, obs, *_, success = play(env, state, blindly, env.stage.time_limit)
    for group in np.split(success[-1], [28, 36]):
        assert group.mean() < 0.05
    assert np.abs(obs).max() <= 1


def test_without_down_nothing_gets_into_the_first_tunnel_of_pipeworks():
    env, draw = Pipeworks(), np.random.default_rng(0)
    mouth = 16 * np.argmax(Column(*env.atlas.columns[0].T).kind == Kind.TUNNEL)
    weights = [0.05, 0.05, 0.4, 0.05, 0.05, 0.4]
    state = play(env, start(env), lambda *_: draw.choice(6, COPIES, p=weights), 150)[0]
    assert (state.world.furthest == mouth - 10).all()


def test_endless_never_repeats_a_course():
    pieces = np.asarray(start(Endless()).course.pieces)
    assert len(np.unique(pieces, axis=0)) == COPIES
    columns = Column(*np.moveaxis(Endless().atlas.columns, -1, 0))
    for side in (slice(endless.MARGIN), slice(-endless.MARGIN, None)):
        assert not (columns.floor[:, side].any() or columns.kind[:, side].any())


def test_each_obstacle_of_endless_can_be_passed_from_rest_to_rest():
    """Level ground joins them, so every course can be won, in well under its 900 decisions."""
    env, obstacles = Endless(), list(itertools.chain(*endless.FAMILIES.values()))
    tries = list(itertools.product(range(len(obstacles)), [2, 3, 5], [1, 6, 16]))
    passed, known = set(), [piece.tobytes() for piece in env.atlas.columns]
    for first in range(0, len(tries), COPIES):
        which, probe, hold = np.resize(tries[first : first + COPIES], (COPIES, 3)).T
        widths = np.array([endless.columns_of(obstacles[number]) for number in which])
        pieces = np.zeros((COPIES, len(env.atlas.slots)), np.int32)
        pieces[:, 1] = [known.index(at_the_left(obstacles[number])) for number in which]
        state = start(env, endless.WIDTH * 16)
        alive = (env.atlas.patrols[pieces][..., 1] > 0).reshape(COPIES, -1)
        state = state._replace(
            course=state.course._replace(pieces=pieces), world=state.world._replace(alive=alive)
        )
        end = (endless.WIDTH + endless.MARGIN + widths) * 16
        world = play(env, state, pilot(probe, hold, end), 80)[0].world
        past = world.body.x - end
        resting = (world.outcome == Outcome.PLAYING) & world.body.grounded & (world.body.vx == 0)
        passed |= set(which[resting & (past > 0) & (past < 2 * endless.MARGIN * 16 - 20)])
    assert [obstacles[number] for number in range(len(obstacles)) if number not in passed] == []


@functools.cache
def at_the_left(obstacle):
    spare = endless.WIDTH - endless.MARGIN - endless.columns_of(obstacle)
    level = functools.partial(endless.Segment, "flat")
    return lay_out([level(endless.MARGIN), *obstacle, level(spare)]).columns.tobytes()


def pilot(probe, hold, end):
    """Jumps when `probe` finds trouble, rolls at tunnels and enemies, and stops past `end`."""
    jumped = np.full(COPIES, -99)

    def act(time, obs, state):
        body, copies = jax.device_get(state.world.body), np.arange(COPIES)
        trouble = (obs[:, DEADLY] > 0) | (obs[:, HEIGHTS] > 0.12)
        jumps = trouble[copies, probe] & body.grounded & ~body.held & (obs[:, SPECIAL] >= 0).all(1)
        jumped[jumps] = time
        rolls = (obs[:, SPECIAL][:, 3] > 0) | (obs[:, ENEMIES][:, 0] > 0.76)
        stops = np.where(body.vx > 1, LEFT, DOWN)
        cases = [body.x > end, rolls & (body.vx > 1), time - jumped < hold]
        return np.select(cases, [stops, DOWN, RIGHT_JUMP], RIGHT)

    return act


def test_options_are_checked_and_a_changed_file_is_another_environment(tmp_path):
    path = tmp_path / "mine.toml"
    path.write_text(TRACK)
    env, params = make("Platformer-Endless-v0", stage="mine.toml")
    assert params == PlatformerParams(max_steps=300)
    assert env == Endless(path)
    path.write_text(TRACK.replace("60", "61"))
    assert env != Endless(path)
    with pytest.raises(UsageError, match=r"speed_cap .* at most 16"):
        make("Platformer-Hillside-v0", speed_cap=17)


@pytest.mark.parametrize("env", [Hillside(), Pipeworks(), Endless()], ids=lambda e: e.stage.name)
def test_the_camera_keeps_the_player_in_view_all_along_the_course(env):
    state = jax.tree.map(lambda x: np.asarray(x)[0], start(env))
    floors = Column(*np.concatenate(env.atlas.columns[state.course.pieces]).T).floor
    for x in np.linspace(40, env.atlas.finish, 8):
        body = state.world.body._replace(x=x, y=floors[int(x // 16)] + x % 200)
        frame = env.render(state._replace(world=state.world._replace(body=body)), None)
        rows, columns = np.nonzero((frame == (0xFF, 0x8A, 0x2B)).all(axis=-1))  # Its shell.
        assert len(rows) > 100
        assert columns.mean() == pytest.approx(min(x, 130), abs=8)


def test_the_status_line_drops_the_accents_that_its_font_lacks():
    env = Hillside()
    state = jax.tree.map(lambda x: np.asarray(x)[0], start(env))
    accented, plain, other = (
        draw(dataclasses.replace(env.stage, name=name), env.atlas, state)
        for name in ("Côte d'été", "Cote d'ete", "Cte d't")
    )
    assert (accented == plain).all() and (accented != other).any()
