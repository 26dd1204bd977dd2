"""Networks with state or a key, and the optimisers that train them."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from vibe_rl import nn
from vibe_rl.algorithms import gradient_step, init_optimizer
from vibe_rl.errors import UsageError
from vibe_rl.schedule import decayed

KEY = jax.random.key(0)
X = np.float32([[1, 10], [3, 30]])


def step(optimizer, network, loss):
    opt_state = init_optimizer(optimizer, network)
    return gradient_step(optimizer, opt_state, lambda net: (loss(net), {}), network, key=KEY)


def test_batch_norm_uses_the_batch_in_a_gradient_step_and_its_averages_elsewhere():
    network = nn.Sequential(nn.BatchNorm(2, momentum=0.75, eps=0.0))
    np.testing.assert_allclose(network(X), X)
    out, _ = nn.in_training_mode(lambda net: net(X), network, KEY)
    np.testing.assert_allclose(out, [[-1, -1], [1, 1]], rtol=1e-5)

    # This optimiser would halve any array that it saw.
    halving = optax.add_decayed_weights(-0.5)
    (layer,) = jax.jit(lambda net: step(halving, net, lambda net: 0 * net(X).sum())[0])(
        network
    ).layers
    np.testing.assert_allclose(layer.scale, 0.5)
    np.testing.assert_allclose(layer.mean.value, [0.5, 5])
    np.testing.assert_allclose(layer.var.value, [1, 25.75])
    np.testing.assert_allclose(layer(X)[0], [0.25, 2.5 / 25.75**0.5], rtol=1e-5)


@pytest.mark.parametrize("layer", [nn.Dropout(0.25), nn.Batched(eqx.nn.Dropout(0.25))])
def test_dropout_draws_anew_for_each_call_and_row_and_spares_a_copy(layer):
    ones, target = np.ones((2, 4000), np.float32), jax.tree.map(jnp.copy, layer)
    (first, second, copied), _ = nn.in_training_mode(
        lambda net: (net(ones), net(ones), target(ones)), layer, KEY
    )
    np.testing.assert_allclose(np.unique(first), [0, 4 / 3], rtol=1e-6)
    assert np.mean(first == 0) == pytest.approx(0.25, abs=0.02)
    assert (first != second).any() and (first[0] != first[1]).any()
    assert (copied == 1).all() and (layer(ones) == 1).all()


def test_equinox_modules_train_once_they_are_batched():
    mlp = eqx.nn.MLP(2, 1, 4, 1, key=KEY)
    with pytest.raises(UsageError, match=r"activation is .*vibe_rl\.nn\.Batched"):
        init_optimizer(optax.sgd(0.1), mlp)
    with pytest.raises(UsageError, match=r"vibe_rl\.nn\.BatchNorm"):
        nn.Batched(eqx.nn.BatchNorm(2, "batch", mode="batch"))
    network, _, loss, _ = step(optax.sgd(1e-3), nn.Batched(mlp), lambda net: net(X).sum())
    assert loss == pytest.approx(float(mlp(X[0])[0] + mlp(X[1])[0]), rel=1e-5)
    assert network(X).sum() < loss


def test_an_optimiser_that_searches_along_a_line_gets_the_loss():
    weights, *_ = step(optax.lbfgs(), {"x": jnp.float32([3.0])}, lambda w: (w["x"] ** 2).sum())
    assert abs(weights["x"][0]) < 3


@pytest.mark.parametrize("decay", [None, 0.3])
@pytest.mark.parametrize("name", ["adam", "adamw", "rmsprop", "sgd"])
def test_each_named_optimiser_steps_as_pytorchs_does(name, decay):
    torch = pytest.importorskip("torch")
    kind = {"adam": "Adam", "adamw": "AdamW", "rmsprop": "RMSprop", "sgd": "SGD"}[name]
    theirs = torch.tensor(X, requires_grad=True)
    reference = getattr(torch.optim, kind)(
        [theirs], 0.05, **{"weight_decay": decay} if decay else {}
    )
    optimizer, ours = nn.named_optimizer(name, 0.05, weight_decay=decay), {"x": jnp.asarray(X)}
    state = optimizer.init(ours)
    for grads in np.random.default_rng(0).normal(size=(4, 2, 2)).astype(np.float32):
        theirs.grad = torch.tensor(grads)
        reference.step()
        updates, state = optimizer.update({"x": grads}, state, ours)
        ours = optax.apply_updates(ours, updates)
    np.testing.assert_allclose(ours["x"], theirs.detach(), rtol=1e-5)


def test_a_cosine_decay_is_optaxs():
    expected = optax.cosine_decay_schedule(3.0, 8)(np.arange(9))
    np.testing.assert_allclose(decayed(3.0, "cosine", jnp.arange(9) / 8), expected, atol=1e-6)
