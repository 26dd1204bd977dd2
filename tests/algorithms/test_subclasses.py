"""A subclass of a built-in algorithm, and an optimiser of the user's own, keep every feature."""

import dataclasses
import json
import pickle
import runpy
import sys
import types
from pathlib import Path

import equinox as eqx
import jax
import numpy as np
import onnxruntime
import optax
import pytest

import vibe_rl
from runs import column, command, fit, leaf_bytes, runner, timeless_rows, train
from toys import FORMS, JaxToy, Toy, small, toy_for
from vibe_rl.algorithms import DQN, PPO, DQNConfig, PPOConfig, register
from vibe_rl.cli import main
from vibe_rl.configs import PRESETS, TrainConfig, cli
from vibe_rl.env import make
from vibe_rl.errors import UsageError
from vibe_rl.experiments import train_seeds
from vibe_rl.plotting.groups import group_by_config
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.plan import planned

FORKS = Path(__file__).parents[2] / "examples" / "forks"
pytestmark = pytest.mark.usefixtures("registry")


def weights(run):
    return leaf_bytes(vibe_rl.load_policy(run)._weights)


def stored_run(place):
    return types.SimpleNamespace(name=place, config=RunDir.at(place).load_config())


def config_for(name, parent, registry, **fields):
    return registry[name].config(**vars(small(parent)) | fields)


class Mine(PPO):
    pass


def test_an_empty_subclass_is_ppo_with_every_trick(registry):
    register("mine", PPOConfig, Mine)
    configs = small("ppo"), config_for("mine", "ppo", registry)
    programs = []
    for config in configs:
        with planned(make("CartPole-v1"), config, runner()) as plan:
            options = plan.collector._chunk._slot.options
            programs.append((type(plan.agent), plan.placement.device, options))
        train("CartPole-v1", config, type(config).__name__)
    assert [kind for kind, *_ in programs] == [PPO, Mine]
    assert programs[0][1:] == programs[1][1:] != (None, {})
    assert weights("PPOConfig") == weights("MineConfig")
    assert json.loads(Path("MineConfig/config.json").read_text())["algorithm"] == "mine"


def test_a_subclass_starts_from_its_parents_presets():
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Raw(PPOConfig):
        normalize_obs: bool = False
        more: float = 2.0

    register("raw", Raw, Mine)
    for args, preset in (("raw", "ppo"), ("cartpole_ppo --algorithm raw", "cartpole_ppo")):
        found, parent = cli(args.split()), PRESETS[preset][1]
        assert found.algo == Raw(**vars(parent.algo) | {"normalize_obs": False})
        assert (found.runner, found.env_id) == (parent.runner, parent.env_id)
    assert main(["train", "cartpole_dqn", "--algorithm", "raw"]) == 2
    with pytest.raises(UsageError, match="must be a subclass of DQNConfig"):
        register("raw", Raw, DQN)


def test_a_subclass_with_a_large_network_is_not_kept_to_one_thread(registry):
    class Wide(DQN):
        def make_network(self, key):
            return vibe_rl.nn.uniform_mlp([4, 2048, 2048, 2], "silu", key=key)

    register("wide", DQNConfig, Wide)
    with planned(make("CartPole-v1"), config_for("wide", "dqn", registry), runner()) as plan:
        assert plan.agent.update_cost == (16, 4 * 2048 + 2048 * 2048 + 2048 * 2, 2048)
        assert plan.placement.device is None


def test_the_seeds_of_one_call_share_a_subclasss_code_but_a_later_call_sees_a_change(registry):
    traces, bonus = [], 1.0

    class Counting(PPO):
        def loss(self, network, batch):
            traces.append(bonus)
            loss, metrics = super().loss(network, batch)
            return loss, metrics | {"bonus": bonus}

    register("counting", PPOConfig, Counting)
    config = TrainConfig("CartPole-v1", config_for("counting", "ppo", registry), runner())
    train_seeds(config, 3, run_dir="one", workers=2)
    bonus = 2.0
    (result,) = train_seeds(config, 1, run_dir="two")
    assert traces == [1.0, 2.0]
    assert set(column(timeless_rows(result.run_dir.log_path()), "bonus")) == {2.0}


