"""Dict and Tuple actions. An agent acts on one flat array, and never sees the nesting."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.spaces.actions import ActionDecoder, action_size, blank_action, bounded
from vibe_rl.spaces.layout import at_path, is_nested, leaves, nested_like
from vibe_rl.spaces.masks import choices


def flat_space(space: Any) -> Any:
    """The space that an agent acts in: a Discrete, a MultiDiscrete or a Box, where one will do.

    Choices beside amounts give a Tuple of a MultiDiscrete and a Box. An action in that is one
    float32 vector, with the choices' indices first.
    """
    if not is_nested(space):
        return space
    parts, counts = [part.space for part in leaves(space)], choices(space)
    if len(parts) == 1 and isinstance(parts[0], spaces.Discrete):
        return spaces.Discrete(counts[0])
    if not (boxes := [part for part in parts if isinstance(part, spaces.Box)]):
        return spaces.MultiDiscrete(list(counts))
    reach = np.concatenate([np.where(bounded(box), 1, np.inf).ravel() for box in boxes])
    amounts = spaces.Box(-reach.astype(np.float32), reach.astype(np.float32))
    return spaces.Tuple([spaces.MultiDiscrete(list(counts)), amounts]) if counts else amounts


def amount_size(space: Any) -> int:
    """The continuous entries of one action."""
    return action_size(space) - len(choices(space))


class NestedDecoder(ActionDecoder):
    """Gives a dict or a tuple of batches. `centre` and `radius` cover the Box parts, in a row."""

    def __init__(self, space: Any, *, rescale: bool = True) -> None:
        self.space, self._like = space, blank_action(flat_space(space))
        self._decoders = [ActionDecoder(part.space, rescale=rescale) for part in leaves(space)]
        self._columns, starts = [], {False: 0, True: len(choices(space))}
        for decoder in self._decoders:
            is_box, size = isinstance(decoder.space, spaces.Box), action_size(decoder.space)
            self._columns.append(slice(starts[is_box], starts[is_box] + size))
            starts[is_box] += size
        boxes = [x for x in self._decoders if isinstance(x.space, spaces.Box)]
        self.centre = np.concatenate([[], *(x.centre.ravel() for x in boxes)])[None]
        self.radius = np.concatenate([[], *(x.radius.ravel() for x in boxes)])[None]

    def __call__(self, actions: Any) -> Any:
        rows = actions.reshape(len(actions), -1)
        parts = [
            decode(rows[:, columns].astype(blank_action(decode.space).dtype))
            for decode, columns in zip(self._decoders, self._columns, strict=True)
        ]
        return nested_like(self.space, parts)

    def encode(self, members: Any) -> Any:
        parts = (at_path(members, part.path) for part in leaves(self.space))
        triples = zip(self._columns, self._decoders, parts, strict=True)
        ordered = sorted(triples, key=lambda triple: triple[0].start)
        rows = [decoder.encode(x).reshape(len(x), -1) for _, decoder, x in ordered]
        traced = (row for row in rows if not isinstance(row, np.ndarray))
        xp = next(traced, rows[0]).__array_namespace__()
        return xp.concatenate(rows, axis=1).reshape(-1, *self._like.shape).astype(self._like.dtype)


def decoder_for(space: Any, *, rescale: bool = True) -> ActionDecoder:
    return (NestedDecoder if is_nested(space) else ActionDecoder)(space, rescale=rescale)


def each_part(function: Callable[[Any], Any], batch: Any) -> Any:
    """Unlike `jax.tree.map`, this keeps the order of a dict, and needs no JAX."""
    if isinstance(batch, Mapping):
        return {key: each_part(function, inner) for key, inner in batch.items()}
    if isinstance(batch, tuple):
        return tuple(each_part(function, inner) for inner in batch)
    return None if batch is None else function(batch)


def rows_of(batch: Any, rows: int | slice) -> Any:
    return each_part(lambda x: x[rows], batch)


def member(batch: Any, index: int) -> Any:
    """One action of a decoded batch. As in Gymnasium's samples, a lone index is a scalar."""
    return each_part(lambda x: x[index, ...] if x.dtype.kind == "f" else x[index], batch)


def members(batch: Any, count: int) -> np.ndarray:
    """A decoded batch as an array with one entry for each environment."""
    if not isinstance(batch, Mapping | tuple):
        return batch
    return np.fromiter((member(batch, index) for index in range(count)), object, count)
