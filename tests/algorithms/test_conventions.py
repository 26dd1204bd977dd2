"""Stable-Baselines3's and CleanRL's names give their maths, and our own names keep ours."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from toys import GymToy, Toy
from vibe_rl import sb3
from vibe_rl.algorithms import PPO, Clock, PPOConfig, Task, Transition
from vibe_rl.algorithms.common.on_policy import RolloutBatch
from vibe_rl.algorithms.common.updates import repeat
from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.cleanrl.flags import parse_flags
from vibe_rl.cleanrl.settings import train_config
from vibe_rl.configs import TrainConfig
from vibe_rl.configs.overrides import override
from vibe_rl.configs.zoo.sb3_names import from_sb3
from vibe_rl.nn import ActorCritic, Dense
from vibe_rl.policy.policy import parts_of
from vibe_rl.sb3.common.vec_env import DummyVecEnv, VecNormalize

KEY, START = jax.random.key(0), Clock(jnp.float32(0), jnp.float32(0))
TASK = Task(Box(-1, 1, (1,)), Discrete(2))


def from_names(algorithm, task=TASK, policy="MlpPolicy", **arguments):
    known = algorithm_named(algorithm)
    settings = from_sb3(algorithm, arguments, n_envs=1, total_timesteps=100, policy=policy)
    return known.agent(override(TrainConfig(algo=known.config()), settings).algo, task)


def from_flags(*flags):
    return PPO(train_config(parse_flags(["--env-id", "CartPole-v1", *flags])).algo, TASK)


def metrics_of(agent, value, advantage):
    """For steps that each took action 0 at even odds, when the critic gave 0."""
    count, zeros = len(advantage), jnp.zeros(len(advantage))
    actor = Dense(jnp.zeros((1, 2)), jnp.zeros(2))
    critic = Dense(jnp.zeros((1, 1)), jnp.full(1, value))
    steps = jnp.zeros((count, 1)), None, zeros.astype(int), zeros + np.log(0.5), zeros
    batch = RolloutBatch(*steps, jnp.array(advantage), clock=START)
    return agent.loss(ActorCritic(None, actor, critic), batch)[1]


@pytest.mark.parametrize(
    ("make", "error", "slope"),
    [
        (lambda: from_names("ppo", clip_range_vf=0.2), 1.2, 0),
        (from_flags, 1.5, -1.5),
        (lambda: PPO(PPOConfig(clip_vf=0.2), TASK), 1.5, -1.5),
    ],
    ids=["sb3", "cleanrl", "native"],
)
def test_a_value_that_moved_away_from_its_target_is_clipped_only_by_sb3(make, error, slope):
    agent = make()
    loss = jax.value_and_grad(lambda value: metrics_of(agent, value, [1.0])["critic_loss"][0])
    assert jax.jit(loss)(-0.5) == pytest.approx((error**2 / 2, slope))


@pytest.mark.parametrize(
    ("make", "size"),
    [
        (lambda: from_names("ppo"), 0.5**0.5),
        (lambda: from_names("a2c", normalize_advantage=True), 0.5**0.5 * np.log(2)),
        (from_flags, 0.5**0.5),
        (lambda: PPO(PPOConfig(), TASK), 1),
    ],
    ids=["sb3_ppo", "sb3_a2c", "cleanrl", "native"],
)
def test_torch_standardises_by_the_sample_deviation(make, size):
    agent = make()
    found = jax.jit(lambda: metrics_of(agent, 0.0, [1.0, 3.0])["actor_loss"])()
    np.testing.assert_allclose(np.abs(found), [size, size], rtol=1e-5)


@pytest.mark.parametrize(
    ("algorithm", "arguments", "options", "eps"),
    [
        ("qrdqn", {}, {}, 0.01 / 32),
        ("qrdqn", {"batch_size": 5}, {}, 0.002),
        ("qrdqn", {}, {"optimizer_class": "th.optim.Adam"}, 1e-8),
        ("dqn", {}, {}, 1e-8),
        ("sac", {}, {}, 1e-8),
        ("ppo", {}, {"optimizer_class": "th.optim.Adam"}, 1e-5),
        ("ppo", {}, {"optimizer_kwargs": {}}, 1e-8),
        ("a2c", {}, {}, 1e-5),
        ("a2c", {"rms_prop_eps": 1e-3}, {}, 1e-3),
        ("a2c", {}, {"optimizer_class": "th.optim.RMSprop"}, 1e-8),
    ],
)
def test_the_first_step_has_their_epsilon(algorithm, arguments, options, eps, caplog):
    optimizer = from_names(algorithm, **arguments, policy_kwargs=options).make_optimizer(1.0)
    gradient = jnp.full(1, eps)
    step, _ = jax.jit(optimizer.update)(gradient, optimizer.init(gradient), gradient)
    # g / (|g| + eps) for Adam, and g / (sqrt(1 - 0.99) |g| + eps) for RMSprop.
    assert -step[0] == pytest.approx(1 / 1.1 if algorithm == "a2c" else 1 / 2, rel=1e-4)
    assert not caplog.messages


def test_dqn_trains_beyond_learning_starts_and_copies_at_multiples_of_the_interval():
    task = Task(TASK.observation_space, Discrete(2), buffer_size=8, warmup_steps=3)
    arguments = {"train_freq": 1, "batch_size": 2, "target_update_interval": 5}
    agent = from_names("dqn", task, **arguments, policy_kwargs={"net_arch": []})
    obs, no = jnp.ones((1, 1, 1)), jnp.zeros((1, 1), bool)
    rollout = Transition(obs, no.astype(int), jnp.ones((1, 1)), obs, no, no)
    state, update, trained, copied = agent.init(KEY), eqx.filter_jit(agent.update), [], []
    for step in range(1, 12):
        before = state.learner.training.target
        state, metrics = update(state, rollout, KEY, START._replace(step=jnp.float32(step)))
        trained += [step] * int(metrics["updates"])
        copied += [] if eqx.tree_equal(before, state.learner.training.target) else [step]
    assert (trained, copied) == (list(range(4, 12)), [5, 10])


def test_dqn_explores_at_the_first_rate_where_there_is_no_warm_up():
    arguments = {"learning_starts": 0, "buffer_size": 32, "exploration_initial_eps": 0.75}
    assert sb3.DQN("MlpPolicy", GymToy(Toy()), **arguments).exploration_rate == 0.75


def test_the_cnn_of_dqn_starts_as_torchs_layers_do():
    task = Task(Box(0, 255, (8, 8, 1), np.uint8), Discrete(2))
    options = {"features_extractor_kwargs": {"features_dim": 64}}
    agent = from_names("dqn", task, "CnnPolicy", policy_kwargs=options)
    (cnn,) = jax.jit(agent.make_encoder)(KEY).cnns
    for layer, inputs in zip((*cnn.convs, *cnn.dense.layers), (9, 288, 576, 256), strict=True):
        for array in (layer.weight, layer.bias):
            assert 0.8 < np.abs(array).max() * inputs**0.5 <= 1 + 1e-6


def test_rewards_are_scaled_with_the_discount_of_vec_normalize(caplog):
    env = VecNormalize(DummyVecEnv([lambda: GymToy(Toy())]))
    agent = parts_of(sb3.A2C("MlpPolicy", env, gamma=0.5).policy).agent
    no = jnp.zeros((2, 1), bool)
    rollout = Transition(None, None, jnp.ones((2, 1)), None, no, no)
    state, _ = agent.scale_rewards(agent.initial_state(None, None), rollout)
    assert state.learner.reward_scaler.returns[0] == pytest.approx(1.99)
    assert not caplog.messages


def test_a_loop_that_stops_by_epochs_ignores_the_steps_between_and_keeps_the_last():
    kl = jnp.array([0, 9, 0, 9, 9, 9, 0, 0, 0.0])

    def steps(every):
        def step(count, index):
            return count + 1, {"kl": kl[index]}

        return repeat(step, 0, 9, lambda metrics: metrics["kl"] > 1, stop_every=every)[0]

    assert (steps(None), steps(3)) == (1, 6)


@pytest.mark.slow
def test_cleanrls_target_kl_lets_an_epoch_finish():
    agent = from_flags("--num-envs", "1", "--num-steps", "16", "--target-kl", "1e-12")
    obs, no = jnp.ones((16, 1, 1)), jnp.zeros((16, 1), bool)
    action = jnp.arange(16)[:, None] % 2
    rollout = Transition(obs, action, action.astype(float), obs, ~no, no)
    agent = PPO(override(TrainConfig(algo=agent.config), {"algo.lr": 0.1}).algo, TASK)
    assert eqx.filter_jit(agent.update)(agent.init(KEY), rollout, KEY, START)[1]["updates"] == 4


def test_unscaled_images_are_named_under_any_policy(caplog):
    from_names("dqn", policy_kwargs={"normalize_images": False})
    assert "normalize_images = False is not supported" in caplog.text
