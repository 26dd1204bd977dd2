"""The targets and losses of TD3, TQC, CrossQ and PQN, against arithmetic done here in NumPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

from toys import small
from vibe_rl.accel.quantiles import lowest
from vibe_rl.algorithms import Clock, ReplayBatch, Task, Transition, losses
from vibe_rl.algorithms.common.off_policy import OffPolicy
from vibe_rl.algorithms.common.updates import alternate
from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.errors import UsageError
from vibe_rl.nn import BatchRenorm, LayerNorm, in_training_mode
from vibe_rl.spaces.layout import packed

KEY = jax.random.key(0)
LINE = Box(-1, 1, (1,))
OBS, NEXT, ACTION = np.float32([[1, 2, -1], [0.5, -2, 3], [0.2, -0.4, 0.6]])
REWARD, ENDED, DISCOUNT = np.float32([1, 2, 3]), np.array([False, False, True]), np.float32(0.9)
NOISE, WEIGHTS = np.float32([0.5, -4, 1]), np.float32([1, 0.5, 0.25])
BATCH = ReplayBatch(
    *(OBS[:, None], ACTION[:, None], REWARD, ENDED, np.full(3, DISCOUNT), NEXT[:, None]),
    *(None, None, np.arange(3), WEIGHTS, KEY, None),
)


def agent_of(name, actions=LINE, **fields):
    return algorithm_named(name).agent(small(name, **fields), Task(LINE, actions, buffer_size=16))


def linear(*columns):
    return lambda x: x @ np.float32(columns).T


def squashed(obs):
    """The action and log-density that NOISE gives, for a mean of obs / 2 and a deviation of 1."""
    action = np.tanh(obs / 2 + NOISE.astype(float))
    return action, -0.5 * NOISE**2 - 0.5 * np.log(2 * np.pi) - np.log(1 - action**2)


SOFT_ACTOR = linear([0.5], [0])


def test_td3():
    agent, actor, critics = agent_of("td3"), linear([0.5]), (linear([1, 2]), linear([-1, 1]))
    action = np.add(np.tanh(NEXT / 2), [0.1, -0.5, 0.2]).clip(-1, 1)  # The -0.8 is clipped.
    wanted = REWARD + 0.9 * ~ENDED * np.minimum(NEXT + 2 * action, action - NEXT)
    targets = agent.targets(actor, critics, BATCH, NOISE[:, None])
    np.testing.assert_allclose(targets, wanted, rtol=1e-5)

    errors = np.array([OBS + 2 * ACTION, ACTION - OBS]) - wanted
    loss, metrics = agent.critic_loss(critics, BATCH, targets)
    assert loss == pytest.approx((WEIGHTS * errors**2).mean(), rel=1e-5)
    np.testing.assert_allclose(metrics["td_error"], abs(errors).mean(axis=0), rtol=1e-5)
    first_only = -(OBS + 2 * np.tanh(OBS / 2)).mean()
    assert agent.actor_loss(actor, BATCH, critics)[0] == pytest.approx(first_only, rel=1e-5)


def test_ddpg_has_one_critic_and_no_noise_in_its_targets():
    agent = agent_of("ddpg")
    assert len(jax.eval_shape(lambda: agent.init(KEY)).learner.training.critics) == 1
    targets = agent.targets(linear([0.5]), (linear([1, 2]),), BATCH, NOISE[:, None])
    wanted = REWARD + 0.9 * ~ENDED * (NEXT + 2 * np.tanh(NEXT / 2))
    np.testing.assert_allclose(targets, wanted, rtol=1e-5)


def test_tqc():
    agent = agent_of("tqc", n_quantiles=2, top_quantiles_to_drop=1)
    critics = linear([1, 0], [2, 1]), linear([0, -1], [3, 0])

    def quantiles(obs, action):
        return np.array([obs, 2 * obs + action, -action, 3 * obs]).T

    action, log_prob = squashed(NEXT)
    kept = np.sort(quantiles(NEXT, action))[:, :2] - 0.3 * log_prob[:, None]
    wanted = REWARD[:, None] + 0.9 * ~ENDED[:, None] * kept
    targets = agent.targets(SOFT_ACTOR, critics, BATCH, 0.3, NOISE[:, None])
    np.testing.assert_allclose(np.sort(targets), wanted, rtol=1e-4)

    terms = []
    for row, estimates in enumerate(quantiles(OBS, ACTION)):
        for level, estimate in zip([0.25, 0.75] * 2, estimates, strict=True):
            for error in wanted[row] - estimate:
                huber = error**2 / 2 if abs(error) <= 1 else abs(error) - 0.5
                terms.append(WEIGHTS[row] * abs(level - (error < 0)) * huber)
    assert agent.critic_loss(critics, BATCH, targets)[0] == pytest.approx(np.mean(terms), rel=1e-4)

    action, log_prob = squashed(OBS)
    loss, _ = agent.actor_loss(SOFT_ACTOR, BATCH, critics, 0.3, NOISE[:, None])
    assert loss == pytest.approx(0.3 * log_prob.mean() - quantiles(OBS, action).mean(), rel=1e-4)
    with pytest.raises(UsageError, match="leaves none"):
        small("tqc", n_quantiles=2, top_quantiles_to_drop=2)


@pytest.mark.parametrize("count", [1, 7, 19, 20])
def test_the_lowest_entries_with_ties(count):
    rows = np.random.default_rng(count).integers(9, size=(30, 20)).astype(np.float32)
    np.testing.assert_array_equal(np.sort(lowest(rows, count)), np.sort(rows)[:, :count])


def test_crossq_normalises_both_halves_together_and_takes_no_gradient_through_the_target():
    def loss(slope):
        def critic(x):  # Batch norm's centring, and then a linear layer.
            return (x - x.mean(axis=0)[None]) @ jnp.array([[slope], [0.0]])

        critics = critic, lambda x: critic(x) + 1
        return agent_of("crossq").critic_loss(critics, BATCH, SOFT_ACTOR, 0.3, NOISE[:, None])[0]

    centre = np.concatenate([OBS, NEXT]).mean()
    target = REWARD + 0.9 * ~ENDED * (2 * (NEXT - centre) - 0.3 * squashed(NEXT)[1])
    errors = 2 * (OBS - centre) + np.array([[0], [1]]) - target
    value, gradient = jax.value_and_grad(loss)(2.0)
    assert value == pytest.approx((WEIGHTS * errors**2).mean(), rel=1e-4)
    assert gradient == pytest.approx((WEIGHTS * 2 * errors * (OBS - centre)).mean(), rel=1e-4)


@pytest.mark.parametrize("warmup", [0, 1])
def test_batch_renormalisation(warmup):
    x = np.float32([[0, 6, 0.1], [1, 20, 0.2], [2, 40, 0.3]])
    layer = BatchRenorm(3, momentum=0.9, warmup=warmup, eps=0.0)
    y, after = in_training_mode(lambda layer: layer(x), layer, KEY)
    standard = (x - x.mean(axis=0)) / x.std(axis=0)
    # The first column is within the limits of r and d, so it comes out as in evaluation.
    corrected = standard * [x[:, 0].std(), 3, 1 / 3] + [1, 5, 0.2]
    np.testing.assert_allclose(y, standard if warmup else corrected, atol=1e-5)
    mean, var = 0.1 * x.mean(axis=0), 0.9 + 0.1 * x.var(axis=0)
    np.testing.assert_allclose(after(x), (x - mean) / np.sqrt(var), atol=1e-5)
    assert after.steps.value == 1

    def total(x):
        return in_training_mode(lambda layer: layer(x), layer, KEY)[0].sum()

    np.testing.assert_allclose(jax.grad(total)(x), 0, atol=1e-5)  # As r and d are constants.


def test_layer_norm():
    found = LayerNorm(3, eps=0.0)(np.float32([[1, 2, 3], [0, 0, 3]]))
    np.testing.assert_allclose(found, [[-1.22474, 0, 1.22474], [-0.70711, -0.70711, 1.41421]], 1e-4)


def test_lambda_returns_stop_at_both_kinds_of_ending():
    reward, value = (
        np.float32([[1], [2], [3], [4], [5]]),
        np.float32([[10], [20], [30], [40], [50]]),
    )
    terminated, truncated = np.eye(5, dtype=bool)[[3, 1], :, None]
    rollout = Transition(None, None, reward, None, jnp.array(terminated), jnp.array(truncated))
    wanted = [1 + 0.5 * (0.75 * 10 + 0.25 * 12), 12, 3 + 0.5 * (0.75 * 30 + 0.25 * 4), 4, 30]
    np.testing.assert_allclose(losses.lambda_returns(rollout, value, 0.5, 0.25)[:, 0], wanted)


def test_pqn_bootstraps_from_the_best_allowed_action():
    task = Task(LINE, Discrete(2), masked=True)
    agent = algorithm_named("pqn").agent(small("pqn", gamma=0.5, q_lambda=0.0, n_steps=2), task)
    network, no = linear([1], [3]), jnp.zeros((2, 1), bool)
    after = packed([jnp.full((2, 1, 1), 2.0)], jnp.array([[[True, True]], [[True, False]]]))
    rollout = Transition(None, None, jnp.ones((2, 1)), after, no, no)
    targets = agent.targets(OffPolicy(network, None, 0.0), rollout)
    assert targets.tolist() == [4, 2]
    loss, _ = agent.loss(network, jnp.ones((2, 1)), jnp.array([1, 0]), targets)
    assert loss == pytest.approx(0.5)  # Of 3 against 4, and 1 against 2.


def test_rounds_take_turns_and_every_step_has_its_own_key():
    def step(digit, name):
        def run(carry, key):
            draws = carry[1].at[jnp.argmin(carry[1])].set(1 + jax.random.uniform(key))
            return (10 * carry[0] + digit, draws), {name: jnp.float32(carry[0] % 10)}

        return run

    start = jnp.int32(0), jnp.zeros(6)
    (order, draws), metrics = alternate(step(1, "a"), 2, step(2, "b"), start, jnp.int32(2), KEY)
    assert order == 112112 and len(set(draws.tolist())) == 6
    assert jax.device_get(metrics) == {"a": 1, "b": 1, "updates": 4}


def updated(agent, times):
    def once(state, _):
        action = jnp.zeros((1, 1, *agent.task.action_space.shape), state_dtype)
        obs, no = jnp.ones((1, 1, 1)), jnp.zeros((1, 1), bool)
        rollout = Transition(obs, action, jnp.ones((1, 1)), obs, no, no)
        new, metrics = agent.update(state, rollout, KEY, Clock(jnp.float32(1), jnp.float32(0)))
        return new, (state, new, metrics["updates"])

    state_dtype = jnp.float32 if isinstance(agent.task.action_space, Box) else jnp.int32
    return jax.jit(lambda: jax.lax.scan(once, agent.init(KEY), length=times)[1])()


def test_td3_takes_every_gradient_step_that_is_due_in_whole_rounds():
    before, after, counts = updated(agent_of("td3", policy_delay=3, gradient_steps=2, tau=0.25), 4)
    assert counts.tolist() == [0, 3, 3, 0]
    old, new = (x.learner.training.target_actor.layers[-1].bias[1] for x in (before, after))
    np.testing.assert_allclose(new, 0.75 * old + 0.25 * after.policy.network.layers[-1].bias[1])
    assert new != old


def test_dqns_target_can_move_softly():
    before, after, _ = updated(agent_of("dqn", Discrete(2), tau=0.25, target_update_freq=2), 2)
    online = before.policy.network.layers[-1].bias[1]
    first, second = after.learner.training.target.layers[-1].bias
    np.testing.assert_array_equal(first, before.learner.training.target.layers[-1].bias[0])
    np.testing.assert_allclose(second, 0.75 * first + 0.25 * online, rtol=1e-6)
    assert (second != first).any()
