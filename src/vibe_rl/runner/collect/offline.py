"""The collector for agents that learn from logged steps alone. It draws batches, and plays none."""

import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.accel.kernels.threefry import fused_random_bits
from vibe_rl.algorithms.base import Agent
from vibe_rl.runner.collect.collector import clock_at, counter, increment, iteration_keys, learned
from vibe_rl.runner.compile.identity import agent_identity
from vibe_rl.runner.compile.programs import Program
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.runner.report import Report
from vibe_rl.seeding import Stream, stream_key
from vibe_rl.trees import take_rows
from vibe_rl.types import AgentState, Metrics, PyTree, RunState, Transition

log = logging.getLogger("vibe_rl")

_ENOUGH_EPISODES, _BLOCKS = 10, 100


def held_out_rows(ended: np.ndarray, share: float, seed: int) -> np.ndarray:
    """Flags about `share` of the rows, and never all of them.

    Neighbouring steps are alike, so it takes whole episodes or, where those are few, whole blocks.
    """
    groups = np.cumsum(ended) - ended
    if groups[-1] + 1 < _ENOUGH_EPISODES:
        groups = np.arange(len(ended)) * min(_BLOCKS, len(ended)) // len(ended)
    count = groups[-1] + 1
    order = np.random.default_rng(stream_key(seed, Stream.HOLD_OUT)).permutation(count)
    return np.isin(groups, order[: min(max(round(share * count), share > 0), count - 1)])


class OfflineCollector:
    """An iteration is one batch, which the agent gets as a rollout [T, 1]."""

    max_iterations = 2**12

    def __init__(
        self,
        steps: Transition,
        agent: Agent,
        *,
        seed: int,
        iterations: int,
        placement: Placement,
        compiler_options: dict[str, str] | None = None,
    ) -> None:
        held = held_out_rows(np.asarray(steps.ended), agent.held_out, seed)
        self._counts = f"{(~held).sum():,}", f"{held.sum():,}"
        parts = [jax.tree.map(lambda x, rows=rows: x[rows], steps) for rows in (~held, held)]
        self._data = placement.put(parts if held.any() else parts[:1])
        self._placement, self._agent = placement, placement.put(agent)
        self._keys = placement.put([stream_key(seed, x) for x in (Stream.AGENT, Stream.TRAIN)])
        self._iterations = np.float32(iterations)
        self._create = Program(self._first_state, agent_identity(agent))
        self._chunk = Program(
            self._run_chunk,
            agent_identity(agent),
            donate_argnums=0,
            compiler_options=compiler_options,
        )

    def prepare(self) -> None:
        pass

    def initial_state(self) -> RunState:
        log.info("Learning from %s logged steps, with %s more held out.", *self._counts)
        return self._create(self._agent, self._keys[0])

    def resume(self, state: RunState, iteration: int) -> RunState:
        return state

    def tune(self, agent: Agent) -> None:
        self._agent = self._placement.put(agent)

    def advance(self, state: RunState, iteration: int, count: int) -> tuple[RunState, Report]:
        settings = self._agent, self._keys[1], self._iterations, counter(iteration), np.int32(count)
        with fused_random_bits():
            new, metrics = self._chunk(state.agent, self._data, *settings)
        metrics = {name: x[:count] for name, x in jax.device_get(metrics).items()}
        return RunState(new, None), Report(metrics, np.zeros(0, np.int64), {}, None)

    def _first_state(self, agent: Agent, key: jax.Array) -> RunState:
        return RunState(agent.init(key), None)

    def _run_chunk(
        self,
        state: AgentState,
        data: list[Transition],
        agent: Agent,
        key: jax.Array,
        iterations: jax.Array,
        start: jax.Array,
        count: jax.Array,
    ) -> tuple[AgentState, Metrics]:
        size = agent.rollout_steps

        def draw(steps: Transition, key: jax.Array) -> Transition:
            return take_rows(steps, jax.random.randint(key, (size, 1), 0, len(steps.action)))

        @jax.jit  # Traced once, for both its shapes and the loop.
        def iterate(state: AgentState, now: jax.Array) -> tuple[AgentState, Metrics]:
            draw_key, update_key = iteration_keys(key, now)
            batch, *held = map(draw, data, jax.random.split(draw_key, len(data)))
            state, metrics = learned(
                agent, state, batch, update_key, clock_at(now, size, iterations)
            )
            more = agent.validate(state.policy, held[0]) if held else {}
            return state, metrics | {f"held_out_{name}": x for name, x in more.items()}

        def body(index: jax.Array, carry: Any) -> PyTree:
            state, metrics = iterate(carry[0], increment(start, index))
            return state, jax.tree.map(lambda rows, x: rows.at[index].set(x), carry[1], metrics)

        shapes = iterate.eval_shape(state, start)[1]
        records = jax.tree.map(lambda x: jnp.zeros(self.max_iterations, x.dtype), shapes)
        return jax.lax.fori_loop(0, count, body, (state, records))