class Timed(DQN):
    info_extras = {"time": (), "vector": (2,)}  # noqa: RUF012


@pytest.mark.parametrize("form", [*FORMS, "subprocesses"])
def test_extras_reach_replay_beside_their_own_step(form, registry):
    register("timed", DQNConfig, Timed)
    fields = {"subprocess_envs": True, "eval_episodes": 1} if form == "subprocesses" else {}
    env = FORMS.get(form, FORMS["gymnasium"])(Toy())
    data = fit(env, config_for("timed", "dqn", registry), **fields)[1].learner.replay.data
    assert data.extras["time"][:96].tolist() == data.next_obs[:96, 0].tolist()
    assert set(data.extras["time"][:96]) == {1, 2, 3}
    assert data.extras["vector"].shape == (256, 2)


@pytest.mark.parametrize("form", ["jax", "gymnasium", "same-step vector"])
@pytest.mark.parametrize(
    ("extras", "message"),
    [
        ({"tiem": ()}, r"reads info\['tiem'\].*Did you mean time\?"),
        ({"vector": (3,)}, r"has shape \(2,\).*says \(3,\)"),
        (("time",), "must map names to shapes"),
    ],
)
def test_extras_that_the_environment_lacks_are_refused(form, extras, message, registry):
    register("timed", DQNConfig, type("Timed", (DQN,), {"info_extras": extras}))
    with pytest.raises(UsageError, match=message):
        train(FORMS[form](Toy()), config_for("timed", "dqn", registry))
    assert not Path("run").exists()


@pytest.mark.parametrize("algorithm", ["ppo", "dqn", "sac"])
def test_an_optax_optimiser_means_what_it_means_elsewhere(algorithm, caplog):
    """It gets the weights by name, and its updates are added with no further rate or sign."""

    def fill(updates, params):
        return jax.tree.map(lambda x: (0.25 if x.ndim == 2 else 0.5) - x, params)

    config = TrainConfig("", small(algorithm), runner())
    result = vibe_rl.train(config, env=JaxToy(toy_for(algorithm)), optimizer=optax.stateless(fill))
    for leaf in jax.tree.leaves(result.policy._weights.network):
        np.testing.assert_allclose(leaf, 0.25 if leaf.ndim == 2 else 0.5, rtol=1e-5)
    assert "takes the place of algo.optimizer, algo.weight_decay" in caplog.text
    assert not column(result.metrics, "lr")


def test_a_run_with_its_own_optimiser_resumes_exactly_and_only_with_it(capsys, caplog):
    def run(place, steps, optimizer, **options):
        config = TrainConfig(
            "CartPole-v1", small("ppo"), runner(total_timesteps=steps, resume=True)
        )
        return vibe_rl.train(config, optimizer=optimizer, run_dir=place, **options)

    optimizer = optax.MultiSteps(optax.lion(optax.linear_schedule(1e-2, 0, 50)), 2)
    run("whole", 96, optimizer), run("parts", 48, optimizer)
    for args in ("resume parts", "train --config parts"):
        assert main(args.split()) == 2
        assert "optimizer=..." in capsys.readouterr().err
    with pytest.raises(UsageError, match="custom_optimizer was true"):
        run("parts", 96, None)
    with pytest.raises(UsageError, match="the optimizer that the run began with"):
        run("parts", 96, optax.sgd(0.1))
    run("parts", 96, optimizer)
    assert weights("parts") == weights("whole")
    assert "not the one that the run began" not in caplog.text + capsys.readouterr().err
    with pytest.raises(UsageError, match="cannot set lr"):
        run("steered", 96, optimizer, callbacks=lambda point: point.set(lr=0.1))


