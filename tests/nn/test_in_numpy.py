"""Small functions give in NumPy what they give compiled, and others are declined."""

import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from vibe_rl.accel.in_numpy import in_numpy

RNG = np.random.default_rng(0)
X, W = RNG.normal(size=(3, 4)).astype(np.float32), RNG.normal(size=(4, 4)).astype(np.float32)

FUNCTIONS = {
    "layer": lambda w, x: jnp.tanh(x @ w.T + w[0][None]),
    "activations": lambda w, x: (jax.nn.relu(x), jax.nn.silu(x), -jnp.abs(x)),
    "normalised": lambda w, x: jnp.clip((x - w[1:2]) * jax.lax.rsqrt(jnp.square(w[:1])), -1, 1),
    "logarithms": lambda w, x: jnp.log(jnp.sqrt(jnp.exp(x)) / 3),
    "masked": lambda w, x: jnp.argmax(jnp.where((x > 0) | ~(x >= -1), x, -1e30), axis=1),
    "comparisons": lambda w, x: ((x < 0) & (x <= w[:3]), (x != 0).all(axis=1), (x > 1).any()),
    "one_hot": lambda w, x: jax.nn.one_hot(jnp.argmax(x, axis=1), 4),
    "reductions": lambda w, x: (x.sum(axis=0), x.max(axis=1), x.min(), (x > 0).sum(axis=1)),
    "shapes": lambda w, x: jnp.concatenate([x[:, ::2].T.reshape(3, 2), x[:, 0][:, None]], axis=1),
    "parts": lambda w, x: {"halves": jnp.split(x, [1], axis=1), "none": None},
    "spread": lambda w, x: (jnp.broadcast_to(x[0], (2, 4)), jnp.broadcast_to(w[0, 0], (3,))),
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_it_agrees_with_jax(name):
    function = FUNCTIONS[name]
    translated = in_numpy(function, W, X)
    for w in (W, 2 * W):
        bound = translated.bind(w)
        for x in (X, 1 - X):
            found, wanted = bound(x), jax.jit(function)(w, x)
            assert jax.tree.structure(found) == jax.tree.structure(wanted)
            for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted), strict=True):
                assert (a.shape, a.dtype) == (b.shape, b.dtype)
                np.testing.assert_allclose(a, b, rtol=1e-5, atol=1e-6)


def _prints(w, x):
    jax.debug.print("{}", x)
    return x


DECLINED = {
    "unknown operation": lambda w, x: jnp.sort(x),
    "division that JAX truncates": lambda w, x: jax.lax.div(x.astype(jnp.int32), 2),
    "half precision": lambda w, x: x.astype(jnp.bfloat16) * 2,
    "random key": lambda w, x: x + jax.random.normal(jax.random.key(0), x.shape),
    "side effect": _prints,
    "many steps": lambda w, x: sum([x] * 50),
    "large array": lambda w, x: x[:, :, None] * jnp.ones((1, 1, 1000)),
    "large product": lambda w, x: x @ jnp.ones((4, 512)) @ jnp.ones((512, 512)),
}


@pytest.mark.parametrize("name", DECLINED)
def test_it_declines(name):
    assert in_numpy(DECLINED[name], W, X) is None


def test_unused_operations_do_not_count():
    assert in_numpy(lambda w, x: (jnp.sort(x), x + 1)[1], W, X) is not None


def test_a_nan_comes_without_a_warning():
    with warnings.catch_warnings(action="error"):
        found = in_numpy(lambda w, x: jnp.log(x), W, X).bind(W)(X)
    assert (np.isnan(found) == (X < 0)).all()
