"""The preset `auto`: our best general choice for an environment's spaces and a budget.

`benchmarks/algorithms.py` scores it, and docs/which-algorithm.md gives its rules.
"""

import dataclasses
import math
from typing import Any, NamedTuple

import numpy as np
from gymnasium.spaces import Box, Discrete

from vibe_rl.algorithms import CrossQ, CrossQConfig, DQNConfig, PPOConfig, QLearningConfig
from vibe_rl.configs.presets.general import runner_for
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.datasets.npz import MAX_BYTES
from vibe_rl.errors import UsageError
from vibe_rl.spaces.features import image_axes
from vibe_rl.spaces.layout import Layout
from vibe_rl.spaces.masks import MASK_KEY, choices

NAME = "auto"
SUMMARY = "Chooses the algorithm and its settings; give --env-id"

_VISITS = 20  # Steps for each entry of a table, below which a network does better.
_MAX_UPDATES = 200_000  # A longer run from replay takes fewer gradient steps for each step.
_MAX_BUFFER = 1_000_000


class Situation(NamedTuple):
    """All that the choice may depend on."""

    layout: Layout
    action_space: Any
    compiled: bool  # Whether it is a JAX environment, whose steps cost next to nothing.
    goals: bool  # Whether hindsight replay can relabel them.
    budget: int | None = None
    needs_replay: bool = False
    needs_network: bool = False
    family: str | None = None  # The algorithm that the first weights call for.


def choose(found: Situation) -> tuple[TrainConfig, str]:
    """A config, and the reason for it in words."""
    name, reason = _algorithm(found)
    build, usual = _BUILDERS[name]
    return build(found, found.budget or usual), reason


def _algorithm(found: Situation) -> tuple[str, str]:
    discrete = isinstance(found.action_space, Discrete)
    with_replay = "dqn" if discrete else "crossq" if CrossQ.accepts(found.action_space) else None
    if found.family is not None:
        if found.family not in _BUILDERS:
            raise UsageError(
                f"auto never chooses {found.family:.60}, which trained the first weights. "
                "Name that algorithm in place of auto."
            )
        return found.family, "the weights that the run starts from are of that kind"
    if with_replay is None:
        return "ppo", "no algorithm with replay takes these actions"
    if found.needs_replay:
        return with_replay, "runner.dataset fills replay"
    if found.goals:
        return with_replay, "hindsight replay suits an environment with goals"
    entries = _table_entries(found) if discrete and not found.needs_network else math.inf
    if _VISITS * entries <= (found.budget or _BUILDERS["q_learning"][1]):
        return "q_learning", f"a table of {entries:,} entries holds every state and action"
    if any(image_axes(part.space) for part in found.layout.parts):
        return "ppo", "it passes each image through its network only a few times"
    enough = 300_000 if discrete or found.compiled else 3_000_000
    if (found.budget is None and (discrete or found.compiled)) or (found.budget or 0) >= enough:
        return "ppo", "with this many steps it learns as well as any, in the least time"
    return with_replay, "it learns the most from few steps"


def _table_entries(found: Situation) -> float:
    spaces = [part.space for part in found.layout.parts if part.path[:1] != (MASK_KEY,)]
    if any(isinstance(space, Box) for space in spaces):
        return math.inf
    return math.prod(n for space in (*spaces, found.action_space) for n in choices(space))


def _ppo(found: Situation, budget: int) -> TrainConfig:
    """A smaller budget gets shorter rollouts, so that there are still many of them."""
    n_steps = 2 ** min(max(int(math.log2(budget / 8 / 100)), 4), 8)
    continuous = isinstance(found.action_space, Box)
    algo = PPOConfig(
        num_envs=8,
        n_steps=n_steps,
        n_minibatches=max(n_steps // 16, 2),
        n_epochs=10,
        lr=2e-3 if n_steps < 256 else 1e-3,
        lr_schedule="linear",
        gamma=0.99 if continuous else 0.995,
        gae_lambda=0.9 if continuous else 0.95,
        ent_coef=0.003,
        normalize_obs=True,
        normalize_reward=True,
    )
    return TrainConfig(algo=algo, runner=runner_for(budget))


def _from_replay(found: Situation, budget: int, algo: Any) -> TrainConfig:
    thinner = math.ceil(budget * algo.gradient_steps / algo.train_freq / _MAX_UPDATES)
    algo = dataclasses.replace(algo, train_freq=algo.train_freq * min(thinner, 16))
    if found.goals:  # One step, as those that follow did not aim at the new goal.
        larger = {"hidden_sizes": (128, 128, 128), "batch_size": 256}
        algo = dataclasses.replace(algo, replay="hindsight", n_step=1, gamma=0.95, **larger)
    room = _MAX_BUFFER if found.needs_replay else min(max(budget, 300_000), _MAX_BUFFER)
    pairs = zip(found.layout.parts, found.layout.dtypes, strict=True)
    obs_bytes = sum(math.prod(part.space.shape) * np.dtype(x).itemsize for part, x in pairs)
    room = min(room, MAX_BYTES // max(2 * obs_bytes, 1))  # As many as the largest data set has.
    runner = runner_for(budget, num_envs=4, buffer_size=room, warmup_steps=min(1_000, budget // 10))
    return TrainConfig(algo=algo, runner=runner)


def _crossq(found: Situation, budget: int) -> TrainConfig:
    algo = CrossQConfig(
        hidden_sizes=(128, 128),
        batch_size=128,
        actor_lr=2e-3,
        critic_lr=2e-3,
        alpha_lr=3e-3,
        lr_schedule="linear",
        init_alpha=0.1,
        policy_delay=2,
        train_freq=4,
        gradient_steps=4,
        normalize_obs=True,
    )
    return _from_replay(found, budget, algo)


def _dqn(found: Situation, budget: int) -> TrainConfig:
    algo = DQNConfig(
        lr=2e-3,
        lr_schedule="linear",
        n_step=5,
        huber_delta=None,
        hidden_sizes=(64, 64),
        gamma=0.995,
        dueling=True,
        batch_size=128,
        train_freq=4,
        gradient_steps=2,
        target_update_freq=500,
        epsilon_end=0.05,
        epsilon_decay_steps=budget // 5,
        normalize_obs=True,
    )
    return _from_replay(found, budget, algo)


def _table(found: Situation, budget: int) -> TrainConfig:
    algo = QLearningConfig(lr=0.3, lr_schedule="linear", epsilon_decay_steps=budget // 2)
    return TrainConfig(algo=algo, runner=runner_for(budget, num_envs=8))


# Each with its budget, for a run that names none.
_BUILDERS = {
    "ppo": (_ppo, 500_000),
    "crossq": (_crossq, 100_000),
    "dqn": (_dqn, 100_000),
    "q_learning": (_table, 500_000),
}
