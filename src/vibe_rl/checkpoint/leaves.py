"""Turning a pytree into named leaves in host memory, and back with the help of a template."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from vibe_rl.errors import UsageError

# What is recorded of a leaf: `shape` and `dtype` for an array, with `key_impl` if it holds PRNG
# keys; `value` for a Python scalar or a string; nothing for a function.
Entry = dict[str, Any]

_ARRAYS = (np.ndarray, np.generic, jax.Array, jax.ShapeDtypeStruct)
_SCALARS = (bool, int, float, str)


def snapshot(pytree: Any) -> tuple[dict[str, Entry], dict[str, np.ndarray]]:
    """Return an entry for every leaf and a copy of every array, both by key path."""
    index, arrays = {}, {}
    for name, leaf in named(pytree).items():
        index[name] = describe(name, leaf)
        if isinstance(leaf, jax.ShapeDtypeStruct):
            raise UsageError(f"Cannot save the leaf {name}: it has a shape but no values.")
        if isinstance(leaf, jax.Array) and not (
            leaf.is_fully_addressable or leaf.is_fully_replicated
        ):
            raise UsageError(
                f"Cannot save the leaf {name}: other processes hold parts of it. Gather it first, "
                "with jax.experimental.multihost_utils.process_allgather."
            )
        if is_key(leaf):
            index[name]["key_impl"] = str(jax.random.key_impl(leaf))
            leaf = jax.random.key_data(leaf)
        if "shape" in index[name]:
            # On a CPU, asarray would be a view of a buffer that the caller may donate next.
            arrays[name] = np.array(leaf, copy=True, order="C")
    return index, arrays


def check(index: Mapping[str, Entry], like: Any, source: Path) -> None:
    """Raise `UsageError`, naming the leaves, unless `like` is a template for `index`."""
    expected = {name: describe(name, leaf) for name, leaf in named(like).items()}
    problems = [
        f"{name} is {_in_words(index.get(name))} in the checkpoint "
        f"but {_in_words(expected.get(name))} in the template"
        for name in {**expected, **index}
        if name not in index or name not in expected or not _fits(index[name], expected[name])
    ]
    if problems:
        more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
        raise UsageError(
            f"The template does not match {source}: {'; '.join(problems[:3])}{more}. "
            "Build it with the settings that the checkpoint was saved with."
        )


def rebuild(index: Mapping[str, Entry], arrays: Mapping[str, np.ndarray], like: Any) -> Any:
    """Fill a checked template. Each leaf takes the kind and the placement of the template's."""
    leaves = [_revive(index[name], arrays.get(name), leaf) for name, leaf in named(like).items()]
    return jax.tree.unflatten(jax.tree.structure(like), leaves)


def replicate(pytree: Any, copies: int) -> Any:
    """Give every array a leading axis of length `copies`."""

    def stack(leaf: Any) -> Any:
        if isinstance(leaf, jax.Array):
            return jnp.broadcast_to(leaf, (copies, *leaf.shape))
        return np.stack([leaf] * copies) if isinstance(leaf, np.ndarray | np.generic) else leaf

    return jax.tree.map(stack, pytree)


def named(pytree: Any) -> dict[str, Any]:
    pairs = jax.tree_util.tree_leaves_with_path(pytree)
    leaves = {jax.tree_util.keystr(path) or "(root)": leaf for path, leaf in pairs}
    if len(leaves) < len(pairs):
        raise UsageError("Two leaves of the pytree have the same key path; give each its own.")
    return leaves


def describe(name: str, leaf: Any) -> Entry:
    if isinstance(leaf, _ARRAYS):
        if is_key(leaf) or jnp.issubdtype(leaf.dtype, jnp.number) or leaf.dtype == bool:
            return {"shape": list(leaf.shape), "dtype": str(leaf.dtype)}
        raise UsageError(f"The leaf {name} has dtype {leaf.dtype}; only numbers can be stored.")
    if isinstance(leaf, _SCALARS):
        return {"value": leaf}
    if callable(leaf):
        return {}
    # Taking it from the template would lose its contents without a word.
    raise UsageError(
        f"The leaf {name} is a {type(leaf).__name__}, which a checkpoint cannot hold. "
        "Use arrays, numbers, strings and functions, or register the class as a pytree."
    )


def is_key(leaf: Any) -> bool:
    return isinstance(leaf, _ARRAYS) and jnp.issubdtype(leaf.dtype, jax.dtypes.prng_key)


def _fits(saved: Entry, expected: Entry) -> bool:
    # jit and eval_shape turn a Python number into an array of shape (), so the two stand in for
    # each other.
    if "value" in saved or "value" in expected:
        return _scalar_type(saved) is _scalar_type(expected)
    return all(saved.get(field) == expected.get(field) for field in ("shape", "dtype"))


def _scalar_type(entry: Entry) -> type | None:
    if "value" in entry:
        return next(kind for kind in _SCALARS if isinstance(entry["value"], kind))
    if entry.get("shape") != []:
        return None
    families = {"bool": bool, "int": int, "uint": int, "float": float, "bfloat": float}
    return families.get(entry["dtype"].rstrip("0123456789"))


def _in_words(entry: Entry | None) -> str:
    if entry is None:
        return "absent"
    if "value" in entry:
        return f"a Python {type(entry['value']).__name__}"
    return f"{entry['dtype']} of shape {tuple(entry['shape'])}" if entry else "a function"


def _revive(entry: Entry, array: Any, like: Any) -> Any:
    if not entry:
        return like
    if not isinstance(like, _ARRAYS):
        return entry["value"] if "value" in entry else array.item()
    if "value" in entry:
        array = np.asarray(entry["value"], like.dtype)
    if isinstance(like, np.ndarray | np.generic):
        return array[()] if isinstance(like, np.generic) else array
    if "key_impl" in entry:
        array = jax.random.wrap_key_data(array, impl=entry["key_impl"])
    elif jax.dtypes.canonicalize_dtype(array.dtype) != array.dtype:
        return array  # JAX would cut a 64-bit value to 32 bits.
    elif like.shape == () and getattr(like, "weak_type", False):
        # A strong type here would change promotion, and make the caller's jit compile again.
        weak = jnp.asarray(array.item())
        array = weak if weak.dtype == array.dtype else array
    placed = isinstance(like, jax.ShapeDtypeStruct) or like.committed
    return jax.device_put(array, like.sharding if placed else None)
