"""Action masks: one flag for each option of each entry of an action, in one flat row."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.spaces.layout import is_nested, keys_of, leaves

MASK_KEY = "action_mask"
MASK_METHOD = "action_masks"


def choices(space: Any) -> tuple[int, ...]:
    """How many options each entry of an action has. A Box has no such entries."""
    if isinstance(space, spaces.Discrete):
        return (int(space.n),)
    if is_nested(space):
        return tuple(count for part in leaves(space) for count in choices(part.space))
    if isinstance(space, spaces.MultiDiscrete):
        return tuple(space.nvec.ravel().tolist())
    return (2,) * int(np.prod(space.shape)) if isinstance(space, spaces.MultiBinary) else ()


def holds_mask(observation_space: Any) -> bool:
    return isinstance(observation_space, spaces.Dict) and MASK_KEY in observation_space.spaces


def mask_in(obs: Any, observation_space: Any, size: int) -> Any:
    """The mask in an observation or a batch, or None. Of a stack of frames, it is the newest."""
    mask = obs.get(MASK_KEY)
    shape = observation_space[MASK_KEY].shape if holds_mask(observation_space) else None
    if mask is None or shape is None or shape[1:] != (size,) or np.ndim(mask) < 2:
        return mask
    return (mask if hasattr(mask, "ndim") else np.asarray(mask))[..., -1, :]


def never_empty(mask: Any, space: Any, xp: Any) -> Any:
    """Masks [B, size] in which an entry with no allowed option allows them all."""
    counts = choices(space)
    if len(set(counts)) == 1:
        rows = mask.reshape(-1, counts[0])
        return (rows | ~rows.any(axis=1, keepdims=True)).reshape(mask.shape)
    ends = np.cumsum(counts)
    before = xp.pad(xp.cumsum(mask, axis=1), ((0, 0), (1, 0)))
    return mask | (before[:, ends.repeat(counts)] == before[:, (ends - counts).repeat(counts)])


def as_mask(value: Any, space: Any, size: int | None = None, xp: Any = np) -> Any:
    """One mask as flat booleans. `size` saves working out `sum(choices(space))` at every step."""
    size = sum(choices(space)) if size is None else size
    if is_nested(space) and _is_nested_like(value, space):
        return _joined(value, space, xp)
    try:
        if isinstance(value, tuple | list) and len(value) and np.ndim(value[0]):
            value = xp.concatenate([xp.ravel(xp.asarray(entry)) for entry in value])
        flags = xp.asarray(value)
    except (TypeError, ValueError):
        flags = np.asarray(None)
    kind = flags.dtype.kind
    # Some libraries mask with 0 and -inf, or list the allowed actions. As flags, both are wrong.
    if kind not in "biuf" or (kind != "b" and xp is np and (flags != (flags > 0)).any()):
        raise UsageError(f"An action mask holds true or 1 to allow, else 0, but is {value!r:.80}.")
    if flags.size != size:
        rule = "" if isinstance(space, spaces.Discrete) else ", one for each option of each entry"
        raise UsageError(f"The action mask has {flags.size} flags, but {space} needs {size}{rule}.")
    return flags.reshape(size) > 0


def _is_nested_like(value: Any, space: Any) -> bool:
    if isinstance(space, spaces.Dict):
        return isinstance(value, Mapping)
    if not isinstance(value, tuple | list) or len(value) != len(space):
        return False
    return any(x is None or isinstance(x, Mapping | tuple | list) or np.ndim(x) for x in value)


def _joined(value: Any, space: Any, xp: Any) -> Any:
    """The masks of a Dict's or a Tuple's parts. A part that has none allows everything."""
    given = dict(value if isinstance(value, Mapping) else enumerate(value))
    rows = []
    for key in keys_of(space):
        inner, mask = space[key], given.pop(key, None)
        if mask is None or (isinstance(mask, tuple) and not mask):
            rows.append(xp.ones(sum(choices(inner)), bool))
        elif is_nested(inner) or choices(inner):
            rows.append(as_mask(mask, inner, None, xp))
        else:
            raise UsageError(f"The action's part {key!r} is a Box, so its mask must be None.")
    if given:
        raise UsageError(f"The action mask has the key {next(iter(given))!r}, unlike {space}.")
    return xp.concatenate([xp.ones(0, bool), *rows])
