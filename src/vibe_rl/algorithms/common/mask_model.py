"""Learns to tell the mask from the observation, for callers who pass a policy none.

Under a mask, nothing trains the outputs of forbidden actions, so without it they may well win. A
loss that pushed them down would distort the policy wherever the observation does not tell the whole
mask. This classifier has its own weights and optimiser, and leaves the rest of training alone.
"""

import equinox as eqx
import jax
import jax.numpy as jnp
import optax

from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer, repeat
from vibe_rl.nn.encoders import Encoder, Inputs, with_encoder
from vibe_rl.nn.mlp import uniform_mlp
from vibe_rl.nn.optimizers import named_optimizer
from vibe_rl.trees import take_rows
from vibe_rl.types import AgentState, Metrics, PyTree

_HIDDEN, _LR, _BATCH_SIZE = (64, 64), 3e-3, 64


def with_mask_model(
    state: AgentState, encoder: Encoder | None, inputs: int, options: int, key: jax.Array
) -> AgentState:
    """`state` with a model that gives a logit for each option, and as yet allows them all."""
    head = uniform_mlp([inputs, *_HIDDEN, options], "relu", key=key)
    head = eqx.tree_at(lambda mlp: mlp.layers[-1], head, replace_fn=optax.tree.zeros_like)
    model = with_encoder(encoder, head)
    return _holding(state, model, init_optimizer(named_optimizer("adam", _LR), model))


def guessed_mask(model: PyTree, inputs: Inputs) -> jax.Array:
    """The options [B, A] that are at least as likely to be allowed as not."""
    return model(inputs) >= 0


def fit_masks(state: AgentState, inputs: Inputs, mask: jax.Array, epochs: int = 1) -> AgentState:
    """Train the state's mask model on these steps, in minibatches that each span them all."""
    count = max(1, len(mask) // _BATCH_SIZE)
    rows = count * jnp.arange(len(mask) // count)

    def step(carry: PyTree, index: jax.Array) -> tuple[PyTree, Metrics]:
        batch = (inputs, mask) if count == 1 else take_rows((inputs, mask), rows + index % count)
        optimizer, key = named_optimizer("adam", _LR), jax.random.key(0)  # No layer draws from it.
        return gradient_step(optimizer, carry[1], _loss, carry[0], *batch, key=key)[:2], {}

    start = state.policy.mask_model, state.learner.mask_optimizer
    return _holding(state, *repeat(step, start, epochs * count)[0])


def _loss(model: PyTree, inputs: Inputs, mask: jax.Array) -> tuple[jax.Array, Metrics]:
    return optax.sigmoid_binary_cross_entropy(model(inputs), mask).mean(), {}


def _holding(state: AgentState, model: PyTree, opt_state: PyTree) -> AgentState:
    policy, learner = state
    return AgentState(policy._replace(mask_model=model), learner._replace(mask_optimizer=opt_state))
