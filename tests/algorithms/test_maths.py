import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from vibe_rl.accel.bootstrap import next_values
from vibe_rl.algorithms import losses
from vibe_rl.algorithms.common.minibatches import minibatch_indices
from vibe_rl.algorithms.replay.ring import RingReplay
from vibe_rl.trees import in_pieces
from vibe_rl.types import Transition

shuffle = jax.jit(minibatch_indices, static_argnums=(1, 2, 3))


def test_only_termination_stops_the_bootstrap():
    target = losses.td_target(jnp.ones(2), jnp.full(2, 10.0), jnp.array([False, True]), 0.9)
    assert target.tolist() == [10, 1]


def test_advantages_stop_at_an_episodes_end():
    ended = jnp.array([[False], [True], [False], [False]])
    for later in (4.0, 400.0):
        advantages = losses.gae(jnp.array([[1.0], [2.0], [later], [8.0]]), ended, 0.5)
        assert advantages[:, 0].tolist() == [2, 2, later + 4, 8]


def test_the_policy_loss_clips_only_gains():
    ratio, advantage = jnp.array([1.5, 1.5, 0.5, 0.5]), jnp.array([2.0, -2.0, 2.0, -2.0])
    assert losses.clipped_policy_loss(ratio, advantage, 0.25).tolist() == [-2.5, 3, -1, 1.5]


def test_the_value_loss_takes_the_worse_of_clipped_and_not():
    value, old, target = jnp.array([3.0, -3.0]), jnp.zeros(2), jnp.full(2, 4.0)
    assert losses.value_loss(value, old, target, None).tolist() == [0.5, 24.5]
    assert losses.value_loss(value, old, target, 1.0).tolist() == [4.5, 24.5]


@pytest.mark.parametrize("share", [0.0, 0.03, 0.5])
def test_next_values_equal_the_critic_on_next_obs(share):
    rng = np.random.default_rng(0)
    obs, truncated = rng.normal(size=(65, 3)), rng.random((64, 3)) < share
    next_obs = np.where(truncated, 50.0, obs[1:])
    values, after = jnp.asarray(2 * obs[:-1].ravel()), jnp.asarray(next_obs.ravel())
    found = next_values(lambda x: 2 * x, values, after, jnp.asarray(truncated))
    np.testing.assert_allclose(found, 2 * next_obs.ravel(), rtol=1e-6)


@settings(max_examples=12)
@given(st.integers(1, 300), st.integers(1, 12), st.integers(0, 2**31))
def test_an_epoch_holds_each_sample_at_most_once(extra, minibatches, seed):
    samples = minibatches + extra
    epochs = np.asarray(shuffle(jax.random.key(seed), samples, minibatches, 2)).reshape(2, -1)
    for epoch in epochs:
        assert len(set(epoch)) == samples // minibatches * minibatches
        assert set(epoch) <= set(range(samples))


def test_pieces_give_what_the_whole_batch_does():
    def function(pair):
        assert len(pair[0]) <= 4
        return pair[0] * 2, pair[1]

    doubled, nothing = in_pieces(function, (jnp.arange(11), None), 4)
    assert (doubled.tolist(), nothing) == (list(range(0, 22, 2)), None)


def test_any_two_samples_share_a_minibatch_as_often_as_chance_says():
    order = np.asarray(shuffle(jax.random.key(0), 64, 4, 4000)).reshape(4000, 64)
    home = np.argsort(order, axis=1) // 16
    together = (home[:, :, None] == home[:, None, :]).mean(axis=0)[~np.eye(64, dtype=bool)]
    np.testing.assert_allclose(together, 15 / 63, atol=0.035)


@settings(max_examples=15)
@given(st.integers(1, 5), st.integers(0, 7), st.integers(1, 9))
def test_replay_holds_the_latest_items_and_samples_only_them(batch, spare, adds):
    capacity = batch + spare
    item = Transition(*[jnp.int32(0)] * 6)
    replay, add = RingReplay.create(item, capacity, batch), jax.jit(RingReplay.add)
    for numbers in np.arange(1, batch * adds + 1, dtype=np.int32).reshape(adds, 1, batch):
        replay = add(replay, Transition(numbers, -numbers, *[numbers] * 4))
    first, second = replay.get(replay.draw(jax.random.key(0), 400), 1, 1.0)[0][:2]
    assert set(first.tolist()) == set(range(1, batch * adds + 1)[-capacity:])
    assert (first == -second).all()


def test_n_step_targets_stop_at_endings_and_at_the_newest_step():
    # Two environments, whose observations count from 0 and from 100. Ten steps wrap round 9 rows.
    time = np.repeat(np.arange(5.0), 2)
    obs = time + np.tile([0, 100], 5)
    steps = Transition(obs, obs, time + 1, obs + 1, obs == 2, obs == 101)

    @jax.jit
    def sample(steps):
        replay = RingReplay.create(jax.tree.map(lambda x: x[0], steps), 9, 2)
        for start in range(0, 10, 2):
            replay = replay.add(jax.tree.map(lambda x, at=start: x[None, at : at + 2], steps))
        return replay.get(replay.draw(jax.random.key(0), 200), 3, 0.5)

    batch, discount = sample(steps)
    columns = (batch.action, batch.reward, batch.next_obs, batch.terminated, discount)
    assert set(zip(*(column.tolist() for column in columns), strict=True)) == {
        (1, 3.5, 3, True, 0.25),
        (2, 3, 3, True, 0.5),
        (3, 6.5, 5, False, 0.25),
        (4, 5, 5, False, 0.5),
        (100, 2, 102, False, 0.25),
        (101, 2, 102, False, 0.5),
        (102, 6.25, 105, False, 0.125),
        (103, 6.5, 105, False, 0.25),
        (104, 5, 105, False, 0.5),
    }


@pytest.mark.parametrize("delta", [None, 1.0])
def test_the_quantile_loss(delta):
    # Levels 1/4 and 3/4. The errors are (0.5, 3) for the first estimate, then (-0.5, 2).
    found = losses.quantile_loss(jnp.array([[0.0, 1.0]]), jnp.array([[0.5, 3.0]]), delta)
    sizes = [0.5, 3, 0.5, 2] if delta is None else [0.125, 2.5, 0.125, 1.5]
    assert found.tolist() == [np.dot([0.25, 0.25, 0.25, 0.75], sizes) / 2]


@pytest.mark.parametrize("delta", [None, 0.7])
def test_a_large_quantile_loss_and_both_its_gradients(delta):
    random = np.random.default_rng(0)
    quantiles, targets = random.normal(size=(64, 20)), random.normal(size=(64, 30))
    weights, errors = random.random(64), targets[:, None] - quantiles[:, :, None]
    tilt = np.abs((np.arange(20)[:, None] + 0.5) / 20 - (errors < 0)) / 30
    slope = np.sign(errors) if delta is None else np.clip(errors / delta, -1, 1)
    size = slope * errors - (delta or 0) * slope**2 / 2
    slope = weights[:, None, None] * tilt * slope

    def total(*sides):
        return losses.quantile_loss(*sides, delta) @ weights

    found, gradients = jax.value_and_grad(total, (0, 1))(quantiles, targets)
    assert found == pytest.approx((tilt * size).sum(axis=(1, 2)) @ weights, rel=1e-5)
    np.testing.assert_allclose(gradients[0], -slope.sum(axis=2), atol=1e-5)
    np.testing.assert_allclose(gradients[1], slope.sum(axis=1), atol=1e-5)
