"""The simulator against a slow one, request by request, and its traffic against theory."""

import dataclasses
import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats

from slow_optical import SlowNetwork, deeprmsa_slots
from vibe_rl.env import make
from vibe_rl.env.builtin.optical import simulator, spectrum
from vibe_rl.env.builtin.optical.baselines import BASELINES, DEFAULT_BASELINES

# Equal lengths make ties, and 625 and 1,250 km are the edges of reaches. Node 5 has one link.
LINKS = [[0, 1, 625], [1, 2, 625], [0, 2, 1250], [2, 3, 625], [1, 3, 1250], [3, 4, 300],
         [0, 4, 2200], [4, 5, 100]]  # fmt: skip
TABLE = {
    "40": {
        "far": {"max_length": 2500, "slots_needed": 3},
        "near": {"max_length": 625, "slots_needed": 1},
    },
    "400": {"near": {"max_length": 1250, "slots_needed": 34}},
}
EVERY_KEY = "default,obs_8,is_congested"
STEPS = 120


def table_slots(rate, km):
    if rate == 400:
        return 34 if km <= 1250 else None
    return 1 if km <= 625 else 3 if km <= 2500 else None


SETUPS = {
    "deeprmsa": (
        {
            "k_paths": 3,
            "path_order": "km",
            "shared_fibre": False,
            "cores": 1,
            "num_slots": 32,
            "guard_slots": 1,
        },
        deeprmsa_slots,
        {},
    ),
    "fusion": (
        {
            "k_paths": 5,
            "path_order": "hops",
            "shared_fibre": True,
            "cores": 2,
            "num_slots": 45,
            "guard_slots": 0,
        },
        table_slots,
        {"modulation": {"DEFAULT": TABLE}, "rates": {40: 0.8, 400: 0.2}, "truncate_holding": False},
    ),
}


@functools.cache
def simulation(name):
    shape, _, more = SETUPS[name]
    options = {
        "max_steps": STEPS,
        "warmup_requests": 20,
        "reward": 2,
        "penalty": -7,
        "spectrum_cost": 0.25,
    }
    env, params = make(
        "Optical-NSFNET-v0", topology=LINKS, observation=EVERY_KEY, **shape, **more, **options
    )

    @jax.jit
    def play(key, load, actions):
        at = dataclasses.replace(params, load=load)

        def step(now, inputs):
            obs, state, *outcome = env.step(inputs[0], now[1], inputs[1], at)
            rules = {
                name: BASELINES[name](env, now[1], now[0])
                for name in (*DEFAULT_BASELINES, "ff_ksp")
            }
            return (obs, state), (*now, rules, *outcome)

        keys = jax.random.split(key, STEPS + 1)
        (_, last), history = jax.lax.scan(step, env.reset(keys[0], at), (keys[1:], actions))
        idle = simulator.advance(env.network, last.time_left, last.request, last.offer, 0, 1e4)
        return history, idle

    return env, params, play


def busy_cells(network, time_left):
    fibres = []
    for a, b, _ in network.topology.links:
        fibres += [(a, b)] if network.shared_fibre else [(a, b), (b, a)]
    cells = np.argwhere(simulator.by_slot(network, time_left) > 0).tolist()
    return {(fibres[fibre], core, slot) for fibre, core, slot in cells}


@pytest.mark.parametrize("name", SETUPS)
@settings(max_examples=8)
@given(seed=st.integers(0, 2**31 - 1), load=st.floats(5, 200))
def test_it_agrees_with_a_slow_simulator_on_every_request(name, seed, load):
    (env, params, play), (shape, slots_for, _) = simulation(name), SETUPS[name]
    slow, network = SlowNetwork(LINKS, **shape, slots_for=slots_for), env.network
    actions = np.random.default_rng(seed).integers(shape["k_paths"], size=STEPS)
    history, idle = jax.device_get(play(jax.random.key(seed), np.float32(load), actions))
    space, outcomes = env.observation_space(params), []
    for time, action in enumerate(actions):
        obs, state, rules, reward, terminated, truncated, info = jax.tree.map(
            lambda x, time=time: x[time], history
        )
        slow.wait(float(state.request.gap))
        assert busy_cells(network, state.time_left) == slow.busy()

        rate = network.rates[obs["request_bandwidth"].argmax()]
        paths = slow.paths(obs["source"].argmax(), obs["destination"].argmax())
        fits = [slow.first_fit(path, rate) for path in paths]
        fits += [None] * (shape["k_paths"] - len(paths))
        assert obs["action_mask"].tolist() == [cells is not None for cells in fits]
        assert space.contains(obs)
        roomy = [(len(cells), rank) for rank, cells in enumerate(fits) if cells] or [(0, 0)]
        lowest = [(min(cell[1:] for cell in x), rank) for rank, x in enumerate(fits) if x] or [
            (0, 0)
        ]
        assert rules.pop("ff_ksp") == min(lowest)[1]
        assert rules == {"sp_ff": 0, "ksp_ff": roomy[0][1], "least_spectrum": min(roomy)[1]}
        if time % 20 == 0:
            check_congestion(slow, paths, obs)

        if cells := fits[action]:
            slow.connect(cells, float(state.request.holding))
        assert reward == (2 - len(cells) / 4 if cells else -7)
        assert (terminated, truncated) == (False, time == STEPS - 1)
        outcomes.append((rate, cells is None))
    rates, blocked = np.array(outcomes[20:]).T
    assert info["blocking"] == pytest.approx(blocked.mean())
    assert info["bandwidth_blocking"] == pytest.approx(rates @ blocked / rates.sum())
    assert busy_cells(network, idle) == set()


