"""The data that passes between collectors and agents."""

from typing import Any, NamedTuple

import jax

PyTree = Any
Metrics = dict[str, jax.Array]


class Estimates(NamedTuple):
    """What PPO and A2C work out for each step [T, N] of a rollout, before they learn from it."""

    log_prob: Any
    value: Any
    advantage: Any
    returns: Any


class Transition(NamedTuple):
    """Steps of experience. In a rollout every field starts with the axes [T, N]."""

    obs: PyTree  # Raw values, with their action mask: see `spaces.layout.Observation`.
    action: jax.Array  # On the agent's scale: see `spaces.actions.ActionDecoder`.
    reward: jax.Array
    next_obs: PyTree  # At an episode's end, its last observation: never the next episode's first.
    terminated: jax.Array  # Nothing follows, so the value of `next_obs` is 0.
    truncated: jax.Array  # The episode was cut short, and `next_obs` keeps its value.
    memory: jax.Array | None = None  # What an agent with memory held before it saw `obs`.
    extras: dict[str, jax.Array] | None = None  # What `Agent.info_extras` names of the step's info.
    estimates: Estimates | None = None  # A caller's, which take the place of the agent's own.

    @property
    def ended(self) -> jax.Array:
        """Whether the episode ended with this step, in either way."""
        return self.terminated | self.truncated


class AgentState(NamedTuple):
    """All that an agent holds, as pytrees of arrays."""

    policy: PyTree
    """What acting needs: weights and normalisation statistics. It goes into the policy file."""
    learner: PyTree
    """What only learning needs: optimiser, targets and replay."""


class RunState(NamedTuple):
    """All that changes in a run, apart from the iteration count. Keys derive from that count."""

    agent: AgentState
    envs: PyTree  # None for Gymnasium environments, whose state is out of reach.


class PolicyOutputs(NamedTuple):
    """What a policy makes of observations [B], beyond its action. What it lacks is None."""

    distribution: Any = None
    """Of the actions that it samples, on the agent's scale: one of those in `vibe_rl.nn`."""
    value: jax.Array | None = None
    """[B]"""
    q_values: jax.Array | None = None
    """[B, actions]"""


class Cost(NamedTuple):
    """The size of an agent's gradient step. The runner chooses how to use the CPU by it."""

    batch_size: int
    """The samples in one gradient step."""
    weights: int
    """The multiplications that its largest network takes for one sample."""
    width: int
    """The most numbers that any layer holds for one sample."""


class Clock(NamedTuple):
    """Where a run stands. Derived from an exact count each iteration, so it never drifts."""

    step: jax.Array  # Environment steps, this rollout included.
    progress: jax.Array  # The share of the budget spent before this rollout, in [0, 1).
