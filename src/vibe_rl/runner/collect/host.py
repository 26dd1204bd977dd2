"""The collector for Gymnasium environments: a Python loop around `act` and `update`."""

import functools
from typing import Any

import jax
import numpy as np

from vibe_rl.accel.batching import unaligned_writes
from vibe_rl.algorithms.base import Agent
from vibe_rl.env.host.play import Ending, OpenEpisodes, Player, Step, play, stacked
from vibe_rl.env.host.pools import Pool
from vibe_rl.env.host.worker_pool import WorkerPool
from vibe_rl.runner.collect.collector import (
    clock_at,
    counter,
    faults,
    first_fault,
    increment,
    info_key,
    iteration_keys,
    learned,
)
from vibe_rl.runner.collect.host_actor import HostActor, Leaves
from vibe_rl.runner.collect.scale_watch import ScaleWatch
from vibe_rl.runner.compile.identity import agent_identity
from vibe_rl.runner.compile.programs import shared
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.runner.report import Fault, Report, column
from vibe_rl.runner.signals import interruptible
from vibe_rl.seeding import Stream, stream_key, stream_seeds
from vibe_rl.sharding import unsplit
from vibe_rl.types import AgentState, RunState, Transition


class _Compiled:
    """State crosses into compiled code as flat lists, which are quicker to pass than a pytree."""

    def __init__(self, agent: Agent, placement: Placement, own: slice, options: Any) -> None:
        self._placement = placement
        self._batch = agent.rollout_steps * agent.task.num_envs
        self._agent_tree = jax.tree.structure(agent)
        init = jax.jit(lambda agent, key: self._held(agent.init(key)))
        with placement.tracing():
            shapes = init.eval_shape(agent, jax.ShapeDtypeStruct((2,), np.uint32))
        self.init = placement.running(init)
        self._policy_tree, self._learner_tree = map(jax.tree.structure, shapes)
        self.actor = HostActor(agent, shapes.policy, own)
        update = jax.jit(self._update_flat, donate_argnums=(0, 1), compiler_options=options)
        self.update = placement.running(update)
        cut = jax.jit(lambda agent, state: self._held(agent.cut_episodes(state)), donate_argnums=1)
        self.cut_episodes = placement.running(cut)

    def _held(self, state: AgentState) -> AgentState:
        return self._placement.held(RunState(state, None)).agent

    def unflatten(self, policy: Leaves, learner: Leaves) -> AgentState:
        return AgentState(
            jax.tree.unflatten(self._policy_tree, policy),
            jax.tree.unflatten(self._learner_tree, learner),
        )

    def _update_flat(
        self,
        policy: Leaves,
        learner: Leaves,
        rollout: Transition,
        now: jax.Array,
        floats: jax.Array,
        key: jax.Array,
        iterations: jax.Array,
    ) -> tuple[Leaves, Leaves, jax.Array, jax.Array, dict[tuple[str, ...], jax.Array]]:
        """Also returns the next iteration's count and key, which saves two calls."""
        agent = jax.tree.unflatten(self._agent_tree, list(floats))
        state, clock = self.unflatten(policy, learner), clock_at(now, self._batch, iterations)
        with unaligned_writes(True):  # A caller that owns the state may have added to its replay.
            state, metrics = learned(agent, state, rollout, iteration_keys(key, now)[1], clock)
        names = tuple(sorted(metrics))
        row = {names: jax.numpy.array([metrics[name] for name in names], np.float32)}
        now = increment(now, jax.numpy.int32(1))
        policy, learner = map(jax.tree.leaves, self._held(state))
        now, key, row = unsplit((now, iteration_keys(key, now)[0], row))
        return policy, learner, now, key, row


@jax.jit
def _first_key(key: jax.Array, now: jax.Array) -> jax.Array:
    return iteration_keys(key, now)[0]


