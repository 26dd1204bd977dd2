"""`train_ppo` and its kin: the driver for an environment and two configs."""

import contextlib
import dataclasses
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.algorithms import DQNConfig, PPOConfig, SACConfig
from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.errors import UsageError
from vibe_rl.files import RunPath
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import Policy
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.active_run import Outcome
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.distributed.connection import connected
from vibe_rl.runner.driver import drive
from vibe_rl.runner.io.outputs import Outputs
from vibe_rl.runner.io.progress import log_lines
from vibe_rl.runner.plan import Plan, check_agreement, planned
from vibe_rl.runner.report import Observer, Report, Row
from vibe_rl.runner.warm_start import check_source_survives
from vibe_rl.seeding import Stream, stream_key
from vibe_rl.spaces.actions import action_size
from vibe_rl.spaces.layout import unpacked
from vibe_rl.types import AgentState, PyTree


class PPOTrainState(eqx.Module):
    """Where PPO ended, as a pytree. The environment's fields are None for Gymnasium."""

    agent_state: AgentState
    env_state: PyTree
    env_obs: PyTree
    rng: jax.Array
    """The key from which every iteration's keys derive."""
    _agent: tuple[type[Agent], AlgorithmConfig, Any] = eqx.field(static=True, repr=False)

    @property
    def policy(self) -> Policy:
        """The policy of `agent_state`, ready to act or to be saved."""
        kind, config, task = self._agent
        weights = self.agent_state.policy
        if any(map(_spans_devices, jax.tree.leaves(weights))):
            weights = jax.device_get(weights)
        return Policy(kind(config, task), weights, Origin())


class PPOMetricsHistory(NamedTuple):
    """One value for each update of this call."""

    total_loss: jax.Array
    actor_loss: jax.Array
    critic_loss: jax.Array
    entropy: jax.Array
    approx_kl: jax.Array


@dataclasses.dataclass(frozen=True)
class OffPolicyResult:
    """The returns and log rows are those of this call."""

    agent_state: AgentState = dataclasses.field(repr=False)
    episode_returns: list[float] = dataclasses.field(repr=False)
    metrics_log: list[Row] = dataclasses.field(repr=False)
    policy: Policy


def train_ppo(
    env: Any,
    env_params: Any = None,
    *,
    ppo_config: PPOConfig | None = None,
    runner_config: RunnerConfig | None = None,
    run_dir: RunPath = None,
) -> tuple[PPOTrainState, PPOMetricsHistory]:
    """Train PPO on a JAX environment, or a Gymnasium environment, vector or factory."""
    return _train_ppo(env, env_params, ppo_config, runner_config, run_dir, all_devices=False)


def train_ppo_multigpu(
    env: Any,
    env_params: Any = None,
    *,
    ppo_config: PPOConfig | None = None,
    runner_config: RunnerConfig | None = None,
    run_dir: RunPath = None,
) -> tuple[PPOTrainState, PPOMetricsHistory]:
    """`train_ppo` on all devices, unless `runner_config.num_devices` says how many.

    The state's `env_state` and `env_obs` start with the axes [devices, environments on each].
    """
    return _train_ppo(env, env_params, ppo_config, runner_config, run_dir, all_devices=True)


