"""What FUSION's own files ask for: a heuristic alone, core nodes, repeated links and quotas."""

import re
from pathlib import Path

import numpy as np
import pytest

from vibe_rl.blocking import measure_blocking
from vibe_rl.cli import main
from vibe_rl.errors import UsageError
from vibe_rl.fusion import UnifiedSimEnv, load_config


def requests(env):
    """The observations of one episode."""
    seen, over = [env.reset(seed=0)[0]], False
    while not over:
        obs, _, _, over, _ = env.step(0)
        seen.append(obs)
    return {key: np.array([one[key] for one in seen[:-1]]) for key in obs}


@pytest.mark.parametrize(
    ("route", "method"), [("k_shortest_path", "ksp_ff"), ("shortest_path", "sp_ff")]
)
def test_without_training_the_heuristic_is_simulated_at_each_load(ini, capsys, route, method):
    keys = {"erlang_stop": 30, "route_method": route, "path_algorithm": "first_fit"}
    config, before = ini(is_training=False, **keys), set(Path().iterdir())
    assert main(["train", "--config", config]) == 0
    printed, said = capsys.readouterr()
    rows = [line.split() for line in printed.splitlines()[1:]]
    assert set(Path().iterdir()) == before
    assert "route_method" not in said
    assert re.search("Without effect on a heuristic: .*path_algorithm", said)
    assert "before the network is loaded" in said

    options = {
        "topology": [[0, 1, 300], [1, 2, 400], [2, 3, 500], [3, 0, 600]],
        **{"k_paths": 2, "num_slots": 12, "rates": {100: 0.75, 200: 0.25}, "holding_time": 0.2},
        **{"modulation": "DEFAULT", "shared_fibre": True, "truncate_holding": False},
        **{"rate_quotas": True, "max_steps": 16},
    }
    trial = {"loads": [20, 30], "requests": 64, "simulations": 4, "warmup": 0}
    expected = measure_blocking([method], env_kwargs=options, **trial)
    assert [row[:3] for row in rows] == [
        [method, f"{one.load:g}", f"{one.blocking:.3%}"] for one in expected
    ]
    assert 0 < expected[0].blocking < 1


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ("--is_training false --env-kwargs max_steps=none", "max_steps"),
        ("--is_training false --env-kwargs bogus=1", "bogus"),
        ("--is_training false --max_iters 20000", "max_iters must be"),
        ("--env-kwargs setting=maskrsa", "setting would have no effect"),
    ],
)
def test_mistakes_are_named(ini, capsys, flags, message):
    assert main(["train", "--config", ini(), "--print-config", *flags.split()]) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]


def test_only_core_nodes_send_when_the_key_is_false(ini):
    Path("data/raw").mkdir(parents=True)
    config = ini(network="Spainbackbone30", is_only_core_node=False, num_requests=40)
    Path("ring.txt").rename("data/raw/SPNB3014.txt")
    with pytest.raises(UsageError, match=r"SPNB3014_core_nodes\.txt"):
        UnifiedSimEnv(load_config(config))
    Path("data/raw/SPNB3014_core_nodes.txt").write_bytes(b"\xef\xbb\xbf1\t9\r\n\r\n3\t2\r\n")
    for flag, nodes in ((False, {1, 3}), (0, {1, 3}), (True, {0, 1, 2, 3})):
        seen = requests(UnifiedSimEnv(load_config(config, {"is_only_core_node": flag})))
        assert {*seen["source"].argmax(axis=1), *seen["destination"].argmax(axis=1)} == nodes


def test_the_first_length_of_a_repeated_link_counts(ini, notices):
    Path("twice.txt").write_text("0 1 300\n1 2 400\n2 0 500\n0 1 900\n")
    env = UnifiedSimEnv(load_config(ini(network="twice.txt")))
    assert sorted(km for *_, km in env.simulation.options["topology"]) == [300, 400, 500]
    assert any("twice.txt:4" in line and "twice.txt:1" in line for line in notices())


def test_each_rate_has_its_quota_of_an_episode(ini):
    seen = requests(UnifiedSimEnv(load_config(ini(obs_space="obs_2"))))
    assert seen["request_bandwidth"].sum(axis=0).tolist() == [12, 4]


def test_without_masks_a_request_is_still_reported_as_blocked(ini):
    env = UnifiedSimEnv(load_config(ini("[env_kwargs]\nmasks = false", erlang_start=200)))
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(16)]
    assert all(info["action_mask"].all() for *_, info in steps)
    blocked = [info["blocked"] for *_, info in steps]
    assert blocked == [reward == -10 for _, reward, *_ in steps]
    assert any(blocked)


def test_hyperparameters_as_fusion_writes_them_load(ini, capsys):
    Path("h.yml").write_text(
        "SimEnv:\n  n_timesteps: 64\n  policy: MultiInputPolicy\n  tau: 0.082\n"
        "  torch_deterministic: true\n  policy_kwargs: 'dict(activation_fn=nn.ELU)'\n"
    )
    config = ini(path_algorithm="qr_dqn", hyperparams_path="h.yml")
    assert main(["train", "--config", config, "--print-config"]) == 0
    printed = capsys.readouterr().out
    assert "algo.tau: 0.082 " in printed
    assert 'algo.activation: "elu" ' in printed