def check_congestion(slow, paths, obs):
    capacity = slow.cores * slow.slots
    for rank, path in enumerate(paths):
        hops = [path[at : at + 2] for at in range(len(path) - 1)]
        fibres = [tuple(sorted(hop) if slow.shared else hop) for hop in hops]
        cells = [cell for cell in slow.busy() if cell[0] in fibres]
        use = len(cells) / (capacity * len(fibres))
        assert obs["paths_cong"][rank] == pytest.approx(use, abs=1e-6)
        assert obs["is_congested"][rank] == (obs["paths_cong"][rank] > 0.5)
        free = 1 - len({cell[1:] for cell in cells}) / capacity
        assert obs["available_slots"][rank] == pytest.approx(free, abs=1e-6)


@jax.jit
def first_run(words, length):
    return spectrum.first(spectrum.run_starts(words[None], length[None], 96))[0]


@given(runs=st.lists(st.integers(0, 70), min_size=1, max_size=6), length=st.integers(1, 96))
def test_the_first_run_of_free_slots_is_found_across_words(runs, length):
    text = "0".join("1" * run for run in runs).ljust(96, "0")[:96]
    words = np.array([int(text[at : at + 32][::-1], 2) for at in (0, 32, 64)], np.uint32)
    assert first_run(words, np.int32(length)) == text.find("1" * length) % 97


@pytest.mark.parametrize("truncate", [True, False])
def test_traffic_has_the_stated_distributions(truncate):
    env, _ = make("Optical-NSFNET-v0", topology=LINKS, cores=3, rates={"25": 0.1, "99": 0.9})
    draw = jax.vmap(lambda key: simulator.draw_request(env.network, key, 40.0, 5.0, truncate))
    gap, holding, pair, rate = jax.jit(draw)(jax.random.split(jax.random.key(0), 60_000))
    assert stats.kstest(gap, stats.expon(scale=5 / (3 * 40)).cdf).pvalue > 0.001
    law = stats.truncexpon(2, scale=5) if truncate else stats.expon(scale=5)
    assert stats.kstest(holding, law.cdf).pvalue > 0.001
    assert stats.chisquare(np.bincount(pair, minlength=30)).pvalue > 0.001
    assert stats.chisquare(np.bincount(rate), [6_000, 54_000]).pvalue > 0.001


@pytest.mark.parametrize(
    ("rate", "km", "slots"),
    [(100, 625, 3), (100, 625.5, 4), (75, 1250, 3), (76, 1250, 4), (25, 2500, 2), (25, 2501, 3)],
)
def test_slots_follow_the_reach_with_its_limit_included(rate, km, slots):
    env, _ = make("Optical-NSFNET-v0", topology=[["a", "b", km]], rates=[rate])
    assert env.network.widest == slots


def test_the_default_table_takes_the_fewest_slots_within_reach():
    links = [["a", "b", 229], ["b", "c", 365], ["c", "d", 792]]
    env, _ = make("Optical-NSFNET-v0", topology=links, rates=400, modulation="default", k_paths=1)
    classes, demands = env.network.demands
    assert demands[classes[:3, 0], 0].tolist() == [6 + 1, 8 + 1, 0]  # 229, 594 and 1,386 km.


def test_the_load_rises_over_the_first_half_of_training():
    env, params = make("Optical-NSFNET-v0", load=300, start_load=100)
    loads = [env.curriculum(params, jnp.float32(at)).load for at in (0, 0.25, 0.5, 1)]
    assert loads == [100, 200, 300, 300]
    assert env.curriculum(dataclasses.replace(params, start_load=0.0), math.nan).load == 300