def _train_ppo(
    env: Any,
    env_params: Any,
    ppo_config: PPOConfig | None,
    runner_config: RunnerConfig | None,
    run_dir: RunPath,
    *,
    all_devices: bool,
) -> tuple[PPOTrainState, PPOMetricsHistory]:
    history = {name: [np.zeros(0, np.float32)] for name in PPOMetricsHistory._fields}

    def keep(step: int, report: Report, rows: list[Row]) -> None:
        for name, parts in history.items():
            parts.append(report.metrics[name].copy())

    algo = _checked(ppo_config, PPOConfig, "ppo_config")
    plan, outcome = _train(
        env, env_params, algo, runner_config, run_dir, keep, all_devices=all_devices
    )
    (agent_state, envs), count = outcome.state, plan.placement.devices
    if plan.placement.group.size > 1:  # So that one process can use the policy without the others.
        agent_state = agent_state._replace(policy=outcome.policy)

    def by_device(x: jax.Array) -> jax.Array:
        return x.reshape(count, len(x) // count, *x.shape[1:])

    if all_devices and envs is not None:
        envs = plan.placement.running(jax.jit(lambda tree: jax.tree.map(by_device, tree)))(envs)
    state = PPOTrainState(
        agent_state,
        env_state=None if envs is None else envs.state,
        env_obs=None if envs is None else plan.agent.task.layout.nest(unpacked(envs.obs).parts),
        rng=jnp.asarray(stream_key(plan.runner.seed, Stream.TRAIN)),
        _agent=(type(plan.agent), algo, plan.agent.task),
    )
    return state, PPOMetricsHistory(*(jnp.asarray(np.concatenate(x)) for x in history.values()))


def train_dqn(
    env: Any,
    env_params: Any = None,
    *,
    dqn_config: DQNConfig | None = None,
    runner_config: RunnerConfig | None = None,
    run_dir: RunPath = None,
) -> OffPolicyResult:
    """Train DQN on a JAX environment, or a Gymnasium environment, vector or factory."""
    algo = _checked(dqn_config, DQNConfig, "dqn_config")
    return _train_off_policy(env, env_params, algo, runner_config, run_dir)


def train_sac(
    env: Any,
    env_params: Any = None,
    *,
    sac_config: SACConfig | None = None,
    runner_config: RunnerConfig | None = None,
    run_dir: RunPath = None,
    action_dim: int | None = None,
) -> OffPolicyResult:
    """Train SAC. `action_dim` is only checked: the size and bounds come from the action space."""
    algo = _checked(sac_config, SACConfig, "sac_config")
    return _train_off_policy(env, env_params, algo, runner_config, run_dir, action_dim)


def _train_off_policy(
    env: Any,
    params: Any,
    algo: AlgorithmConfig,
    runner: RunnerConfig | None,
    run_dir: RunPath,
    action_dim: int | None = None,
) -> OffPolicyResult:
    returns: list[float] = []
    log: list[Row] = []

    def keep(step: int, report: Report, rows: list[Row]) -> None:
        returns.extend(np.asarray(report.episodes.get("episode_return", ())).tolist())
        log.extend(rows)

    plan, outcome = _train(env, params, algo, runner, run_dir, keep, action_dim)
    policy = Policy(plan.agent, outcome.policy, plan.origin(outcome.steps))
    return OffPolicyResult(outcome.state.agent, returns, log, policy)


def _train(
    env: Any,
    params: Any,
    algo: AlgorithmConfig,
    runner_config: RunnerConfig | None,
    run_dir: RunPath,
    observer: Observer,
    action_dim: int | None = None,
    *,
    all_devices: bool = False,
) -> tuple[Plan, Outcome]:
    runner = _checked(runner_config, RunnerConfig, "runner_config")
    check_source_survives(runner, run_dir)
    checkpoints = None if runner.checkpoint_dir is None else Path(runner.checkpoint_dir)
    with connected(runner) as group, contextlib.ExitStack() as stack:
        if all_devices and runner.num_devices is None:
            runner = dataclasses.replace(runner, num_devices=jax.device_count())
        options: Any = {"saving": checkpoints is not None, "checkpoints": checkpoints}
        plan = stack.enter_context(planned((env, params), algo, runner, group=group, **options))
        check_agreement(plan)
        size = action_size(plan.agent.task.action_space)
        if action_dim not in (None, size):
            raise UsageError(f"action_dim is {action_dim}, but actions have {size} entries.")
        run = None if run_dir is None else RunDir.at(run_dir)
        observers = [observer, log_lines(plan.iterations * plan.batch)]
        return plan, drive(plan, Outputs(plan, run, checkpoints), observers)


def _spans_devices(leaf: Any) -> bool:
    known = isinstance(leaf, jax.Array) and not isinstance(leaf, jax.core.Tracer)
    return known and len(leaf.sharding.device_set) > 1


def _checked(config: Any, kind: type, name: str) -> Any:
    if config is not None and not isinstance(config, kind):
        raise UsageError(f"{name} must be a {kind.__name__}, but is a {type(config).__name__}.")
    return kind() if config is None else config
