"""Builds a run's agent for its environment, and refuses what the two cannot do together."""

from typing import Any

import optax

from vibe_rl.algorithms.base import Agent, AlgorithmConfig, Task
from vibe_rl.algorithms.common.neural import NeuralAgent
from vibe_rl.algorithms.registry import algorithm_of, check_pairing
from vibe_rl.errors import UsageError
from vibe_rl.nn.encoders import EncoderSpec
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.counts import environment_count
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.runner.goals import goals_of
from vibe_rl.spaces.extras import check_shapes


def agent_for(
    source: JaxEnv | HostEnv,
    algo: AlgorithmConfig,
    runner: RunnerConfig,
    encoder: Any,
    optimizer: Any,
    placement: Placement,
) -> Agent:
    algorithm = algorithm_of(algo)
    check_pairing(algorithm, source.action_space)
    for name, part in (("encoder", encoder), ("optimizer", optimizer)):
        if part is not None and not issubclass(algorithm.agent, NeuralAgent):
            raise UsageError(f"{algorithm.name} takes no {name}. Use an algorithm with a network.")
    if isinstance(optimizer, optax.MultiSteps):
        optimizer = optimizer.gradient_transformation()
    if optimizer is not None and not isinstance(optimizer, optax.GradientTransformation):
        raise UsageError(
            f"optimizer must be an Optax optimiser, such as optax.adamw(3e-4), but is "
            f"{optimizer!r:.60}. To choose one by name, set algo.optimizer."
        )
    if algorithm.agent.offline and runner.num_envs * placement.devices > 1:
        raise UsageError(
            f"{algorithm.name} plays no environment while it trains, and uses one device. Leave "
            "runner.num_envs and runner.num_devices at 1."
        )
    if runner.frame_stack > 1 and getattr(algo, "score_candidates", False):
        raise UsageError("algo.score_candidates cannot be combined with runner.frame_stack.")
    given = None
    if isinstance(source, HostEnv) and source.fixed_count and not algorithm.agent.offline:
        if runner.subprocess_envs:
            raise UsageError("runner.subprocess_envs needs an id, or a factory of single envs.")
        given = source.fixed_count * placement.group.size
    rows = (
        source.reader.team_size
        if isinstance(source, HostEnv) and not algorithm.agent.offline
        else 1
    )
    task = Task(
        source.observation_space,
        source.action_space,
        environment_count(algo, runner, placement.devices, given) * rows,
        runner.buffer_size,
        runner.warmup_steps,
        source.masked,
        algo.obs_keys,
        None if encoder is None else EncoderSpec(encoder, source.layout),
        optimizer,
        goals_of(source, runner.frame_stack) if algo.needs_goals else None,
        # A data set's episodes are cut among the environments, so their stacks lack a beginning.
        isinstance(source, HostEnv) and source.slides_frames and runner.dataset is None,
    )
    agent = algorithm.agent(algo, task)
    check_shapes(agent.info_extras, algorithm.agent.__name__)
    agent.check()
    return agent


def iterations_of(agent: Agent, runner: RunnerConfig) -> int:
    if runner.total_timesteps < agent.min_budget:
        raise UsageError(
            f"runner.total_timesteps is {runner.total_timesteps}, which is less than one batch. "
            f"Raise it to {agent.min_budget} or more."
        )
    return runner.total_timesteps // (agent.rollout_steps * agent.task.num_envs)
