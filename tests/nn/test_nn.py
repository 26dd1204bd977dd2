import math

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from vibe_rl.accel.loops import in_rounds, running_sums
from vibe_rl.accel.matmul import matmul
from vibe_rl.accel.tanh import tanh
from vibe_rl.nn.distributions import Categorical, Gaussian, SquashedGaussian
from vibe_rl.nn.normalizers import RewardScaler, RunningMoments
from vibe_rl.nn.optimizers import named_optimizer

RNG = np.random.default_rng(0)


def test_categorical():
    distribution = Categorical(jnp.log(jnp.array([[1.0, 3.0]])))
    assert distribution.log_prob(jnp.array([1]))[0] == pytest.approx(math.log(0.75))
    assert distribution.entropy()[0] == pytest.approx(0.5623351)
    many = Categorical(jnp.tile(distribution.logits, (20_000, 1)))
    assert many.from_noise(
        jax.random.gumbel(jax.random.key(0), (20_000, 2))
    ).mean() == pytest.approx(0.75, abs=0.01)


def test_gaussian():
    distribution = Gaussian(jnp.array([[1.0, 0.0]]), jnp.log(jnp.array([[2.0, 1.0]])))
    # log N(3; 1, 2) = -2.1120857 and log N(0; 0, 1) = -0.9189385
    assert distribution.log_prob(jnp.array([[3.0, 0.0]]))[0] == pytest.approx(-3.0310242)
    assert distribution.entropy()[0] == pytest.approx(math.log(2 * math.pi * math.e * 2))


def test_the_squashed_density_integrates_to_one_and_stays_finite():
    noise = jnp.linspace(-6, 6, 4001)[:, None]
    action, log_prob = SquashedGaussian(noise * 0 + 0.3, noise * 0 - 0.5).with_log_prob(noise)
    assert np.trapezoid(np.exp(log_prob), action[:, 0]) == pytest.approx(1, abs=1e-3)
    assert np.isfinite(SquashedGaussian(noise * 0 + 50, noise * 0).with_log_prob(noise)[1]).all()


def test_tanh_is_as_exact_as_float32_allows():
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 2_000), np.linspace(1e-3, 9, 100_000)])
    x = np.concatenate([sizes, -sizes, [0, np.inf, -np.inf, np.nan]]).astype(np.float32)
    found, slope = jax.jit(lambda x: jax.jvp(tanh, (x,), (jnp.ones_like(x),)))(x)
    wanted = np.tanh(x.astype(np.float64))
    np.testing.assert_allclose(found, wanted, rtol=5e-7)
    np.testing.assert_allclose(slope, 1 - wanted**2, atol=1e-6)
    assert np.nanmax(np.abs(found)) <= 1


@pytest.mark.parametrize(
    ("batch", "inputs", "outputs"), [(2, 3, 4), (64, 4, 32), (64, 32, 2), (9, 32, 1), (9, 32, 8)]
)
def test_every_form_of_matmul_has_the_right_gradient(batch, inputs, outputs):
    x, weight, grad = (
        RNG.normal(size=shape).astype(np.float32)
        for shape in ((batch, inputs), (inputs, outputs), (batch, outputs))
    )
    with jax.default_matmul_precision("highest"):
        product, back = jax.vjp(matmul, x, weight)
        found = (product, *back(grad))
    for value, wanted in zip(found, (x @ weight, grad @ weight.T, x.T @ grad), strict=True):
        np.testing.assert_allclose(value, wanted, atol=1e-4)


@pytest.mark.parametrize("size", [5, 70_000])
def test_adam_matches_optax_whether_flat_or_not(size):
    def draw():
        return {"a": jnp.float32(RNG.normal(size=size)), "b": jnp.float32(RNG.normal(size=(2, 3)))}

    ours = theirs = draw()
    reference = optax.chain(optax.clip_by_global_norm(0.5), optax.adam(0.1, eps=1e-3))
    optimizer = named_optimizer("adam", 0.1, eps=1e-3, max_grad_norm=0.5)
    state, their_state = optimizer.init(ours), reference.init(theirs)
    for scale in (1.0, 1e-4, 3.0):
        grads = optax.tree.scale(scale, draw())
        updates, state = optimizer.update(grads, state, ours)
        ours = optax.apply_updates(ours, updates)
        updates, their_state = reference.update(grads, their_state)
        theirs = optax.apply_updates(theirs, updates)
    for name in ours:
        np.testing.assert_allclose(ours[name], theirs[name], atol=1e-5)


def test_running_moments_equal_those_of_all_the_data():
    data = RNG.normal(1000, [1, 5], (61, 2)).astype(np.float32)
    moments = RunningMoments.create((2,))
    for part in np.split(data, [1, 2, 30]):
        moments = moments.update(jnp.asarray(part))
    np.testing.assert_allclose(moments.mean, data.mean(0), rtol=1e-6)
    np.testing.assert_allclose(moments.var, data.var(0), rtol=1e-3)


def test_the_running_return_starts_again_with_each_episode():
    rewards, ended = jnp.ones((3, 2)), jnp.array([[False, False], [False, True], [True, False]])
    scaler = RewardScaler.create(2).update(rewards, ended, 0.5)
    scaled = scaler.scale(rewards)
    assert scaler.returns.tolist() == [0, 1]
    np.testing.assert_allclose(scaled, 1 / np.std([1, 1.5, 1.75, 1, 1.5, 1]), rtol=1e-5)


@pytest.mark.parametrize(("reverse", "wanted"), [(False, [6, 2, 8]), (True, [2, 2, 24])])
def test_running_sums_in_a_loop_and_in_rounds(reverse, wanted):
    values, weights = jnp.array([[1.0], [2.0], [4.0]]), jnp.array([[0.5], [0.0], [2.0]])
    assert running_sums(values, weights, 10, reverse=reverse)[:, 0].tolist() == wanted
    assert in_rounds(values, weights, jnp.array([10.0]), reverse)[:, 0].tolist() == wanted
