"""Tiny environments with known answers, each in JAX and in Gymnasium form."""

import dataclasses
from typing import Any

import gymnasium
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import TransformObservation

from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.env import AutoResetWrapper


@dataclasses.dataclass(frozen=True)
class Toy:
    """Episodes of `length` steps. The observation is `offset + slope * time`."""

    length: int = 3
    terminates: bool = True
    reward: float = 1.0
    offset: float = 0.0
    slope: float = 1.0
    actions: Any = dataclasses.field(default_factory=lambda: Discrete(2))
    nan_obs_at: int = -1
    nan_reward_at: int = -1

    def observe(self, time, xp):
        value = xp.where(time == self.nan_obs_at, xp.nan, self.offset + self.slope * time)
        return xp.asarray(value, xp.float32).reshape(1)

    def outcome(self, time, xp):
        reward = xp.where(time == self.nan_reward_at, xp.nan, self.reward)
        over = time >= self.length
        info = {"time": time, "step": 7, "vector": xp.zeros(2)}
        return reward, over & self.terminates, over & (not self.terminates), info


class JaxToy:
    def __init__(self, toy):
        self.toy = toy

    def default_params(self):
        return None

    def observation_space(self, params):
        return Box(-np.inf, np.inf, (1,))

    def action_space(self, params):
        return self.toy.actions

    def reset(self, key, params):
        return self.toy.observe(0, jnp), 0

    def step(self, key, state, action, params):
        return self.toy.observe(state + 1, jnp), state + 1, *self.toy.outcome(state + 1, jnp)


class GymToy(gymnasium.Env):
    """Reuses one observation array, and checks every action."""

    def __init__(self, toy):
        self.toy, self.closed = toy, False
        self.observation_space, self.action_space = Box(-np.inf, np.inf, (1,)), toy.actions
        self.obs = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = 0
        self.obs[:] = self.toy.observe(0, np)
        return self.obs, {"time": 0}

    def step(self, action):
        assert self.action_space.contains(action), action
        self.time += 1
        self.obs[:] = self.toy.observe(self.time, np)
        reward, terminated, truncated, info = self.toy.outcome(self.time, np)
        return self.obs, float(reward), bool(terminated), bool(truncated), info

    def close(self):
        self.closed = True


class Layer:
    """A user's wrapper around a JAX environment."""

    def __init__(self, env):
        self.inner = env

    def __getattr__(self, name):
        return getattr(self.inner, name)


def vector(toys, mode=AutoresetMode.NEXT_STEP):
    # In same-step mode, Gymnasium itself loses the last observation if its array is reused.
    envs = [TransformObservation(GymToy(toy), np.copy, None) for toy in toys]
    return SyncVectorEnv([lambda env=env: env for env in envs], autoreset_mode=mode)


FORMS = {
    "jax": JaxToy,
    "gymnasium": lambda toy: lambda: GymToy(toy),
    "jax that resets itself": lambda toy: Layer(AutoResetWrapper(JaxToy(toy))),
    "next-step vector": lambda toy: vector([toy, toy]),
    "same-step vector": lambda toy: vector([toy, toy], AutoresetMode.SAME_STEP),
    "vector without autoreset": lambda toy: vector([toy, toy], AutoresetMode.DISABLED),
    "wrapped next-step vector": lambda toy: VectorWrapper(vector([toy, toy])),
}
COLLECTORS = ("jax", "gymnasium")
ALGORITHMS = ("ppo", "dqn", "sac")
TABULAR = ("q_learning", "epsilon_greedy_bandit", "ucb_bandit")
DISCRETE = ("ppo", "a2c", "dqn", "qrdqn", "pqn", *TABULAR)
CONTINUOUS = ("sac", "tqc", "crossq", "td3", "ddpg")
_SMALL = {
    "ppo": {"hidden_sizes": (8,), "n_steps": 16, "n_minibatches": 2, "n_epochs": 2},
    "a2c": {"hidden_sizes": (8,), "n_steps": 8},
    "dqn": {"hidden_sizes": (8,), "batch_size": 16},
    "qrdqn": {"hidden_sizes": (8,), "batch_size": 16, "n_quantiles": 4},
    "pqn": {"hidden_sizes": (8,), "n_steps": 16, "n_minibatches": 2, "n_epochs": 2},
    **{name: {"hidden_sizes": (8,), "batch_size": 16} for name in CONTINUOUS},
    "tqc": {"hidden_sizes": (8,), "batch_size": 16, "n_quantiles": 5, "top_quantiles_to_drop": 1},
}


def small(algorithm, **fields):
    """A config that compiles and trains quickly."""
    return algorithm_named(algorithm).config(**_SMALL.get(algorithm, {}) | fields)


def toy_for(algorithm, **fields):
    return Toy(actions=Box(-1.0, 1.0, (1,)) if algorithm in CONTINUOUS else Discrete(2), **fields)
