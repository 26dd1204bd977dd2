"""Layers for networks of your own. Each takes a batch, and holds nothing but float arrays."""

import inspect
from collections.abc import Callable
from typing import Any

import equinox as eqx
import jax
import jax.numpy as jnp

from vibe_rl.errors import UsageError
from vibe_rl.nn.training_mode import Buffer, Setting, training_key
from vibe_rl.types import PyTree


class _Function(eqx.Module):
    function: Callable[[jax.Array], jax.Array] = eqx.field(static=True)

    def __call__(self, x: jax.Array) -> jax.Array:
        return self.function(x)


class Sequential(eqx.Module):
    """Calls its layers in turn. A layer is a module, or a function such as `jax.nn.relu`."""

    layers: tuple[PyTree, ...]

    def __init__(self, *layers: Any) -> None:
        self.layers = tuple(_Function(x) if jax.tree_util.all_leaves([x]) else x for x in layers)

    def __call__(self, x: jax.Array) -> jax.Array:
        for layer in self.layers:
            x = layer(x)
        return x


class Dropout(eqx.Module):
    """In training mode, zeroes a share `rate` of the entries, and scales the others up to match."""

    rate: Setting

    def __init__(self, rate: float) -> None:
        if isinstance(rate, int | float) and not 0 <= rate < 1:
            raise UsageError(f"Dropout's rate must be at least 0 and below 1, but is {rate}.")
        self.rate = Setting(jnp.asarray(rate, jnp.float32))

    def __call__(self, x: jax.Array) -> jax.Array:
        if (key := training_key(self)) is None:
            return x
        kept = 1.0 - self.rate.value
        return jnp.where(jax.random.bernoulli(key, kept, x.shape), x / kept, 0.0)


class BatchNorm(eqx.Module):
    """Standardises each of the last axis's `features` (Ioffe and Szegedy 2015).

    In training mode it uses the batch's mean and variance, and otherwise their running averages.
    Each gradient step keeps the share `momentum` of those averages, as in Flax.
    """

    scale: jax.Array
    bias: jax.Array
    mean: Buffer
    var: Buffer
    momentum: Setting
    eps: float = eqx.field(static=True)

    def __init__(self, features: int, *, momentum: float = 0.99, eps: float = 1e-5) -> None:
        self.scale, self.var = jnp.ones(features), Buffer(jnp.ones(features))
        self.bias, self.mean = jnp.zeros(features), Buffer(jnp.zeros(features))
        self.momentum, self.eps = Setting(jnp.asarray(momentum, jnp.float32)), eps

    def __call__(self, x: jax.Array) -> jax.Array:
        rows, mean, var = x.reshape(-1, x.shape[-1]), self.mean.value, self.var.value
        if training_key(self) is not None:
            mean, var = rows.mean(axis=0), rows.var(axis=0)
            for buffer, new in ((self.mean, mean), (self.var, var)):
                buffer.write(new + self.momentum.value * (buffer.value - new))
        gain = self.scale * jax.lax.rsqrt(var + self.eps)
        return ((rows - mean[None]) * gain[None] + self.bias[None]).reshape(x.shape)


class Batched(eqx.Module):
    """Applies an Equinox module of one sample, such as `eqx.nn.MLP`, to each row of a batch.

    In training mode, a module that takes `key` gets one for each row. Otherwise it is put in
    Equinox's inference mode. Its float arrays are trained, and all else in it is constant.
    """

    weights: PyTree
    constants: PyTree = eqx.field(static=True)

    def __init__(self, module: eqx.Module) -> None:
        parts = jax.tree.leaves(
            module, is_leaf=lambda x: isinstance(x, eqx.nn.StateIndex | eqx.nn.Dropout)
        )
        if any(isinstance(part, eqx.nn.Dropout) and eqx.is_array(part.p) for part in parts):
            raise UsageError(
                "Batched would train this eqx.nn.Dropout's rate, as it is an array or a config's "
                "float. Give it a literal number, or use vibe_rl.nn.Dropout."
            )
        if any(isinstance(part, eqx.nn.StateIndex) for part in parts):
            raise UsageError(
                "Batched cannot carry an equinox.nn.State. Use vibe_rl.nn.BatchNorm, or keep the "
                "state in a vibe_rl.nn.Buffer."
            )
        self.weights, self.constants = eqx.partition(module, eqx.is_inexact_array)

    def __call__(self, x: jax.Array) -> jax.Array:
        module, key = eqx.combine(self.weights, self.constants), training_key(self)
        if key is None:
            return jax.vmap(eqx.nn.inference_mode(module))(x)
        if "key" not in inspect.signature(module.__call__).parameters:
            return jax.vmap(module)(x)
        return jax.vmap(lambda row, key: module(row, key=key))(x, jax.random.split(key, len(x)))