@pytest.mark.parametrize(
    ("algorithm", "optimizer", "message"),
    [
        ("ppo", optax.adam, "such as optax.adamw"),
        ("q_learning", optax.sgd(1), "takes no optimizer"),
    ],
)
def test_what_is_no_optimiser_is_refused(algorithm, optimizer, message):
    with pytest.raises(UsageError, match=message):
        vibe_rl.train(algorithm, env="GridWorld-v0", optimizer=optimizer)
    assert not Path("runs").exists()


EXAMPLES = {
    "auxiliary_ppo": "--env-id EnergyPendulum-v0 --algo.num_envs 2 --algo.n_steps 16 "
    "--algo.n_minibatches 2 --algo.n_epochs 2",
    "normed_dqn": "--env-id CartPole-v1 --algo.batch_size 16 --algo.epsilon_decay_steps 100",
    "surprise_sac": "--env-id Pendulum-v1 --algo.batch_size 16",
}
SHORT = (
    "--algo.hidden_sizes 8 --algo.lr_schedule constant --runner.no-plot --runner.warmup_steps 16 "
    "--runner.buffer_size 256 --runner.eval_every 0 --runner.checkpoint_interval 0 "
    "--runner.log_interval 32 --runner.eval_episodes 1"
)


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_trains_resumes_exactly_runs_many_seeds_and_exports(name):
    source = (FORKS / f"{name}.py").read_text()
    assert len(source.splitlines()) < 50
    runpy.run_path(FORKS / f"{name}.py")
    start = f"train {name} {EXAMPLES[name]} {SHORT} --runner.total_timesteps"
    for args in (
        f"{start} 64 --run-dir parts",
        "resume parts --runner.total_timesteps 128",
        f"{start} 128 --run-dir seeds --seeds 2",
        "export parts --output policy.onnx --stochastic",
    ):
        assert main(args.split()) == 0, args
    assert weights("parts") == weights("seeds/seed_0") != weights("seeds/seed_1")
    rows = timeless_rows("parts/logs/metrics.jsonl")
    assert len(column(rows, "energy_loss" if "ppo" in name else "td_error")) == 4

    policy = vibe_rl.load_policy("parts")
    obs = np.random.default_rng(0).normal(size=(9, *policy.observation_space.shape))
    found = onnxruntime.InferenceSession("policy.onnx").run(None, {"obs": np.float32(obs)})[0]
    np.testing.assert_allclose(found, policy(obs), atol=1e-4)
    assert (pickle.loads(pickle.dumps(policy))(obs) == policy(obs)).all()
    if name == "normed_dqn":
        assert policy._weights.network.layers[1].mean.value.any()
        assert main(["export", "parts", "--output", "policy.pt"]) == 2


@pytest.mark.slow
def test_a_subclass_from_a_users_module_trains_in_worker_processes():
    Path("fork.py").write_text(
        "from vibe_rl.algorithms import PPO, PPOConfig, register\n"
        "class Mine(PPO):\n"
        "    def loss(self, *args):\n"
        "        loss, metrics = super().loss(*args)\n"
        "        return loss, metrics | {'mine': 1.0}\n"
        "register('mine', PPOConfig, Mine)\n"
    )
    flags = f"{SHORT} --algo.num_envs 1 --algo.n_steps 32 --runner.total_timesteps 64 --run-dir run"
    done = command(*f"train mine --import fork --env-id Taxi-v4 --seeds 2 {flags}".split())
    assert done.returncode == 0, done.stderr
    assert column(timeless_rows("run/seed_1/logs/metrics.jsonl"), "mine") == [1, 1]
    assert "fork" not in sys.modules


def mlp(*sizes):
    return lambda self, key: vibe_rl.nn.uniform_mlp(sizes, "relu", key=key)


