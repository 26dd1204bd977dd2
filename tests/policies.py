"""Policies that were never trained."""

import jax
import numpy as np

from toys import small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.nn.encoders import EncoderSpec
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import Policy
from vibe_rl.spaces.layout import Layout


def random_policy(algorithm, observations, actions, masked=False, encoder=None, **fields):
    """A policy with random weights and statistics, which takes no compiling."""
    config, random = small(algorithm, **fields), np.random.default_rng(0)
    spec = encoder and EncoderSpec(encoder, Layout(observations, config.obs_keys))
    task = Task(observations, actions, 1, 1, 0, masked, config.obs_keys, spec)
    agent = algorithm_named(algorithm).agent(config, task)

    def draw(path, like):
        if like.dtype == np.int32:  # A table's visits.
            return random.integers(3, size=like.shape, dtype=np.int32)
        values = random.normal(size=like.shape)
        if "network" in str(path):
            values *= 1.5 / np.sqrt(np.prod(like.shape[:-1])) if like.ndim > 1 else 0.1
        return np.asarray(np.exp(values) if "var" in str(path) else values, np.float32)

    like = jax.eval_shape(agent.init, jax.ShapeDtypeStruct((2,), np.uint32)).policy
    return Policy(agent, jax.tree.map_with_path(draw, like), Origin())
