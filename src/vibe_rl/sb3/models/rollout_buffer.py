"""`model.rollout_buffer`: the rollout as arrays that a script may read and change.

They are made on first use, so a script that never looks pays nothing for them.
"""

import weakref
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.env.host.play import Step, stacked
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common import buffers
from vibe_rl.sb3.common.type_aliases import DictRolloutBufferSamples, RolloutBufferSamples
from vibe_rl.sb3.tensor import as_array, as_tensor
from vibe_rl.spaces.actions import action_size
from vibe_rl.spaces.layout import each_array, packed, unpacked
from vibe_rl.types import AgentState, Estimates, PyTree, Transition

_RESULTS = "advantages", "returns"
_PER_STEP = "rewards", "episode_starts", "values", "log_probs", *_RESULTS
_ARRAYS = "observations", "actions", *_PER_STEP


@jax.jit
def value_and_log_prob(agent: Any, policy: PyTree, memory: Any, obs: PyTree, action: Any) -> Any:
    outputs = agent.policy_outputs(policy, memory, obs)
    return outputs.value, outputs.distribution.log_prob(action)


@jax.jit
def _advantages(agent: Any, state: AgentState, rollout: Transition, value: Any, last: Any) -> Any:
    """From `value`, and any `last` for the observations that follow the rollout."""
    _, rollout = agent.scale_rewards(state, rollout)
    own = agent.samples(state.policy, rollout)[1].reshape(value.shape)
    following = jnp.vstack([value[1:], own[-1:] if last is None else last.reshape(1, -1)])
    next_value = jnp.where(rollout.truncated, own, following)
    return agent.advantages(rollout, value.ravel(), next_value.ravel()).reshape(value.shape)


