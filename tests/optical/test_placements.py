"""Menus of paths and slots, against a simulator that shares no code with the real one."""

import itertools
import json

import jax
import numpy as np
import pytest

from runs import train
from slow_optical import SlowNetwork
from toys import small
from vibe_rl.blocking import find_load, measure_blocking
from vibe_rl.blocking.capacity import crossing
from vibe_rl.blocking.methods import open_methods
from vibe_rl.cli import main
from vibe_rl.env import make
from vibe_rl.env.builtin.optical import simulator
from vibe_rl.env.builtin.optical.scoring import TERMS
from vibe_rl.errors import UsageError

NSFNET = "Optical-NSFNET-v0"
LINKS = [
    [0, 1, 600],
    [1, 2, 600],
    [0, 2, 1300],
    [2, 3, 500],
    [1, 3, 1400],
    [3, 4, 300],
    [0, 4, 2200],
]
SHAPE = {"k_paths": 4, "path_order": "hops", "num_slots": 40, "guard_slots": 1}


def slots_for(rate, km):
    return int(np.ceil(rate / (12.5 * (1 + sum(km <= reach for reach in (2500, 1250, 625))))))


def fibres_of(slow, path):
    return [tuple(sorted(hop)) if slow.shared else hop for hop in itertools.pairwise(path)]


def menu_of(slow, ends, rate, by_slot):
    """Each placement's path, core, first slot and width."""
    busy, found = slow.busy(), []
    for path in slow.paths(*ends):
        width, fibres = slots_for(rate, slow.length(path)) + 1, fibres_of(slow, path)
        room = [
            (core, start)
            for core, start in itertools.product(range(slow.cores), range(slow.slots - width + 1))
            if not any((f, core, start + at) in busy for f in fibres for at in range(width))
        ]
        outer = [(c, a) for c, a in room if (c, a - 1) not in room or (c, a + 1) not in room]
        found += [[(path, *place, width) for place in (outer if by_slot else room[:1])]] * bool(
            room
        )
    return [placement for on_path in found[:3] for placement in on_path][:12]


def terms_of(slow, placement, holding):
    (path, core, start, width), busy = placement, slow.busy()
    ends = {cell: end - slow.now for end, cells in slow.connections for cell in cells}
    is_free = lambda fibre, slot: 0 <= slot < slow.slots and (fibre, core, slot) not in busy  # noqa: E731
    found = dict.fromkeys(
        ("use_squared", "free_sides", "small_gaps", "ends_apart", "free_nearby"), 0.0
    )
    for fibre, (a, b) in zip(fibres_of(slow, path), itertools.pairwise(path), strict=True):
        use = sum(cell[0] == fibre for cell in busy) / (slow.cores * slow.slots)
        found["use_squared"] += width * use**2
        for slot, away in ((start - 1, -1), (start + width, 1)):
            if is_free(fibre, slot):
                found["free_sides"] += 1
                found["small_gaps"] += not (
                    is_free(fibre, slot + away) and is_free(fibre, slot + 2 * away)
                )
            elif (fibre, core, slot) in ends:
                found["ends_apart"] += abs(ends[fibre, core, slot] - holding) / 25
        near = [(c, d) for c, d in slow.km if (d == a and c != b) or (c == b and d != a)]
        for other in (fibres_of(slow, hop)[0] for hop in near):
            found["free_nearby"] += sum(is_free(other, start + at) for at in range(width))
    return found | {"spectrum": width * (len(path) - 1)}


@pytest.mark.parametrize(
    ("action", "shared", "cores"),
    [("path_slot", False, 1), ("path_slot", True, 2), ("path", False, 1)],
)
def test_an_agents_choices_use_no_slot_twice(action, shared, cores):
    shape = SHAPE | {"shared_fibre": shared, "cores": cores}
    options = {"topology": LINKS, "action": action, "offered_paths": 3, "load": 80, **shape}
    options |= {"placements": 12} if action == "path_slot" else {}
    env, params = make(NSFNET, **options)
    policy = train((env, params), small("ppo", score_candidates=True), eval_max_steps=2).policy

    def step(now, key):
        chosen = policy(now[0], deterministic=False, key=jax.random.fold_in(key, 1))
        obs, state, reward, *_ = env.step(key, now[1], chosen, params)
        return (obs, state), (*now, chosen, reward)

    keys = jax.random.split(jax.random.key(0), 200)
    history = jax.device_get(
        jax.jit(lambda: jax.lax.scan(step, env.reset(keys[0], params), keys[1:]))()[1]
    )
    slow, network = SlowNetwork(LINKS, **shape, slots_for=slots_for), env.network
    for time in range(len(keys) - 1):
        obs, state, chosen, reward = jax.tree.map(lambda x, time=time: x[time], history)
        slow.wait(float(state.request.gap))
        # `busy` fails if two connections share a slot.
        assert (simulator.by_slot(network, state.time_left) > 0).sum() == len(slow.busy())
        ends, rate = network.routes.ends[state.request.pair], network.rates[state.request.rate]
        menu, holding = (
            menu_of(slow, ends.tolist(), rate, action != "path"),
            float(state.request.holding),
        )
        assert obs["action_mask"].sum() == len(menu) and reward == (1 if menu else -1)
        assert env.observation_space(params).contains(obs)
        if not menu:
            continue
        starts = [core * 41 + start for _, core, start, _ in menu]
        assert state.placements.start[: len(menu)].tolist() == starts
        first, last = (terms_of(slow, placement, holding) for placement in (menu[0], menu[-1]))
        for name in first:
            column = obs["candidates"][:, TERMS.index(name)]
            assert column[len(menu) - 1] - column[0] == pytest.approx(
                last[name] - first[name], abs=1e-3
            )
        path, core, start, width = menu[chosen]
        cells = {(f, core, start + at) for f in fibres_of(slow, path) for at in range(width)}
        slow.connect(cells, holding)
    assert (history[3] < 0).any() and len(set(history[2].tolist())) > 2


