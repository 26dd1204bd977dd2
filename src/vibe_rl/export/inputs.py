"""What an exported policy takes: its inputs, their names, and the agent's view of them."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box

from vibe_rl.algorithms.base import Agent
from vibe_rl.spaces.layout import (
    ARRAY_SPACES,
    Part,
    is_nested,
    leaves,
    nested_like,
    packed,
    plain_key,
)
from vibe_rl.spaces.masks import MASK_KEY, as_mask, choices, holds_mask, mask_in
from vibe_rl.text import encodable
from vibe_rl.types import PyTree

ACTION, MEMORY, NEXT_MEMORY = "action", "memory", "next_memory"


class Input(NamedTuple):
    name: str
    space: Any  # Of one row.
    path: tuple[Any, ...] | None = None  # In the observation, if it is part of that.


class Inputs:
    """The parts that the agent sees come first, then any other masks, then any memory."""

    def __init__(self, agent: Agent, more_outputs: tuple[str, ...] = ()) -> None:
        self._task = task = agent.task
        self._flags = sum(choices(task.action_space))
        masks = _mask_parts(task.observation_space) if self._flags else []
        seen = {part.path for part in task.layout.parts}
        parts = [*task.layout.parts, *(part for part in masks if part.path not in seen)]

        others, outputs = [], [*action_names(task.action_space), *more_outputs]
        if task.masked and not masks:
            others.append(Input(MASK_KEY, Box(0, 1, (self._flags,), np.bool_)))  # type: ignore[arg-type]
        self.masks = list(others)
        if agent.memory_size:
            others.append(Input(MEMORY, Box(-1, 1, (agent.memory_size,))))
            outputs.append(NEXT_MEMORY)
        self.memory = others[-1] if agent.memory_size else None

        names = _names(parts, {*outputs, *(other.name for other in others)})
        named = {p.path: Input(name, p.space, p.path) for p, name in zip(parts, names, strict=True)}
        self.all = [*named.values(), *others]
        self.seen = self.all[: len(seen)]
        self.masks += [named[part.path] for part in masks]

    @property
    def paths(self) -> dict[str, list[Any]]:
        """The keys that lead from an observation to each input that is part of it."""
        return {x.name: list(map(plain_key, x.path)) for x in self.all if x.path is not None}

    def for_agent(self, row: dict[str, Any]) -> tuple[Any, PyTree]:
        """One row of each input, as the memory and the observation of a batch of one."""
        task, mask = self._task, None
        if self.masks:
            found = [row[x.name] for x in self.masks]
            if self.masks[0].path == (MASK_KEY,):
                found = [mask_in({MASK_KEY: found[0]}, task.observation_space, self._flags)]
            given = self._nested(found) or jnp.concatenate([x.ravel() for x in found])
            mask = as_mask(given, task.action_space, self._flags, jnp)[None]
        parts = [row[x.name][None] for x in self.seen]
        return self.memory and row[MEMORY][None], packed(parts, mask)

    def for_policy(self, batch: dict[str, np.ndarray]) -> dict[str, Any]:
        """A batch of each input, as the arguments of `Policy.step`."""
        obs = self._task.layout.nest([batch[x.name] for x in self.seen])
        arguments = {"obs": obs, "memory": self.memory and batch[MEMORY]}
        masks = [batch[x.name] for x in self.masks]
        if masks and self.masks[0].path is None:
            arguments["action_mask"] = masks[0]
        elif masks and self.masks[0].path == (MASK_KEY,):
            obs[MASK_KEY] = masks[0]
        elif masks:
            flat = np.concatenate([x.reshape(len(x), -1) for x in masks], 1)
            arguments["action_mask"] = self._nested(masks) or flat
        return arguments

    def _nested(self, masks: list[Any]) -> Any:
        """The masks as the observation nests them, if the action is nested too."""
        task, path = self._task, self.masks[0].path
        if not (is_nested(task.action_space) and path and path[1:]):
            return None
        return nested_like(task.observation_space[MASK_KEY], masks)


def action_names(space: Any) -> list[str]:
    """The output for each part of an action."""
    return [f"{ACTION}.{encodable(x.name)}" if x.path else ACTION for x in leaves(space)]


def _mask_parts(space: Any) -> list[Part]:
    """The arrays of an observation that hold its mask: one, or a Tuple's."""
    if not holds_mask(space):
        return []
    parts = [part for part in leaves(space) if part.path[0] == MASK_KEY]
    return parts if all(isinstance(part.space, ARRAY_SPACES) for part in parts) else []


def _names(parts: list[Part], taken: set[str]) -> list[str]:
    """Each part's dotted path. One that is taken gains underscores until it is no other's."""
    plain = [encodable(part.name) or "obs" for part in parts]
    names = []
    for name in plain:
        if name in taken:
            while name in taken or name in plain:
                name += "_"
        taken.add(name)
        names.append(name)
    return names
