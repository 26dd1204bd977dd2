"""Everything about a run that can be decided, and refused, before compiling or creating files."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from typing import Any

from vibe_rl.algorithms.base import Agent, AlgorithmConfig, Task
from vibe_rl.algorithms.neural import NeuralAgent
from vibe_rl.algorithms.off_policy import OffPolicyAgent
from vibe_rl.algorithms.registry import algorithm_of, check_pairing
from vibe_rl.checkpoint import list_steps
from vibe_rl.env.frame_stack import stack_frames
from vibe_rl.errors import RunExistsError, UsageError
from vibe_rl.extras import require
from vibe_rl.nn.encoders import Blueprint
from vibe_rl.policy.policy import Origin
from vibe_rl.runner.collector import Collector
from vibe_rl.runner.compiled import CompiledCollector
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.evaluator import Evaluator
from vibe_rl.runner.host import HostCollector
from vibe_rl.runner.host_env import HostEnv, open_env
from vibe_rl.runner.jax_env import JaxEnv
from vibe_rl.runner.memory import check_memory
from vibe_rl.runner.space_checks import check_same_spaces, explain_reading
from vibe_rl.runner.video import Camera

log = logging.getLogger("vibe_rl")


@dataclasses.dataclass(frozen=True)
class Plan:
    agent: Agent
    runner: RunnerConfig
    collector: Collector
    evaluator: Evaluator
    camera: Camera | None
    eval_every: int  # 0 where evaluating would disturb the training environments.
    env_id: str  # Empty for an environment that was given as an object.
    env_kwargs: dict[str, Any]

    @property
    def batch(self) -> int:
        """The environment steps in one iteration."""
        return self.agent.rollout_steps * self.agent.task.num_envs

    @property
    def iterations(self) -> int:
        return self.runner.total_timesteps // self.batch

    def record(self) -> dict[str, Any]:
        """The settings, in the form of config.json."""
        # These two describe one command, not the run. A stored `overwrite` would be a trap.
        runner = dataclasses.replace(self.runner, resume=False, overwrite=False)
        return {
            "algorithm": algorithm_of(self.agent.config).name,
            "encoder": getattr(self.agent.task.encoder, "name", None),
            "env_id": self.env_id,
            "env_kwargs": self.env_kwargs,
            "algo": dataclasses.asdict(self.agent.config),
            "runner": dataclasses.asdict(runner),
        }

    def origin(self, step: int) -> Origin:
        runner = self.runner
        evaluation = runner.seed, runner.eval_episodes, runner.eval_max_steps
        return Origin(self.env_id, self.env_kwargs, step, *evaluation, runner.frame_stack)


@contextlib.contextmanager
def planned(
    env: Any,
    algo: AlgorithmConfig,
    runner: RunnerConfig,
    *,
    saving: bool = False,
    eval_env: Any = None,
    encoder: Any = None,
    env_id: str = "",
    env_kwargs: dict[str, Any] | None = None,
) -> Iterator[Plan]:
    """Check the settings against the environment, and keep the environments open meanwhile.

    An environment may come with its params, as a pair.
    """
    steps = list_steps(runner.checkpoint_dir) if runner.checkpoint_dir else []
    if steps and not (runner.resume or runner.overwrite):
        raise RunExistsError(
            f"{runner.checkpoint_dir} already holds checkpoints. Continue from them with "
            "runner.resume, replace them with runner.overwrite, or choose another directory."
        )
    for wanted, extra in ((runner.tensorboard, "tensorboard"), (runner.wandb, "wandb")):
        if wanted:
            require(extra, f"runner.{extra}")
    with contextlib.ExitStack() as stack:

        def opened(env: Any) -> JaxEnv | HostEnv:
            env, params = env if isinstance(env, tuple) else (env, None)
            source = open_env(stack_frames(env, params, runner.frame_stack), params, algo.obs_keys)
            if isinstance(source, HostEnv):
                stack.callback(source.close)
            return source

        source = opened(env)
        judge = source if eval_env is None else opened(eval_env)
        check_same_spaces(source, judge, "eval_env", "the training environment")
        agent = _agent(source, algo, runner, encoder)
        iterations = _iterations(agent, runner)
        check_memory(agent, saving=saving)
        explain_reading(agent)  # After the refusals, which should stand alone.
        if isinstance(agent, OffPolicyAgent) and runner.total_timesteps < runner.warmup_steps:
            log.warning(
                "Nothing will be learned: runner.total_timesteps is %d, and training only starts "
                "after runner.warmup_steps, which is %d.",
                runner.total_timesteps,
                runner.warmup_steps,
            )
        camera = Camera(judge, agent, runner.seed) if runner.video else None

        collector: Collector
        if isinstance(source, JaxEnv):
            collector = CompiledCollector(source, agent, seed=runner.seed, iterations=iterations)
        else:
            pool = source.pool(agent.task.num_envs, subprocesses=runner.subprocess_envs)
            collector = HostCollector(pool, agent, seed=runner.seed, iterations=iterations)
        evaluator = Evaluator(
            judge,
            agent,
            episodes=runner.eval_episodes,
            max_steps=runner.eval_max_steps,
            seed=runner.seed,
            subprocesses=runner.subprocess_envs,
        )
        shared = isinstance(source, HostEnv) and source.factory is None and eval_env in (None, env)
        if shared and runner.eval_every:
            log.info("Evaluating only at the end. For more, pass a factory or a separate eval_env.")
        eval_every = 0 if shared else runner.eval_every
        yield Plan(
            agent, runner, collector, evaluator, camera, eval_every, env_id, env_kwargs or {}
        )


def _agent(
    source: JaxEnv | HostEnv, algo: AlgorithmConfig, runner: RunnerConfig, encoder: Any
) -> Agent:
    algorithm = algorithm_of(algo)
    check_pairing(algorithm, source.action_space)
    if encoder is not None and not issubclass(algorithm.agent, NeuralAgent):
        raise UsageError(f"{algorithm.name} takes no encoder. Use ppo, a2c, dqn, qrdqn or sac.")
    asked = {"algo.num_envs": getattr(algo, "num_envs", 1), "runner.num_envs": runner.num_envs}
    count = max(asked.values())
    if min(asked.values()) not in (1, count):
        both = " and ".join(f"{name} is {value}" for name, value in asked.items())
        raise UsageError(f"{both}. Give them the same total, or set one to 1.")
    if isinstance(source, HostEnv) and source.fixed_count is not None:
        if runner.subprocess_envs:
            raise UsageError("runner.subprocess_envs needs an id, or a factory of single envs.")
        if count not in (1, source.fixed_count):
            log.info("Using the %d environment(s) given, not %d.", source.fixed_count, count)
        count = source.fixed_count
    task = Task(
        source.observation_space,
        source.action_space,
        count,
        runner.buffer_size,
        runner.warmup_steps,
        source.masked,
        algo.obs_keys,
        None if encoder is None else Blueprint(encoder, source.layout),
    )
    agent = algorithm.agent(algo, task)
    agent.check()
    return agent


def _iterations(agent: Agent, runner: RunnerConfig) -> int:
    if runner.total_timesteps < agent.min_budget:
        raise UsageError(
            f"runner.total_timesteps is {runner.total_timesteps}, which is less than one batch. "
            f"Raise it to {agent.min_budget} or more."
        )
    return runner.total_timesteps // (agent.rollout_steps * agent.task.num_envs)
