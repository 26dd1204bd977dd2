"""Everything about a run that can be decided, and refused, before compiling or creating files."""

import contextlib
import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from vibe_rl.accel.switch import plain_jax
from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.algorithms.replay.base import replay_in
from vibe_rl.checkpoint import list_steps
from vibe_rl.env.file_options import held_texts
from vibe_rl.env.frame_stack import stack_frames
from vibe_rl.env.recipe import Recipe
from vibe_rl.errors import ProcessError, RunExistsError, UsageError
from vibe_rl.extras import require
from vibe_rl.nn.training_mode import split_buffers
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import Policy
from vibe_rl.runner.collect.collector import Collector
from vibe_rl.runner.collect.compiled import CompiledCollector
from vibe_rl.runner.collect.host import HostCollector
from vibe_rl.runner.collect.host_env import HostEnv, open_env
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.collect.offline import OfflineCollector
from vibe_rl.runner.compile.identity import optimizer_identity
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.counts import (
    explain_devices,
    latest_metadata,
    placement_for,
    resolved,
)
from vibe_rl.runner.dataset import Dataset, dataset_for, lasting_name
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.runner.distributed.process_group import ProcessGroup
from vibe_rl.runner.env_processes import env_processes
from vibe_rl.runner.environment_record import describe
from vibe_rl.runner.evaluator import Evaluator
from vibe_rl.runner.fast_path import tuned
from vibe_rl.runner.memory import check_memory
from vibe_rl.runner.new_agent import agent_for, iterations_of
from vibe_rl.runner.space_checks import check_same_spaces, explain_reading
from vibe_rl.runner.unused_settings import explain_replaced_settings, explain_unused_settings
from vibe_rl.runner.video import VideoRecorder
from vibe_rl.runner.warm_start import POLICY_OBJECT, Arrays, initial_arrays

log = logging.getLogger("vibe_rl")


@dataclasses.dataclass(frozen=True)
class Plan:
    agent: Agent
    runner: RunnerConfig
    collector: Collector
    evaluator: Evaluator
    recorder: VideoRecorder | None
    eval_every: int  # 0 where evaluating would disturb the training environments.
    recipe: Recipe  # Its id is empty for an environment that was given as an object.
    eval_recipe: Recipe | None  # If the config gives evaluation an environment of its own.
    env_settings: dict[str, Any]  # The config's wrappers and evaluation, where it sets them.
    placement: Placement
    asked_num_envs: int  # `runner.num_envs` before a resume on other devices adjusted it.
    initial: Arrays  # What a warm start puts in the first state. Otherwise it is empty.
    custom_optimizer: str | None  # Tells one that the caller passed from another.
    env: JaxEnv | HostEnv  # The one that it trains on.
    environment: dict[str, Any]  # What the run remembers of it.
    dataset: Dataset

    @property
    def batch(self) -> int:
        """The environment steps in one iteration."""
        return self.agent.rollout_steps * self.agent.task.num_envs

    @property
    def iterations(self) -> int:
        return self.runner.total_timesteps // self.batch

    def record(self) -> dict[str, Any]:
        """The settings, in the form of config.json."""
        # These describe one command, not the run. A stored `overwrite` would be a trap.
        alone: dict[str, Any] = dict.fromkeys(("coordinator", "num_processes", "process_id"))
        if self.runner.init_from not in (None, POLICY_OBJECT):  # The same from any directory.
            alone["init_from"] = str(Path(self.runner.init_from or "").resolve())
        alone["dataset"] = lasting_name(self.runner.dataset)
        runner = dataclasses.replace(self.runner, resume=False, overwrite=False, **alone)
        return {
            "algorithm": algorithm_of(self.agent.config).name,
            "encoder": getattr(self.agent.task.encoder, "name", None),
            **({"custom_optimizer": self.custom_optimizer} if self.custom_optimizer else {}),
            "env_id": self.recipe.id,
            "env_kwargs": self.recipe.kwargs,
            **self.env_settings,
            "algo": dataclasses.asdict(self.agent.config),
            "runner": dataclasses.asdict(runner),
            "environment": self.environment,
            "env_files": held_texts(self.options),
        }

    @property
    def options(self) -> list[Any]:
        """The values of both environments' options."""
        return [*self.recipe.kwargs.values(), *(self.eval_recipe or self.recipe).kwargs.values()]

    def origin(self, step: int) -> Origin:
        runner = self.runner
        evaluation = runner.seed, runner.eval_episodes, runner.eval_max_steps, runner.frame_stack
        env_id, kwargs, wrappers = self.recipe.id, self.recipe.kwargs, self.recipe.wrappers
        return Origin(
            env_id, kwargs, step, *evaluation, self.environment, wrappers, self.eval_recipe
        )


