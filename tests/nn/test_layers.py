import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box
from scipy.special import expit, softmax

from vibe_rl.accel.conv import by_patches, native
from vibe_rl.nn.cnn import make_cnn
from vibe_rl.nn.distributions import MultiCategorical
from vibe_rl.nn.dueling import Dueling
from vibe_rl.nn.encoders import Images, image_encoder
from vibe_rl.nn.gru import make_gru
from vibe_rl.nn.optimizers import named_optimizer

KEY = jax.random.PRNGKey(0)


def normal(*shape):
    return np.random.default_rng(0).normal(size=shape).astype(np.float32)


@pytest.mark.parametrize(("kernel", "stride"), [(8, 4), (3, 1)])
def test_patches_give_xlas_convolution_and_its_gradients(kernel, stride):
    def results(convolve):
        def total(x, weight):
            return jnp.sin(convolve(x, weight, stride)).sum()

        weight = normal(kernel, kernel, 3, 5) / 10
        return jax.jit(jax.value_and_grad(total, (0, 1)))(normal(2, 16, 12, 3), weight)

    for ours, theirs in zip(*map(jax.tree.leaves, map(results, (by_patches, native))), strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


def test_no_pixel_goes_unseen():
    @jax.jit
    def influence(image):
        cnn = jax.tree.map(jnp.abs, make_cnn(image.shape[1:], (2, 2, 2), 2, key=KEY))
        return jax.grad(lambda x: cnn(x).sum())(image)

    assert (influence(jnp.ones((1, 41, 50, 1))) > 0).all()


@pytest.mark.parametrize("shape", [(8, 8, 1), (210, 160, 3), (36, 500, 2), (17, 35, 4)])
def test_any_image_fits_any_depth(shape):
    def features():
        return make_cnn(shape, (4,) * 6, 7, key=KEY)(jnp.zeros((2, *shape)))

    assert jax.eval_shape(features).shape == (2, 7)


def test_channels_first_and_last_give_the_same_features():
    def features(images):
        space = Box(0, 255, images.shape[1:], np.uint8)
        return jax.jit(lambda x: image_encoder([space], (4,), 6, key=KEY)(Images(None, (x,))))(
            images
        )

    images = np.random.default_rng(0).integers(256, size=(2, 9, 12, 3), dtype=np.uint8)
    np.testing.assert_allclose(features(images), features(images.transpose(0, 3, 1, 2)), atol=1e-6)


def test_the_gru_follows_its_equations_and_forgets_at_an_episodes_end():
    gru = jax.device_get(jax.jit(lambda: make_gru(2, 3, key=KEY))())
    x, ended, memory, wanted = normal(4, 2), np.array([False, True, False, False]), np.ones(3), []
    for row, over in zip(x, ended, strict=True):
        new = (row @ gru.input.weight + gru.input.bias).reshape(3, 3)
        old = (memory @ gru.recurrent).reshape(3, 3)
        reset, keep = expit(new[:2] + old[:2])
        wanted.append(keep * memory + (1 - keep) * np.tanh(new[2] + reset * old[2]))
        memory = wanted[-1] * (not over)
    found = jax.jit(type(gru).unroll)(gru, x, jnp.ones((1, 3)), ended[:, None])
    np.testing.assert_allclose(found, wanted, atol=1e-6)


def test_dueling_subtracts_each_atoms_mean_advantage():
    head = Dueling(lambda x: x, lambda x: 10 * x, lambda x: jnp.array([[1.0, 0.0, 3.0, 8.0]]))
    assert head(jnp.array([[1.0, 2.0]])).tolist() == [[9, 16, 11, 24]]


@pytest.mark.parametrize("counts", [(2, 3), (2, 2)])
def test_several_choices_are_independent(counts):
    logits = normal(sum(counts))
    joint = np.outer(softmax(logits[:2]), softmax(logits[2:])).ravel()
    actions = np.array(list(itertools.product(*map(range, counts))))

    @jax.jit
    def results():
        few, many = (
            MultiCategorical(jnp.tile(logits[None], (n, 1)), counts) for n in (len(actions), 9000)
        )
        drawn = many.from_noise(jax.random.gumbel(KEY, many.logits.shape))
        return few.log_prob(actions), few.entropy(), drawn[:, 0] * counts[1] + drawn[:, 1]

    log_prob, entropy, drawn = results()
    np.testing.assert_allclose(log_prob, np.log(joint), rtol=1e-5)
    np.testing.assert_allclose(entropy, -joint @ np.log(joint), rtol=1e-5)
    np.testing.assert_allclose(np.bincount(drawn) / 9000, joint, atol=0.015)


def test_rmsprops_first_step_is_ten_times_the_learning_rate():
    params, optimizer = jnp.zeros(2), named_optimizer("rmsprop", 0.01, eps=1e-5)
    grads = jnp.array([3.0, -0.5])
    moved, _ = optimizer.update(grads, optimizer.init(params), params)
    np.testing.assert_allclose(moved, [-0.1, 0.1], rtol=1e-3)
