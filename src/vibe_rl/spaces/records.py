"""Spaces as strict JSON."""

import math
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.spaces.layout import MAX_DEPTH, Layout, plain_key

MAX_ENTRIES = 2**26


def layout_to_json(layout: Layout) -> dict[str, Any]:
    """The whole observation space. If that is too large to read back, only what the agent sees."""
    whole = space_to_json(layout.space)
    if _entries(whole, 0) <= MAX_ENTRIES:
        return whole
    return space_to_json(layout.seen_space)


def space_to_json(space: Any) -> dict[str, Any]:
    if isinstance(space, spaces.Dict):
        # Pairs keep the order, and keys that are numbers.
        pairs = [[plain_key(key), space_to_json(inner)] for key, inner in space.items()]
        return {"type": "Dict", "spaces": [pair for pair in pairs if pair[0] is not None]}
    if isinstance(space, spaces.Tuple):
        return {"type": "Tuple", "spaces": [space_to_json(inner) for inner in space]}
    if isinstance(space, spaces.MultiBinary):
        return {"type": "MultiBinary", "shape": list(space.shape)}
    dtype = str(getattr(space, "dtype", None))
    if isinstance(space, spaces.Discrete):
        return {"type": "Discrete", "n": int(space.n), "start": int(space.start), "dtype": dtype}
    if isinstance(space, spaces.MultiDiscrete):
        counts = {"nvec": space.nvec.tolist(), "start": space.start.tolist()}
        return {"type": "MultiDiscrete", **counts, "dtype": dtype}
    if isinstance(space, spaces.Box):
        bounds = {"low": _bound_to_json(space.low), "high": _bound_to_json(space.high)}
        return {"type": "Box", "shape": list(space.shape), "dtype": dtype, **bounds}
    return {"type": "Unseen"}  # Text or the like, under a key that the agent leaves out.


def space_from_json(record: dict[str, Any]) -> Any:
    """Raises `ValueError` before it allocates anything for a space that is too large."""
    if _entries(record, 0) > MAX_ENTRIES:
        raise ValueError(f"a space has more than {MAX_ENTRIES:,} entries")
    return _space(record)


def _inner(record: dict[str, Any]) -> list[Any]:
    return [item[1] if record["type"] == "Dict" else item for item in record["spaces"]]


def _entries(record: dict[str, Any], depth: int) -> float:
    if depth > MAX_DEPTH:
        raise ValueError(f"a space nests more than {MAX_DEPTH} levels deep")
    if "spaces" in record:
        return sum(_entries(inner, depth + 1) for inner in _inner(record))
    if "shape" in record:
        return abs(np.prod(record["shape"], dtype=float))
    return np.abs(np.array(record.get("nvec", record.get("n", 0)), float)).sum()


def _space(record: dict[str, Any]) -> Any:
    match record["type"]:
        case "Dict":
            return spaces.Dict([(key, _space(inner)) for key, inner in record["spaces"]])
        case "Tuple":
            return spaces.Tuple(map(_space, record["spaces"]))
        case "MultiBinary":
            shape = record["shape"]
            return spaces.MultiBinary(shape[0] if len(shape) == 1 else shape)
        case "Discrete":
            dtype = np.dtype(record["dtype"]).type
            return spaces.Discrete(record["n"], start=record["start"], dtype=dtype)
        case "MultiDiscrete":
            return spaces.MultiDiscrete(record["nvec"], record["dtype"], start=record["start"])
        case "Box":
            shape, dtype = tuple(record["shape"]), np.dtype(record["dtype"]).type
            sides = (np.array(record[side], dtype) for side in ("low", "high"))
            low, high = (np.full(shape, x[0]) if x.size == 1 else x.reshape(shape) for x in sides)
            return spaces.Box(low, high, shape, dtype)
        case "Unseen":
            return spaces.Space()
    raise ValueError(f"unknown space {record['type']!r}")


def _bound_to_json(bound: np.ndarray) -> list[Any]:
    """A flat list, of one value where all are equal. Strict JSON needs infinities as text."""
    flat = bound.ravel()
    values = (flat[:1] if np.all(flat == flat[:1]) else flat).tolist()
    return [value if math.isfinite(value) else str(value) for value in values]