@contextlib.contextmanager
def planned(
    env: Any,
    algo: AlgorithmConfig,
    runner: RunnerConfig,
    *,
    saving: bool = False,
    eval_env: Any = None,
    encoder: Any = None,
    optimizer: Any = None,
    init_policy: Policy | None = None,
    recipe: Recipe | None = None,
    eval_recipe: Recipe | None = None,
    env_settings: dict[str, Any] | None = None,
    group: ProcessGroup | None = None,
    checkpoints: Path | None = None,
) -> Iterator[Plan]:
    """Check the settings against the environment, and keep the environments open meanwhile.

    An environment may come with its params, as a pair. `checkpoints` is where a resume will look.
    `init_policy` stands in for the path in `runner.init_from`.
    """
    group, asked = group or ProcessGroup(), runner.num_envs
    placement, recipe = placement_for(runner, group), recipe or Recipe("")
    runner = resolved(runner, algo, placement, checkpoints)
    steps = list_steps(runner.checkpoint_dir) if runner.checkpoint_dir and group.is_primary else []
    if steps and not (runner.resume or runner.overwrite):
        raise RunExistsError(
            f"{runner.checkpoint_dir} already holds checkpoints. Continue from them with "
            "runner.resume, replace them with runner.overwrite, or choose another directory."
        )
    for wanted, extra in ((runner.tensorboard, "tensorboard"), (runner.wandb, "wandb")):
        if wanted:
            require(extra, f"runner.{extra}")
    with contextlib.ExitStack() as stack:
        if runner.plain_jax:
            stack.enter_context(plain_jax())

        def opened(env: Any) -> JaxEnv | HostEnv:
            env, params = env if isinstance(env, tuple) else (env, None)
            source = open_env(stack_frames(env, params, runner.frame_stack), params, algo.obs_keys)
            if isinstance(source, HostEnv):
                stack.callback(source.close)
            return source

        source = opened(env)
        eval_source = source if eval_env is None else opened(eval_env)
        check_same_spaces(
            source,
            eval_source,
            eval_recipe.id if eval_recipe else "eval_env",
            "the training environment",
        )
        several = max(getattr(algo, "num_envs", 1), runner.num_envs) > 1
        alone = placement.devices == 1 and not runner.subprocess_envs
        if isinstance(source, HostEnv) and several and alone:
            source.try_second_instance()
        agent = agent_for(source, algo, runner, encoder, optimizer, placement)
        iterations = iterations_of(agent, runner)
        shapes = check_memory(agent, placement, saving=saving)
        replay, initial = replay_in(shapes), Arrays()
        fingerprint = optimizer and optimizer_identity(
            agent.task.optimizer, split_buffers(shapes.policy.network)[0]
        )
        # A run that has a checkpoint no longer needs its source, which may be long gone.
        place = checkpoints if runner.resume else None
        saved = group.on_primary(lambda: latest_metadata(place) if place else {})
        warmup_budget = saved.get("warmup_budget", 0)
        if runner.init_from and not group.on_primary(lambda: bool(place and list_steps(place))):
            initial, cloned = initial_arrays(agent, shapes, init_policy or runner.init_from)
            warmup_budget = runner.total_timesteps if cloned else 0
        if warmup_budget:
            task = dataclasses.replace(agent.task, warmup_budget=warmup_budget)
            agent = type(agent)(agent.config, task)
        dataset = dataset_for(agent, runner.dataset, saved)
        if isinstance(source, HostEnv) and source.reader.clips_rewards:
            dataset = dataset.clipped()
        placement, options = tuned(agent, placement, shapes)
        explain_reading(agent)  # After the refusals, which should stand alone.
        explain_replaced_settings(agent)
        explain_unused_settings(agent, runner, (source, eval_source), saving=saving)
        explain_devices(agent, runner, placement, replay)
        if replay is not None and runner.total_timesteps < runner.warmup_steps:
            log.warning(
                "Nothing will be learned: runner.total_timesteps is %d, and training only starts "
                "after runner.warmup_steps, which is %d.",
                runner.total_timesteps,
                runner.warmup_steps,
            )
        recorder = (
            VideoRecorder(eval_source, agent, runner.seed)
            if runner.video and group.is_primary
            else None
        )

        collector: Collector
        common: Any = {"seed": runner.seed, "iterations": iterations, "placement": placement}
        common["compiler_options"] = options
        if agent.offline:
            assert dataset.steps is not None
            collector = OfflineCollector(dataset.steps, agent, **common)
        elif isinstance(source, JaxEnv):
            collector = CompiledCollector(source, agent, **common)
        else:
            own = agent.task.num_envs // group.size
            where: Any = {"subprocesses": runner.subprocess_envs}
            where["processes"] = env_processes(source, agent, runner, group)
            with _several_instances(own):
                pool = source.pool(own, extras=agent.info_extras, **where)
            collector = HostCollector(pool, agent, **common)
        evaluator = Evaluator(
            eval_source,
            agent,
            episodes=runner.eval_episodes,
            max_steps=runner.eval_max_steps,
            seed=runner.seed,
            subprocesses=runner.subprocess_envs and group.is_primary,
        )
        shared = isinstance(source, HostEnv) and source.shares_pool and eval_env in (None, env)
        shared &= not agent.offline
        if shared and runner.eval_every:
            more = "a separate eval_env" if source.factory else "a factory or a separate eval_env"  # type: ignore[union-attr]
            log.info("Evaluating only at the end. For runner.eval_every, pass %s.", more)
        eval_every = 0 if shared else runner.eval_every
        parts = agent, runner, collector, evaluator, recorder, eval_every
        known = source, describe(source, recipe.kwargs), dataset
        named = recipe, eval_recipe, env_settings or {}
        yield Plan(*parts, *named, placement, asked, initial, fingerprint, *known)