class HostCollector:
    """Each process steps its own environments and acts on one device. All devices update."""

    max_iterations = 2**13
    episodes: OpenEpisodes

    def __init__(
        self,
        pool: Pool,
        agent: Agent,
        *,
        seed: int,
        iterations: int,
        placement: Placement | None = None,
        compiler_options: dict[str, str] | None = None,
    ) -> None:
        self._placement = placement = placement or Placement()
        first = placement.group.rank * pool.num_envs
        self._own = own = slice(first, first + pool.num_envs)
        self._pool, self._agent, self._seed = pool, agent, seed
        self._decode = agent.action_decoder
        self._for_device = agent.task.layout.for_device
        self._watch = ScaleWatch(agent)
        self._steps = agent.rollout_steps
        self._batch = self._steps * agent.task.num_envs
        self._key = stream_key(seed, Stream.TRAIN)
        self._settings = placement.put((self._key, np.float32(iterations)))
        self._next: tuple[int, Any, Any] = -1, None, None  # An iteration, its counter and its key.
        self.tune(agent)
        self._compiled = shared(
            ("host", agent_identity(agent), placement.identity),
            lambda: _Compiled(agent, placement, own, compiler_options),
        )
        self._player: Player | None = None
        if (in_numpy := self._compiled.actor.in_numpy) is not None:
            self._player = Player(in_numpy.bind, self._decode, self._steps, pool.num_envs)
        self.restart(0)

    def prepare(self) -> None:
        pass  # Its programs take their shapes from the first rollout.

    def initial_state(self) -> RunState:
        key = self._placement.put(stream_key(self._seed, Stream.AGENT))
        return RunState(self._compiled.init(self._agent, key), None)

    def resume(self, state: RunState, iteration: int) -> RunState:
        self.restart(iteration)
        if self._placement.mesh is None:
            return RunState(self._placement.put(self._agent.cut_episodes(state.agent)), None)
        self._placement.group.barrier()  # A process whose reset failed says so here.
        return RunState(self._compiled.cut_episodes(self._agent, state.agent), None)

    def tune(self, agent: Agent) -> None:
        self._floats = self._placement.put(np.array(jax.tree.leaves(agent), np.float32))

    def advance(self, state: RunState, iteration: int, count: int) -> tuple[RunState, Report]:
        policy, learner = map(jax.tree.leaves, state.agent)
        now = self._placement.put(counter(iteration))
        key = _first_key(self._key, now)
        rows, endings, fault, failure = [], [], None, None
        local, alone = self._placement.local, self._placement.group.size == 1
        for index in range(count):
            try:
                with interruptible():
                    rollout, ended = self.collect(local(policy), key)
            except BaseException as error:  # The driver raises it, once it has what came before.
                failure = error
                break
            fault = first_fault(faults(rollout, np))
            if not alone:
                rollout, ended, fault = self._joined(rollout, ended, fault)
            endings += [(index * self._batch + step, values) for step, values in ended]
            if fault:
                fault = index * self._batch + fault[0], fault[1]
                break
            policy, learner, now, key, row = self._compiled.update(
                policy, learner, rollout, now, self._floats, *self._settings
            )
            rows.append(row)
            if self._placement.mesh is not None:  # As in the first turn, or both would recompile.
                now, key = np.asarray(now), np.asarray(key)  # type: ignore[assignment]

        table = np.array([np.asarray(*row.values()) for row in rows], np.float32)
        metrics = dict(zip(*rows[0], table.T, strict=True)) if rows else {}
        names = dict.fromkeys(name for _, values in endings for name in values)
        episodes = {
            name: column([values.get(name, np.nan) for _, values in endings]) for name in names
        }
        steps = np.array([step for step, _ in endings], np.int64)
        state = RunState(self._compiled.unflatten(policy, learner), None)
        named = {name: episodes.pop(name) for name in names if not name.startswith("info:")}
        named |= {info_key(name[5:], metrics): values for name, values in episodes.items()}
        return state, self.reviewed(Report(metrics, steps, named, fault, failure))

    def reviewed(self, report: Report) -> Report:
        """With what could explain a fault. Values that float32 serves badly get their warning."""
        return self._watch.reviewed(report, self.episodes.obs, self.episodes.returns)

    def rollout_key(self, iteration: int) -> jax.Array:
        """With `collect` and `update`, for a caller that has work to do between the two."""
        if self._next[0] != iteration:
            now = self._placement.put(counter(iteration))
            self._next = iteration, now, _first_key(self._key, now)
        return self._next[2]

    def update(
        self, state: AgentState, rollout: Transition, iteration: int
    ) -> tuple[AgentState, dict[str, float]]:
        """Learn from a rollout, on one device. This consumes `state`."""
        self.rollout_key(iteration)
        policy, learner, now, key, row = self._compiled.update(
            *map(jax.tree.leaves, state), rollout, self._next[1], self._floats, *self._settings
        )
        self._next = iteration + 1, now, key
        metrics = dict(zip(*row, np.asarray(*row.values()).tolist(), strict=True))
        return self._compiled.unflatten(policy, learner), metrics

    def collect(
        self, policy: Leaves, key: jax.Array, rows: list[Step] | None = None, around: Any = None
    ) -> tuple[Transition, list[Ending]]:
        """One rollout [T, N], and the episodes that ended in it.

        Its steps gather in `rows`, where a caller finds them if an exception cuts it short.
        `around(act, memory, obs)` takes the place of each call of `act`.
        """
        pool, actor = self._pool, self._compiled.actor
        if self._player is not None and isinstance(pool, WorkerPool):
            played = pool.play(
                self._player, self.episodes, *actor.on_host(policy, self._floats, key)
            )
        else:
            act = actor.for_rollout(policy, self._floats, key)
            act = act if around is None else functools.partial(around, act)
            rows = [] if rows is None else rows
            played = play(pool, self.episodes, act, self._decode, self._steps, rows)
        self.episodes = played.episodes
        endings = [(row * pool.num_envs, values) for row, values in played.endings]
        return self._watched(played.rollout), endings

    def _joined(
        self, rollout: Transition, ended: list[Ending], fault: tuple[int, Fault] | None
    ) -> tuple[Transition, list[Ending], tuple[int, Fault] | None]:
        """The rollout of all processes side by side, with steps counted over all of them."""
        group = self._placement.group
        plain = [
            (step, {k: np.asarray(v).item() for k, v in values.items()}) for step, values in ended
        ]
        found = group.all_gather((plain, fault))
        ended = [(step * group.size, values) for some, _ in found for step, values in some]
        ended.sort(key=lambda ending: ending[0])
        if bad := [fault for _, fault in found if fault]:
            return rollout, ended, (min(bad)[0] * group.size, Fault(min(bad)[1]))
        parts = group.all_gather_arrays(rollout)
        return jax.tree.map(lambda *x: np.concatenate(x, axis=1), *parts), ended, None

    def stacked(self, rows: list[Step]) -> Transition:
        return self._watched(stacked(rows))

    def _watched(self, rollout: Transition) -> Transition:
        self._watch.see(rollout.next_obs, len(rollout.reward))
        return rollout._replace(next_obs=self._for_device(rollout.next_obs))

    def restart(self, iteration: int) -> None:
        """Reset the pool, and act on what it shows."""
        count = self._pool.num_envs
        total = self._agent.task.num_envs
        seeds = stream_seeds(self._seed, Stream.RESET, total, iteration=iteration)
        obs, memory = self._pool.reset(seeds[self._own]), self._agent.exploring_memory(count)
        memory = None if memory is None else np.asarray(memory)
        self.episodes = OpenEpisodes(obs, memory, np.zeros(count), np.zeros(count, int))
