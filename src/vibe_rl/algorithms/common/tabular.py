"""What Q-learning and the bandits share: a table of action values, updated step by step."""

import abc
import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.algorithms.common.table_index import TableIndex
from vibe_rl.nn.distributions import any_allowed, best, epsilon_greedy, masked, pick
from vibe_rl.options import option
from vibe_rl.schedule import linear_schedule
from vibe_rl.trees import merge_time
from vibe_rl.types import AgentState, Clock, Cost, Metrics, PolicyOutputs, PyTree, Transition

_MAX_VISITS = 2**31 - 2


@dataclasses.dataclass(frozen=True, kw_only=True)
class TabularConfig(AlgorithmConfig):
    bins: int = option(
        10, "Cells for each entry of a Box observation; 1 ignores it", at_least=1, at_most=2**20
    )
    max_table_size: int = option(
        10_000_000, "Most entries of the table: rows times actions", at_least=1, at_most=2**30
    )


@dataclasses.dataclass(frozen=True, kw_only=True)
class EpsilonConfig(TabularConfig):
    epsilon_start: float = option(1.0, "First chance of a random action", at_least=0, at_most=1)
    epsilon_end: float = option(0.05, "Last chance of a random action", at_least=0, at_most=1)
    epsilon_decay_steps: int = option(50_000, "Environment steps from first to last", at_least=0)


class Table(NamedTuple):
    values: jax.Array  # [rows, actions]
    visits: jax.Array  # [rows, actions]
    epsilon: jax.Array  # The chance of a uniformly random action.


class Step(NamedTuple):
    """One transition, with table rows for observations."""

    row: jax.Array
    action: jax.Array
    reward: jax.Array
    terminated: jax.Array
    next_row: jax.Array
    next_mask: jax.Array | None


class TabularAgent(Agent):
    config: TabularConfig
    actions: ClassVar[str] = "Discrete"

    @classmethod
    def accepts(cls, action_space: Any) -> bool:
        return isinstance(action_space, Discrete)

    @abc.abstractmethod
    def learn(
        self, table: Table, step: Step, visits: jax.Array, clock: Clock
    ) -> tuple[jax.Array, jax.Array]:
        """The step's target, and how far to move towards it. `visits` counts this step."""

    def preferences(self, values: jax.Array, visits: jax.Array) -> jax.Array:
        """What training maximises, from rows [B, A] of the table."""
        return values

    @property
    def index(self) -> TableIndex:
        config, task = self.config, self.task
        return TableIndex(
            task.layout.parts,
            use_mask=bool(config.obs_keys),  # Then the user has named it, if it is among them.
            bins=config.bins,
            actions=int(task.flat_action_space.n),
            limit=config.max_table_size,
        )

    @property
    def update_cost(self) -> Cost:
        sizes = self.num_features, int(self.task.flat_action_space.n)
        return Cost(self.min_budget, sizes[0] * sizes[1], max(sizes))

    @property
    def initial_value(self) -> float:
        return 0.0

    def check(self) -> None:
        _ = self.index

    def init(self, key: jax.Array) -> AgentState:
        shape = self.index.rows, int(self.task.flat_action_space.n)
        values = jnp.full(shape, self.initial_value, jnp.float32)
        table = Table(values, jnp.zeros(shape, jnp.int32), self._epsilon(jnp.float32(0)))
        return AgentState(table, None)

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        return jax.random.uniform(key, (*shape, 2), jnp.float32)

    def act(
        self, policy: Table, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, None]:
        rows, mask = self.index(obs), self.action_mask(obs)
        values, visits = policy.values[rows], policy.visits[rows]
        allowed = jnp.ones(values.shape, bool) if mask is None else mask
        if noise is None:  # The first value of an action that was never tried is no evidence.
            return best(masked(values, visits > 0), allowed), None
        candidates = self._preferred(values, visits, allowed) | (noise[:, :1] < policy.epsilon)
        return any_allowed(allowed & candidates, noise[:, 1]), None

    def policy_outputs(self, policy: Table, memory: jax.Array | None, obs: PyTree) -> PolicyOutputs:
        rows, mask = self.index(obs), self.action_mask(obs)
        values, visits = policy.values[rows], policy.visits[rows]
        allowed = jnp.ones(values.shape, bool) if mask is None else mask
        preferred = allowed & self._preferred(values, visits, allowed)
        value = pick(values, self.act(policy, memory, obs, None)[0])
        return PolicyOutputs(epsilon_greedy(preferred, allowed, policy.epsilon), value, values)

    @property
    def warm_start_sources(self) -> dict[str, str]:
        return {path: path for path in ("policy.values", "policy.visits")}

    def update(
        self, state: AgentState, rollout: Transition, key: jax.Array, clock: Clock
    ) -> tuple[AgentState, Metrics]:
        flat, index = merge_time(rollout), self.index
        after = index(flat.next_obs), self.action_mask(flat.next_obs)
        steps = Step(index(flat.obs), flat.action, flat.reward, flat.terminated, *after)

        def plan(table: Table, step: Step) -> tuple[jax.Array, ...]:
            cell = step.row, step.action
            value, visits = table.values[cell], jnp.minimum(table.visits[cell], _MAX_VISITS) + 1
            target, rate = self.learn(table, step, visits, clock)
            return value, target - value, jnp.float32(rate), visits

        # One at a time, so that environments that meet in one cell each count once. A turn writes
        # and then reads for the next: were it to read first, XLA would copy the whole table.
        def visit(carry: PyTree, pair: tuple[Step, Step]) -> tuple[PyTree, jax.Array]:
            (table, (value, error, rate, visits)), (step, following) = carry, pair
            cell = step.row, step.action
            values = table.values.at[cell].set(value + rate * error)
            table = table._replace(values=values, visits=table.visits.at[cell].set(visits))
            return (table, plan(table, following)), jnp.stack([0.5 * error**2, value])

        start = state.policy, plan(state.policy, jax.tree.map(lambda x: x[0], steps))
        following = jax.tree.map(lambda x: jnp.roll(x, -1, axis=0), steps)
        (table, _), found = jax.lax.scan(visit, start, (steps, following))
        table = table._replace(epsilon=self._epsilon(clock.step))
        loss, q_mean = found.mean(axis=0)
        metrics = {"loss": loss, "q_mean": q_mean, "updates": jnp.int32(len(found))}
        metrics |= {"epsilon": table.epsilon} if "epsilon" in self.gauges else {}
        metrics |= {"broken": index.broken(flat.obs)} if index.one_hot else {}
        return AgentState(table, None), metrics

    def review(self, metrics: dict[str, np.ndarray]) -> None:
        if broken := int(np.max(metrics.pop("broken", 0))):
            raise self.index.not_one_hot(broken)

    def _preferred(self, values: jax.Array, visits: jax.Array, allowed: jax.Array) -> jax.Array:
        """Every action that ties for the best, or an empty table would always give the first."""
        scores = jnp.where(allowed, self.preferences(values, visits), -jnp.inf)
        return ~(scores < scores.max(axis=1, keepdims=True))

    def _epsilon(self, step: jax.Array) -> jax.Array:
        config = self.config
        if not isinstance(config, EpsilonConfig):
            return jnp.float32(0)
        start, end = config.epsilon_start, config.epsilon_end
        return jnp.float32(linear_schedule(start, end, config.epsilon_decay_steps)(step))
