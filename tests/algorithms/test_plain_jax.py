"""Without its tricks the library is ordinary JAX, and learns the same."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from gymnasium.spaces import Box, Discrete
from jax.flatten_util import ravel_pytree

import vibe_rl
from puzzles import Guess, JaxPuzzle
from runs import column, fit, runner, train
from toys import small
from vibe_rl.algorithms import (
    A2C,
    DQN,
    PPO,
    QRDQN,
    SAC,
    Clock,
    PPOConfig,
    Task,
    Transition,
    register,
)
from vibe_rl.env import make
from vibe_rl.runner.plan import planned

KEY, CLOCK = jax.random.key(0), Clock(jnp.float32(1), jnp.float32(0))


def losses_of(kind):
    """Each of the algorithm's losses as a function of one network, with that network."""
    actions = Box(-1, 1, (1,)) if kind is SAC else Discrete(2)
    config = small(kind.__name__.lower(), hidden_sizes=(3,), activation="tanh")
    agent = kind(config, Task(Box(-1, 1, (2,)), actions, num_envs=4, buffer_size=16))
    state, shape = agent.init(KEY), (agent.rollout_steps, 4)
    obs, next_obs = jax.random.normal(KEY, (2, *shape, 2))
    action, _ = agent.act(
        state.policy, None, obs.reshape(-1, 2), agent.noise(KEY, (obs.size // 2,))
    )
    never = jnp.zeros(shape, bool)
    rollout = Transition(
        obs, action.reshape(*shape, *actions.shape), obs[..., 0], next_obs, never, never
    )
    network = state.policy.network
    if kind in (PPO, A2C):
        samples, next_value = agent.samples(state.policy, rollout)
        samples = samples._replace(advantage=agent.advantages(rollout, samples.value, next_value))
        return [(network, agent.loss, (agent.minibatch(samples, None, KEY, CLOCK),))]
    batch = agent.sample(agent.store(state, rollout, CLOCK)[0], KEY, CLOCK)
    if kind is not SAC:
        return [(network, agent.loss, (batch, agent.targets(network, network, batch)))]
    critics, noise = state.learner.training.critics, agent.normal(KEY, 16)
    targets = agent.targets(network, critics, batch, 0.2, noise)
    return [
        (critics, agent.critic_loss, (batch, targets)),
        (network, agent.actor_loss, (batch, critics, 0.2, noise)),
    ]


@pytest.mark.parametrize("kind", [PPO, A2C, DQN, QRDQN, SAC])
def test_forward_mode_and_hessians_go_through_every_loss(kind):
    def derivatives(network, loss, args):
        flat, unravel = ravel_pytree(network)
        along = jax.random.normal(KEY, flat.shape)

        def scalar(flat):
            return loss(unravel(flat), *args)[0]

        slope = jax.grad(scalar)
        change = (slope(flat + 1e-3 * along) - slope(flat - 1e-3 * along)) / 2e-3
        forward = jax.jvp(scalar, (flat,), (along,))[1]
        return (forward, slope(flat) @ along), (jax.hessian(scalar)(flat) @ along, change)

    with vibe_rl.plain_jax():
        found = jax.jit(lambda: [derivatives(*loss) for loss in losses_of(kind)])()
    for first, second in found:
        np.testing.assert_allclose(*first, rtol=1e-3, atol=1e-5)
        np.testing.assert_allclose(*second, rtol=0.02, atol=5e-3)
        assert np.abs(second[0]).max() > 0.05


CASES = {
    "ppo": ("ppo", "CartPole-v1", {"n_steps": 32, "num_envs": 3}),
    "ppo on gymnasium": ("ppo", "gymnasium:Pendulum-v1", {}),
    "a2c with a cnn": ("a2c", None, {"cnn_channels": (2,), "cnn_features": 4}),
    "dqn": ("dqn", "CartPole-v1", {"optimizer": "adamw"}),
    "qrdqn": ("qrdqn", "CartPole-v1", {"n_step": 2}),
    "sac": ("sac", "Pendulum-v1", {}),
    "tqc": ("tqc", "Pendulum-v1", {}),
}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.slow
def test_a_plain_run_agrees_with_the_tuned_one_to_rounding(case):
    algorithm, env_id, fields = CASES[case]
    env = make(env_id) if env_id else JaxPuzzle(Guess("channels last"))
    (_, tuned, rows), (_, plain, plain_rows) = (
        fit(env, small(algorithm, **fields), plain_jax=plain) for plain in (False, True)
    )
    for ours, reference in zip(*map(jax.tree.leaves, (tuned, plain)), strict=True):
        np.testing.assert_allclose(np.float32(ours), np.float32(reference), rtol=1e-3, atol=2e-5)
    name = "loss" if "dqn" in algorithm else "critic_loss"
    np.testing.assert_allclose(column(rows, name), column(plain_rows, name), rtol=1e-3)


def test_the_setting_turns_off_every_trick_and_lets_a_loss_use_forward_mode(registry):
    class Smooth(PPO):
        def loss(self, network, batch):
            loss, metrics = super().loss(network, batch)
            _, slope = jax.jvp(
                lambda x: network(x)[1], (batch.inputs,), (jnp.ones_like(batch.inputs),)
            )
            return loss + optax.l2_loss(slope).mean(), metrics | {"slope": jnp.abs(slope)}

    with planned(make("gymnasium:CartPole-v1"), small("ppo"), runner(plain_jax=True)) as plan:
        assert plan.placement.device is plan.collector._compiled.actor.in_numpy is None
    with planned(make("CartPole-v1"), small("ppo", n_steps=64), runner(plain_jax=True)) as plan:
        collector = plan.collector
        assert collector._chunk._slot.options["compiler_options"] is None
        start = np.zeros(2, np.uint32), np.int32(1)
        text = collector._chunk.lower(
            collector.initial_state(), *collector._settings, *start
        ).as_text()
    assert "stablehlo.tanh" in text
    assert not [
        op for op in ("optimization_barrier", "stablehlo.case", "stablehlo.if") if op in text
    ]

    register("smooth", PPOConfig, Smooth)
    config = registry["smooth"].config(**vars(small("ppo")))
    assert min(column(train("CartPole-v1", config, plain_jax=True).metrics, "slope")) > 0


def test_a_run_resumes_with_the_tricks_switched_off():
    whole = train("CartPole-v1", small("ppo"), "whole").policy
    train("CartPole-v1", small("ppo"), total_timesteps=48)
    parts = train("CartPole-v1", small("ppo"), resume=True, plain_jax=True).policy
    for one, other in zip(*(jax.tree.leaves(x._weights) for x in (whole, parts)), strict=True):
        np.testing.assert_allclose(one, other, atol=1e-5)