@pytest.mark.parametrize(
    ("parent", "methods", "message"),
    [
        ("dqn", {"make_network": mlp(1, 5)}, r"make_network must map a batch \[B, 1\] to \[B, 2\]"),
        ("sac", {"make_critic": mlp(2, 2)}, r"make_critic must map a batch \[B, 2\] to \[B, 1\]"),
        ("ppo", {"make_network": mlp(1, 2)}, "must return an nn.ActorCritic"),
        (
            "ppo",
            {"make_network": lambda *x: PPO.make_network(*x)._replace(actor=mlp(1, 3)(*x))},
            "The actor of make_network",
        ),
        ("ppo", {"loss": lambda self, network, batch: (batch.value, {})}, "one number"),
        ("a2c", {"advantages": lambda self, rollout, *_: rollout.reward}, r"shape \[T \* N\]"),
        ("sac", {"actor_loss": lambda *args: (0.0, {})}, "the metric entropy"),
    ],
)
def test_a_hook_that_breaks_its_contract_is_named(parent, methods, message, registry):
    known = registry[parent]
    register("broken", known.config, type("Broken", (known.agent,), methods))
    with pytest.raises(UsageError, match=message):
        train(JaxToy(toy_for(parent)), config_for("broken", parent, registry))
    assert not Path("run").exists()


@pytest.mark.parametrize(
    ("name", "value"), [("optimizer", "sgd"), ("optimizer_momentum", 0.5), ("optimizer_beta2", 0.9)]
)
def test_a_setting_that_a_subclass_never_reads_is_named(name, value, registry, caplog):
    class Fixed(DQN):
        def make_optimizer(self, lr):
            return optax.adamw(lr, weight_decay=self.config.weight_decay)

    register("fixed", DQNConfig, Fixed)
    config = config_for("fixed", "dqn", registry, weight_decay=0.1, **{name: value})
    with planned(make("CartPole-v1"), config, runner()):
        assert caplog.messages == [f"Fixed is built without reading algo.{name}."]


@pytest.mark.parametrize("parent", ["ppo", "a2c", "sac", "td3", "tqc", "crossq"])
def test_an_empty_subclass_reads_the_critics_and_the_optimisers_settings(parent, registry, caplog):
    known = registry[parent]
    register("empty", known.config, type("Empty", (known.agent,), {}))
    settings = {"critic_sizes": (7,), "optimizer_momentum": 0.4, "optimizer_beta2": 0.9}
    with planned(make("Pendulum-v1"), config_for("empty", parent, registry, **settings), runner()):
        assert "without reading" not in caplog.text


def test_runs_with_different_optimisers_are_neither_pooled_nor_confused(caplog):
    def run(place, rate, **fields):
        config = TrainConfig("CartPole-v1", small("a2c"), runner(**fields))
        vibe_rl.train(config, optimizer=optax.sgd(rate), run_dir=f"study/{place}")

    run("a", 0.1), run("b", 0.1, seed=1), run("c", 0.2)
    groups = group_by_config([stored_run(f"study/{name}") for name in "abc"])
    assert sorted(map(len, groups.values())) == [1, 2]
    run("c", 0.1, resume=True, total_timesteps=104)
    assert "not the one that the run began with" in caplog.text


def test_a_warm_start_keeps_the_new_runs_dropout_rate(registry, caplog):
    @dataclasses.dataclass(frozen=True, kw_only=True)
    class Leaky(PPOConfig):
        rate: float = 0.5

    class Dropping(PPO):
        def make_network(self, key):
            network = super().make_network(key)
            critic = vibe_rl.nn.Sequential(self.dropout(self.config.rate), network.critic)
            return network._replace(critic=critic)

        dropout = staticmethod(vibe_rl.nn.Dropout)

    class Sibling(Dropping):
        dropout = staticmethod(lambda rate: vibe_rl.nn.Batched(eqx.nn.Dropout(rate)))

    register("sibling", Leaky, Sibling), register("dropping", Leaky, Dropping)
    train("Pendulum-v1", config_for("dropping", "ppo", registry), "old")
    config = config_for("dropping", "ppo", registry, rate=0.25, log_std_init=-2.0)
    network = train("Pendulum-v1", config, init_from="old").policy._weights.network
    assert network.critic.layers[0].rate.value == 0.25
    assert "algo.log_std_init has no effect" in caplog.text
    with pytest.raises(UsageError, match="would train this"):
        train("Pendulum-v1", config_for("sibling", "ppo", registry), "refused")