@contextlib.contextmanager
def _several_instances(count: int) -> Iterator[None]:
    try:
        yield
    except Exception as error:
        if count > 1 and not isinstance(error, UsageError | ProcessError):
            error.add_note(
                f"The first instance of the environment was made, and the run needs {count}. If "
                "it allows fewer, lower runner.num_envs or algo.num_envs."
            )
        raise


def check_agreement(plan: Plan, **more: Any) -> None:
    """Refuse processes that were started with different settings, as they would wait for ever."""
    group, record = plan.placement.group, plan.record()
    if group.size == 1:
        return
    del record["environment"]  # It has checksums of files that may be one machine's own.
    record["runner"] |= {"checkpoint_dir": plan.runner.checkpoint_dir is not None}
    record["runner"] |= {"init_from": plan.runner.init_from is not None}
    record["runner"] |= {"dataset": plan.dataset.checksum}
    record["runner"] |= {"resume": plan.runner.resume, "eval_every": plan.eval_every}
    for section in ("algo", "runner"):
        record |= {f"{section}.{name}": value for name, value in record.pop(section).items()}
    more["the number of environments"] = plan.agent.task.num_envs
    first, *others = group.all_gather(
        {name: repr(value) for name, value in (record | more).items()}
    )
    for rank, other in enumerate(others, start=1):
        for name, value in first.items():
            if other.get(name) != value:
                raise UsageError(
                    f"The processes disagree: {name} is {value:.80} in process 0 and "
                    f"{other.get(name)!s:.80} in process {rank}. Give them the same settings."
                )