def test_unknown_holding_times_leave_no_trace():
    env, params = make(NSFNET, action="path_slot", known_holding=False)
    _, state = env.reset(key := jax.random.key(0), params)
    step = jax.jit(lambda state: env.step(key, state, 0, params)[0])
    longer = (
        state._replace(request=state.request._replace(holding=np.float32(x))) for x in (9, 40)
    )
    np.testing.assert_equal(*jax.device_get(list(map(step, longer))))


def requests_of(steps, **options):
    env, params = make(NSFNET, **options)

    def step(state, key):
        _, after, reward, *_ = env.step(key, state, 0, params)
        return after, (state.request, env.action_masks(state, params), reward)

    keys = jax.random.split(jax.random.key(0), steps + 1)
    return env, *jax.device_get(jax.lax.scan(step, env.reset(keys[0], params)[1], keys[1:])[1])


def test_quotas_chosen_nodes_and_no_masks():
    options = {"rates": {100: 0.9, 25: 0.1}, "rate_quotas": True, "max_steps": 300, "load": 400}
    env, requests, masks, rewards = requests_of(
        600, traffic_nodes=[3, "7", 9], masks=False, **options
    )
    for episode in requests.rate.reshape(2, -1):  # Each rate is as likely, until one runs out.
        assert (episode == 0).sum() == 30 == (episode[:100] == 0).sum()
    labels = np.array(env.network.topology.nodes)[env.network.routes.ends[requests.pair]]
    assert set(map(tuple, labels)) == set(itertools.permutations("379", 2))
    assert masks.all() and (rewards < 0).any()


def test_a_setting_names_options_that_others_override():
    env, _ = make(
        "Optical-USNET-v0", setting="PtrNet80", topology="usnet_ptrnet", k_paths=1, num_slots=70
    )
    network = env.network
    assert (network.num_fibres, network.num_slots, env.truncate) == (43, 70, False)
    assert network.demands[1][network.demands[0][0, 0]].tolist() == [1, 2, 3, 4]
    tabled, _ = make(NSFNET, setting="ptrnet40", modulation="DEFAULT", rates=[100], k_paths=1)
    assert tabled.network.num_slots == 40


def test_baselines_say_which_choices_they_do_not_read(caplog):
    options = {"k_paths": 1, "known_holding": False}
    open_methods(["scored_fit"], None, options, None)
    assert not caplog.messages
    open_methods(["ksp_ff"], None, options, None)
    assert caplog.messages == ["The option known_holding has no effect on ksp_ff."]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"setting": "maskrs"}, "Did you mean maskrsa"),
        ({"action": "slot"}, "one of path, path_slot"),
        ({"traffic_nodes": [1, 99]}, "has no node '99'"),
        ({"traffic_nodes": [1, 1]}, "at least two"),
        ({"placements": 4}, "no effect unless"),
        ({"known_holding": False}, "needs offered_paths"),
        ({"observation": "candidates"}, "needs offered_paths"),
        ({"observation": "paths", "offered_paths": 5}, "paths describes all the paths"),
        ({"masks": False, "action": "path_slot"}, "needs its masks"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        make(NSFNET, **options)


@pytest.mark.slow
def test_the_scored_fit_blocks_least():
    options = {"action": "path_slot", "k_paths": 8, "path_order": "hops"}
    found = measure_blocking(
        ["scored_fit", "least_spectrum", "ff_ksp"], env_kwargs=options, requests=40_000
    )
    assert found[0].ci_high < found[1].ci_low and found[1].ci_high < found[2].ci_low


def test_the_load_at_a_blocking_is_erlangs(capsys):
    """By Erlang's formula, 10 servers block 1% at 4.461 Erlang."""
    options = "setting=ptrnet40", "num_slots=10", "k_paths=1", "topology=[[0,1,100]]"
    command = "blocking", "--methods", "ksp_ff", "--find-load", "1%", "--requests", "4e5", "--json"
    assert main([*command, "--warmup", "100", "--env-kwargs", *options]) == 0
    (found,) = json.loads(capsys.readouterr().out)
    width = found["ci_high"] - found["ci_low"]  # About four standard errors.
    assert abs(found["load"] - 4.461) < width < 0.15
    with pytest.raises(UsageError, match="at least 100,000"):
        find_load(requests=1000)


def test_a_crossing_is_linear_in_the_logarithm():
    assert crossing([100, 120], np.array([[0.001] * 3, [0.1] * 3]), 0.01) == pytest.approx(
        [110] * 3
    )
