"""The collector for JAX environments: many iterations in one compiled loop."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.accel.kernels.threefry import fused_random_bits
from vibe_rl.accel.loops import episode_sums, rollout_unroll, where_rows
from vibe_rl.algorithms.base import Agent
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
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.collect.scale_watch import ScaleWatch
from vibe_rl.runner.compile.identity import agent_identity
from vibe_rl.runner.compile.programs import Program
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.runner.report import Report
from vibe_rl.seeding import Stream, stream_key
from vibe_rl.sharding import unsplit
from vibe_rl.spaces.precision import ENOUGH_STEPS
from vibe_rl.types import Metrics, PyTree, RunState, Transition

# The environment steps that a chunk's report holds: about a second's worth, in a few megabytes.
_REPORT_STEPS = {"cpu": 2**18}
_REPORT_STEPS_ELSEWHERE = 2**22
_MAX_ITERATIONS = 2**13


class EnvBatch(NamedTuple):
    obs: PyTree
    state: PyTree
    episode_return: jax.Array  # Of the unfinished episodes.
    episode_length: jax.Array
    memory: jax.Array | None  # The agent's, if it has any.


class Endings(NamedTuple):
    """The episodes that ended in a rollout, [T, N]. Elsewhere `episode_length` is 0."""

    episode_return: jax.Array
    episode_length: jax.Array
    info: dict[str, jax.Array]


class CompiledCollector:
    def __init__(
        self,
        env: JaxEnv,
        agent: Agent,
        *,
        seed: int,
        iterations: int,
        placement: Placement | None = None,
        compiler_options: dict[str, str] | None = None,
    ) -> None:
        self._placement = placement = placement or Placement()
        self._env = env = env.with_extras(agent.info_extras)
        self._decode = agent.action_decoder
        self._watch = watch = ScaleWatch(agent)
        # Here floats are float32 from the start, so only whole numbers can lose digits.
        if any(spread.part.space.dtype.kind != "f" for spread in watch.spreads.values()):
            watch.see(env.sample(ENOUGH_STEPS), ENOUGH_STEPS)
        self._num_envs = agent.task.num_envs
        self._batch = agent.rollout_steps * self._num_envs
        room = _REPORT_STEPS.get(jax.default_backend(), _REPORT_STEPS_ELSEWHERE)
        self.max_iterations = min(max(room // self._batch, 1), _MAX_ITERATIONS)
        # Arguments, not constants: another seed, budget or learning rate is the same program.
        self._settings = placement.put(
            (agent, stream_key(seed, Stream.TRAIN), np.float32(iterations))
        )
        keys = [stream_key(seed, stream) for stream in (Stream.AGENT, Stream.RESET)]
        self._creating: tuple[Any, ...] = agent, *placement.put(keys)
        key = env.identity, agent_identity(agent), placement.identity
        self._create = Program(self._first_state, *key)
        self._chunk = Program(
            self._run_chunk, *key, donate_argnums=0, compiler_options=compiler_options
        )

    def prepare(self) -> None:
        if self._placement.mesh is not None:
            return
        with fused_random_bits():
            self._create.prepare(*self._creating)
        # The first state will be where its keys are.
        place = self._creating[1].sharding if self._placement.device else None
        state = jax.tree.map(
            lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype, sharding=place, weak_type=x.weak_type),
            self._create.eval_shape(*self._creating),
        )
        with fused_random_bits():
            self._chunk.prepare(state, *self._settings, counter(0), np.int32(1))

    def initial_state(self) -> RunState:
        return self._placement.running(fused_random_bits()(self._create))(*self._creating)

    def resume(self, state: RunState, iteration: int) -> RunState:
        return state

    def tune(self, agent: Agent) -> None:
        self._settings = (self._placement.put(agent), *self._settings[1:])

    def advance(self, state: RunState, iteration: int, count: int) -> tuple[RunState, Report]:
        chunk = self._placement.running(fused_random_bits()(self._chunk))
        state, records = chunk(state, *self._settings, counter(iteration), np.int32(count))
        metrics, endings, codes = jax.tree.map(lambda x: x[:count], jax.device_get(records))
        ended = np.flatnonzero(endings.episode_length != 0)
        columns = {
            "episode_return": endings.episode_return,
            "episode_length": endings.episode_length,
            **{info_key(name, metrics): values for name, values in endings.info.items()},
        }
        episodes = {name: values.ravel()[ended] for name, values in columns.items()}
        steps = (ended // self._num_envs + 1) * self._num_envs
        fault = first_fault(codes.reshape(-1, self._num_envs))
        report = Report(metrics, steps, episodes, fault)
        return state, self._watch.reviewed(report, state.envs.obs, state.envs.episode_return)

    def collect(
        self, agent: Agent, policy: PyTree, envs: EnvBatch, key: jax.Array, progress: jax.Array
    ) -> tuple[EnvBatch, Transition, Endings]:
        """One rollout [T, N]. Each environment gets the same numbers on any number of devices."""
        keys = jax.random.split(key, 2 * agent.rollout_steps + 1)
        noise = agent.noise(keys[0], (agent.rollout_steps, self._num_envs))
        play = self._placement.each_device(self._play, (None, None, 0, 1, None, None), (0, 1, 1))
        return play(
            agent, policy, envs, noise, keys[1:].reshape(agent.rollout_steps, 2, -1), progress
        )

    def _play(
        self,
        agent: Agent,
        policy: PyTree,
        envs: EnvBatch,
        noise: jax.Array,
        keys: jax.Array,
        progress: jax.Array,
    ) -> tuple[EnvBatch, Transition, Endings]:
        env = self._env.at(progress)

        def step(carry: PyTree, draws: PyTree) -> tuple[PyTree, PyTree]:
            (obs, state, memory), (noise, keys) = carry, draws
            action, kept = agent.act(policy, memory, obs, noise)
            new = jax.vmap(env.step)(self._keys(keys[0]), state, self._decode(action))
            live, next_obs = (new.obs, new.state), new.final_obs
            done = new.terminated | new.truncated
            if next_obs is None:
                live = where_rows(done, lambda: jax.vmap(env.reset)(self._keys(keys[1])), live)
                next_obs = new.obs
            kept = None if kept is None else jnp.where(done[:, None], 0.0, kept)
            transition = Transition(
                obs, action, new.reward, next_obs, new.terminated, new.truncated, memory, new.extras
            )
            return (*live, kept), (transition, new.info)

        draws = noise, keys
        unroll = rollout_unroll()
        start = envs.obs, envs.state, envs.memory
        (obs, state, memory), (rollout, info) = jax.lax.scan(step, start, draws, unroll=unroll)
        done = rollout.ended
        returns, open_return = episode_sums(rollout.reward, done, envs.episode_return)
        lengths, open_length = episode_sums(
            jnp.ones_like(done, jnp.int32), done, envs.episode_length
        )
        envs = EnvBatch(obs, state, open_return, open_length, memory)
        return envs, rollout, Endings(returns, lengths * done, info)

    def _first_state(self, agent: Agent, agent_key: jax.Array, reset_key: jax.Array) -> RunState:
        env = self._env.at(jnp.float32(0))
        obs, state = jax.vmap(env.reset)(jax.random.split(reset_key, self._num_envs))
        zeros = jnp.zeros(self._num_envs, jnp.int32)
        memory = agent.exploring_memory(self._num_envs)
        envs = EnvBatch(obs, state, zeros.astype(jnp.float32), zeros, memory)
        return self._placement.held(RunState(agent.init(agent_key), envs))

    def _keys(self, key: jax.Array) -> jax.Array:
        return self._placement.own_rows(jax.random.split(key, self._num_envs))

    def _run_chunk(
        self,
        state: RunState,
        agent: Agent,
        key: jax.Array,
        iterations: jax.Array,
        start: jax.Array,
        count: jax.Array,
    ) -> tuple[RunState, tuple[Metrics, Endings, jax.Array]]:
        placement = self._placement

        @jax.jit  # Traced once, for both its shapes and the loop.
        def iterate(state: RunState, now: jax.Array) -> tuple[RunState, PyTree]:
            collect_key, update_key = iteration_keys(key, now)
            clock = clock_at(now, self._batch, iterations)
            envs, rollout, endings = self.collect(
                agent, state.agent.policy, state.envs, collect_key, clock.progress
            )
            # Minibatches and replay draw from all environments, so every device gets the rollout.
            rollout = unsplit(rollout)
            new, metrics = learned(agent, state.agent, rollout, update_key, clock)
            codes = faults(rollout, jnp).astype(jnp.int8)
            return placement.held(RunState(new, envs)), (metrics, endings, codes)

        def body(index: jax.Array, carry: tuple[RunState, PyTree]) -> tuple[RunState, PyTree]:
            state, record = iterate(carry[0], increment(start, index))

            def write(rows: jax.Array, row: jax.Array) -> jax.Array:
                return jax.lax.dynamic_update_index_in_dim(rows, row, index, 0)

            return state, jax.tree.map(write, carry[1], record)

        records = jax.tree.map(
            lambda x: jnp.zeros((self.max_iterations, *x.shape), x.dtype),
            iterate.eval_shape(state, start)[1],
        )
        state, records = jax.lax.fori_loop(0, count, body, (state, records))
        return placement.held(state), unsplit(records)