class RolloutBuffer(buffers.RolloutBuffer):
    """Each array is [n_steps, n_envs, ...], and is filled up to `pos`."""

    def __init__(self, model: Any, rows: list[Step], starts: np.ndarray) -> None:
        session = model._session
        own = {"_model": weakref.proxy(model), "_rows": rows, "_starts": starts, "_filled": 0}
        vars(self).update(own, _held={}, _as_played={}, _computed=None, _frozen=None)
        vars(self).update(buffer_size=session.plan.agent.rollout_steps, n_envs=model.n_envs)

    def __getattr__(self, name: str) -> Any:
        if name in ("gamma", "gae_lambda", "observation_space", "action_space"):
            return getattr(self._model, name)
        if name not in _ARRAYS:
            raise AttributeError(f"The rollout buffer has no {name}. It has {', '.join(_ARRAYS)}.")
        self._refresh()
        return self._held[name]

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("gamma", "gae_lambda"):  # There is one of each, which is the model's.
            setattr(self._model, name, value)
            return
        if name not in _ARRAYS or name == "episode_starts":
            raise UsageError(
                f"Assigning rollout_buffer.{name} would have no effect. Change its arrays, or "
                "the model's own arguments, such as model.n_steps."
            )
        layout, value, held = self._agent.task.layout, as_array(value), getattr(self, name)
        both = map(layout.pick, (held, value)) if name == "observations" else ([held], [value])
        for old, new in zip(*both, strict=True):
            if np.size(new) != old.size:
                raise UsageError(
                    f"rollout_buffer.{name} needs the shape {old.shape}, not {np.shape(new)}."
                )
            old[...] = np.reshape(new, old.shape)

    @property
    def pos(self) -> int:
        return len(self._rows)

    @property
    def full(self) -> bool:
        return self.pos == self.buffer_size

    def size(self) -> int:
        return self.pos

    def compute_returns_and_advantage(self, last_values: Any = None, dones: Any = None) -> None:
        """From `rewards` and `values` as they are now. A time limit keeps its own last value."""
        if not self.full:
            raise UsageError("Returns need the whole rollout. Ask in _on_rollout_end.")
        self._fill()
        held, rollout = self._held, self._edited(stacked(self._rows))
        if not self._frozen:
            self._model._settled(self.buffer_size)  # The script may have assigned gamma.
        if dones is not None:
            ends = np.asarray(dones, bool).ravel()
            rollout.terminated[-1] = ends & (rollout.terminated[-1] | ~rollout.truncated[-1])  # type: ignore[index]
        last = None if last_values is None else np.asarray(as_array(last_values), np.float32)
        held["advantages"][:] = _advantages(self._agent, self._state, rollout, held["values"], last)
        held["returns"][:] = held["advantages"] + held["values"]
        if self._computed is None:
            self._as_played.update({name: held[name].copy() for name in _RESULTS})
        vars(self)["_computed"] = {name: held[name].copy() for name in ("rewards", *_RESULTS)}

    def get(self, batch_size: int | None = None) -> Iterator[Any]:
        """The whole rollout, in shuffled minibatches."""
        if not self.full:
            raise UsageError("The rollout is not whole yet. Ask in _on_rollout_end.")
        names = "observations", "actions", "values", "log_probs", *_RESULTS
        columns = [getattr(self, name) for name in names]
        kind = DictRolloutBufferSamples if isinstance(columns[0], dict) else RolloutBufferSamples
        order = np.random.permutation(count := self.buffer_size * self.n_envs)
        for start in range(0, count, batch_size or count):
            at = np.divmod(order[start : start + (batch_size or count)], self.n_envs)
            yield kind(*map(as_tensor, jax.tree.map(lambda x, at=at: x[at], columns)))

    def _for_update(self, rollout: Transition) -> Transition:
        """`rollout`, with whatever the script has changed."""
        if not self._held:
            return rollout
        self._refresh()
        held, computed = self._held, self._computed
        moved = [name for name in computed if not np.array_equal(held[name], computed[name])]
        if moved == ["rewards"]:  # Or the new rewards would count for nothing.
            self.compute_returns_and_advantage()
        if all(map(np.array_equal, *map(jax.tree.leaves, (held, self._as_played)))):
            return rollout
        estimates = Estimates(*(held[name].copy() for name in ("log_probs", "values", *_RESULTS)))
        return self._edited(rollout)._replace(estimates=estimates)

    def _freeze(self) -> None:
        """Keep the weights that played the rollout, for a script that looks after `learn`."""
        state = self._state._replace(learner=self._state.learner._replace(optimizer=None))
        vars(self)["_frozen"] = self._agent, jax.tree.map(np.array, state)

    @property
    def _agent(self) -> Any:
        return self._frozen[0] if self._frozen else self._model._session.agent

    @property
    def _state(self) -> AgentState:
        return self._frozen[1] if self._frozen else self._model._session.state

    def _edited(self, rollout: Transition) -> Transition:
        layout, held = self._agent.task.layout, self._held
        obs = packed(layout.pick(held["observations"]), unpacked(rollout.obs).mask)
        action = held["actions"].reshape(rollout.action.shape).astype(rollout.action.dtype)
        return rollout._replace(
            obs=each_array(np.copy, obs),
            action=action,
            reward=held["rewards"].copy(),
            next_obs=layout.for_device(rollout.next_obs),
        )

    def _refresh(self) -> None:
        self._fill()
        if self.full and self._computed is None:
            self.compute_returns_and_advantage()

    def _fill(self) -> None:
        agent, layout = self._agent, self._agent.task.layout
        for arrays in () if self._held else (self._held, self._as_played):
            arrays.update(self._blank())
        for row in range(self._filled, self.pos):
            obs, action, reward, *_, memory, _ = self._rows[row]
            starts = np.logical_or(*self._rows[row - 1][4:6]) if row else self._starts
            outputs = value_and_log_prob(agent, self._state.policy, memory, obs, action)
            values = np.reshape(action, (self.n_envs, -1)), reward, starts, *outputs
            for arrays in (self._held, self._as_played):
                columns = [*layout.pick(arrays["observations"]), *(arrays[x] for x in _ARRAYS[1:6])]
                for column, value in zip(columns, (*unpacked(obs).parts, *values), strict=True):
                    column.setflags(write=True)
                    column[row] = value
        self._held["episode_starts"].setflags(write=False)  # They follow from the episodes' ends.
        vars(self)["_filled"] = self.pos

    def _blank(self) -> dict[str, Any]:
        task, shape = self._agent.task, (self.buffer_size, self.n_envs)
        parts = [np.zeros(shape + x.shape, x.dtype) for x in unpacked(task.observation_spec).parts]
        actions = np.zeros((*shape, action_size(task.action_space)), np.float32)
        arrays = {name: np.zeros(shape, np.float32) for name in _PER_STEP}
        return {"observations": task.layout.nest(parts), "actions": actions, **arrays}
