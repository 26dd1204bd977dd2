"""Finds what `runner.dataset` means for a run, and puts its steps in replay."""

import hashlib
import logging
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.common.off_policy import OffPolicyAgent
from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.datasets.steps import looks_like_id, read_steps
from vibe_rl.errors import UsageError
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.spaces.layout import unpacked
from vibe_rl.types import AgentState, Clock, RunState, Transition

log = logging.getLogger("vibe_rl")


class Dataset(NamedTuple):
    steps: Transition | None = None  # None also where a checkpoint's replay already has them.
    checksum: str | None = None

    def clipped(self) -> "Dataset":
        """With rewards in [-1, 1], for an environment whose own are clipped in training."""
        if self.steps is None or self.steps.reward is None:
            return self
        return self._replace(steps=self.steps._replace(reward=self.steps.reward.clip(-1, 1)))


def lasting_name(source: str | None) -> str | None:
    """`runner.dataset` as it is recorded, so that it means the same from any directory."""
    is_id = source is None or (not Path(source).exists() and looks_like_id(source))
    return source if is_id else str(Path(source or "").resolve())


def dataset_for(agent: Agent, source: str | None, saved: Mapping[str, Any]) -> Dataset:
    """`saved` is the metadata of the checkpoint that the run continues from, if there is one."""
    name, before = algorithm_of(agent.config).name, saved.get("dataset")
    if source is None and agent.offline:
        raise UsageError(f"{name} learns from logged steps. Name them with runner.dataset.")
    if source is not None and not (agent.offline or isinstance(agent, OffPolicyAgent)):
        raise UsageError(
            f"{name} has no replay for runner.dataset to fill. Train bc on the data set. Then "
            "start from that run with runner.init_from, and leave out runner.dataset."
        )
    if (
        before
        and not agent.offline
        and lasting_name(source) == saved["config"]["runner"]["dataset"]
    ):
        return Dataset(None, before)
    found = Dataset() if source is None else _read(agent, source)
    if saved and found.checksum != before:
        raise UsageError(
            "Cannot resume with other logged steps than the run began with, which were "
            f"{saved['config']['runner'].get('dataset') or 'none'}. Change runner.dataset or its "
            "file back, or start a new run."
        )
    return found


def _read(agent: Agent, source: str) -> Dataset:
    if agent.info_extras:
        raise UsageError(f"runner.dataset holds no info, which {type(agent).__name__} needs.")
    task = agent.task
    steps = read_steps(
        source, task.layout, agent.action_decoder, masked=task.masked, outcomes=not agent.offline
    )
    if isinstance(agent, OffPolicyAgent) and (needed := _room(agent, steps)) > task.buffer_size:
        raise UsageError(
            f"runner.buffer_size is {task.buffer_size:,}, which cannot hold the data set {source}. "
            f"Raise it to {needed} or more."
        )
    checksum = hashlib.sha256()
    for array in jax.tree.leaves(steps):
        checksum.update(np.ascontiguousarray(array).data)
    return Dataset(steps, checksum.hexdigest())


def _room(agent: OffPolicyAgent, steps: Transition) -> int:
    """The size of the smallest buffer that loses none of `steps`."""
    rows, truncated = _lanes(steps, agent.rollout_steps, agent.task.num_envs)
    last_frames = (truncated & ~steps.terminated[rows])[:-1].sum(axis=0).max()
    return rows.size + agent.stores_frames * int(last_frames) * agent.task.num_envs


def with_replay_filled(
    agent: OffPolicyAgent, state: AgentState, steps: Transition, placement: Placement
) -> AgentState:
    """`state` as if its environments had played `steps`. This consumes it."""

    def fill(state: AgentState, rollouts: Transition) -> AgentState:
        def store(state: AgentState, rollout: Transition) -> tuple[AgentState, None]:
            return agent.store(state, rollout, Clock(np.float32(0), np.float32(0)))[0], None  # type: ignore[arg-type]

        filled = jax.lax.scan(store, state, rollouts)[0]
        filled = filled._replace(learner=filled.learner._replace(credit=state.learner.credit))
        return placement.held(RunState(filled, None)).agent

    log.info("Replay starts with %s logged steps.", f"{len(steps.action):,}")
    rollouts = as_rollouts(steps, agent.rollout_steps, agent.task.num_envs)
    return placement.running(jax.jit(fill, donate_argnums=0))(state, rollouts)


def as_rollouts(steps: Transition, length: int, num_envs: int) -> Transition:
    """[rollouts, length, num_envs], in which each environment plays one stretch of the rows.

    The first rows come again to complete the last rollout. Where a row does not lead to the one
    after it, it becomes truncated, so that no return of several steps crosses the gap.
    """
    rows, truncated = _lanes(steps, length, num_envs)
    played = jax.tree.map(lambda x: x[rows], steps)._replace(truncated=truncated)
    return jax.tree.map(lambda x: x.reshape(-1, length, *x.shape[1:]), played)


def _lanes(steps: Transition, length: int, num_envs: int) -> tuple[np.ndarray, np.ndarray]:
    """The row [T, num_envs] that each environment plays at each time, and if it is truncated."""
    count = len(steps.action)
    follows = np.ones(count, bool)
    for obs, after in zip(unpacked(steps.obs).parts, unpacked(steps.next_obs).parts, strict=True):
        follows[:-1] &= (obs[1:] == after[:-1]).all(axis=tuple(range(1, obs.ndim)))
    follows[-1] = False
    rows = np.arange(count + -count % (length * num_envs)).reshape(num_envs, -1).T % count
    cut = ~follows[rows]
    cut[-1] = True
    return rows, np.asarray(steps.truncated[rows] | (cut & ~steps.terminated[rows]))
