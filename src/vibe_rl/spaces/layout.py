"""Any observation, however it is nested, as a flat row of arrays and an action mask."""

import functools
import math
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

ARRAY_SPACES = (spaces.Box, spaces.Discrete, spaces.MultiDiscrete, spaces.MultiBinary)
MAX_DEPTH = 16
MAX_PARTS = 1024
_INT32 = np.iinfo(np.int32)


class Part(NamedTuple):
    """One array of an observation."""

    name: str  # The path joined with dots. Empty where the observation is this one array.
    path: tuple[Any, ...]
    space: Any

    @property
    def label(self) -> str:
        return f"the observation's key {self.name!r}" if self.path else "the observation"


class Observation(NamedTuple):
    """What passes between environments and agents. One part with no mask is a bare array."""

    parts: tuple[Any, ...]
    mask: Any


def packed(parts: Sequence[Any], mask: Any = None) -> Any:
    return parts[0] if len(parts) == 1 and mask is None else Observation(tuple(parts), mask)


def unpacked(obs: Any) -> Observation:
    return obs if isinstance(obs, Observation) else Observation((obs,), None)


def each_array(function: Callable[..., Any], *observations: Any) -> Any:
    """`jax.tree.map` for packed observations, without JAX."""
    if not isinstance(observations[0], Observation):
        return function(*observations)
    parts, masks = zip(*observations, strict=True)
    mask = None if masks[0] is None else function(*masks)
    return Observation(tuple(map(function, *parts)), mask)


def plain_key(key: Any) -> str | int | None:
    """A Dict's key as a file stores it, so an enum's value. None if no file can."""
    if isinstance(key, str):
        return str.__str__(key)
    return int(key) if isinstance(key, numbers.Integral) else None


def _name(key: Any) -> str:
    return str(key if plain_key(key) is None else plain_key(key))


def is_nested(space: Any) -> bool:
    return isinstance(space, spaces.Dict | spaces.Tuple)


def keys_of(space: Any) -> Sequence[Any]:
    """Those of a Dict, sorted so that its order never matters, or a Tuple's numbers."""
    return sorted(space, key=_name) if isinstance(space, spaces.Dict) else range(len(space))


def leaves(space: Any, role: str = "observation") -> list[Part]:
    """The spaces that `space` nests, or `space` itself."""

    def walk(space: Any, path: tuple[Any, ...]) -> Iterator[Part]:
        if len(path) > MAX_DEPTH:
            raise UsageError(f"The {role} space nests more than {MAX_DEPTH} levels deep.")
        if not is_nested(space):
            yield Part(".".join(map(_name, path)), path, space)
            return
        for key in keys_of(space):
            yield from walk(space[key], (*path, key))

    return list(walk(space, ()))


def at_path(value: Any, path: Sequence[Any]) -> Any:
    return functools.reduce(operator.getitem, path, value)


def nested_like(space: Any, values: Iterable[Any]) -> Any:
    """One value for each of the `leaves` of `space`, in dicts and tuples as its members are."""
    by_path = dict(zip((part.path for part in leaves(space)), values, strict=True))

    def build(space: Any, path: tuple[Any, ...]) -> Any:
        if isinstance(space, spaces.Dict):
            return {key: build(inner, (*path, key)) for key, inner in space.items()}
        if isinstance(space, spaces.Tuple):
            return tuple(build(inner, (*path, at)) for at, inner in enumerate(space))
        return by_path[path]

    return build(space, ())


class Layout:
    """The parts of `space` that an agent sees: those under `keys`, or all if there are none."""

    def __init__(self, space: Any, keys: Sequence[str] = ()) -> None:
        self.space = space
        found = leaves(space)
        for key in keys:
            if not any(_is_under(part, key) for part in found):
                names = [part.name for part in found if part.path]
                hint = suggestion(key, names) if names else f"The space is {space}, with no keys."
                raise UsageError(f"algo.obs_keys names {key!r}, which is not observed. {hint}")
        seen = [part for part in found if not keys or any(_is_under(part, key) for key in keys)]
        for part in seen:
            _check(part)
        self.parts = tuple(part for part in seen if math.prod(part.space.shape))
        if not self.parts:
            raise UsageError(f"The observation space {space} is empty.")
        if len(self.parts) > MAX_PARTS:
            raise UsageError(
                f"The observation has {len(self.parts):,} arrays; the most is {MAX_PARTS:,}. "
                "Join some of them, or choose among them with algo.obs_keys."
            )
        self.dtypes = tuple(device_dtype(part.space) for part in self.parts)

    @property
    def seen_space(self) -> Any:
        """`space` with only the parts."""
        kinds = (lambda items: spaces.Dict(list(items.items())), spaces.Tuple)
        return self.nest([part.space for part in self.parts], kinds)

    def pick(self, obs: Any) -> list[Any]:
        """The value of each part, from an observation or a batch in the environment's form."""
        values = []
        for part in self.parts:
            value = obs
            try:
                for key in part.path:
                    value = value[key]
            except (KeyError, IndexError, TypeError):
                raise UsageError(
                    f"The observation lacks {part.name!r}, which its space has: {obs!r:.80}"
                ) from None
            values.append(value)
        return values

    def nest(self, values: Sequence[Any], kinds: tuple[Any, Any] = (dict, tuple)) -> Any:
        """The reverse of `pick`. `kinds` builds each Dict from a dict, and each Tuple.

        A Tuple's entry that is left out becomes an empty one, so the others keep their numbers.
        """
        by_path = {part.path: value for part, value in zip(self.parts, values, strict=True)}
        used = {path[:length] for path in by_path for length in range(len(path) + 1)}

        def build(space: Any, path: tuple[Any, ...]) -> Any:
            if path in by_path:
                return by_path[path]
            if path not in used:
                return kinds[1](())
            if isinstance(space, spaces.Tuple):
                return kinds[1](build(inner, (*path, at)) for at, inner in enumerate(space))
            keys = [key for key in space if (*path, key) in used]
            return kinds[0]({key: build(space[key], (*path, key)) for key in keys})

        return build(self.space, ())

    def check(self, obs: Any, batch_axes: int = 0) -> None:
        """Refuse an observation that would be misread. It is too slow to run at every step."""
        for part, value in zip(self.parts, self.pick(obs), strict=True):
            if (shape := np.shape(value)[batch_axes:]) != part.space.shape:
                raise UsageError(
                    f"The environment gives {part.label} the shape {shape}, but its space has "
                    f"shape {part.space.shape}. Make the two agree."
                )
            _check_value(part, value)

    def for_device(self, obs: Any) -> Any:
        """Packed NumPy arrays in the dtypes that compiled code takes."""
        if not isinstance(obs, Observation):
            return obs.astype(self.dtypes[0], copy=False)
        pairs = zip(obs.parts, self.dtypes, strict=True)
        return Observation(tuple(x.astype(dtype, copy=False) for x, dtype in pairs), obs.mask)


def device_dtype(space: Any) -> np.dtype:
    """At most 32 bits wide. Whole numbers that would wrap round become floats."""
    dtype = np.dtype(space.dtype)
    if dtype.itemsize < 8:
        return dtype
    if dtype.kind == "f" or not fits_int32(space):
        return np.dtype(np.float32)
    return np.dtype(np.int32 if dtype.kind == "i" else np.uint32)


def fits_int32(space: Any) -> bool:
    if isinstance(space, spaces.MultiBinary):
        return True
    if isinstance(space, spaces.Box):
        low, high = space.low, space.high
    else:
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        low = np.asarray(space.start, np.float64)
        high = low + count - 1
    return bool(np.all(low >= float(_INT32.min)) and np.all(high <= float(_INT32.max)))


def _is_under(part: Part, key: str) -> bool:
    return bool(part.path) and f"{part.name}.".startswith(f"{key}.")


def _check_value(part: Part, value: Any) -> None:
    """Refuse what a cast to the space's dtype would destroy, or a look-up would misplace."""
    space = part.space
    if not isinstance(value, np.ndarray | np.generic | numbers.Real | list | tuple):
        kind = getattr(getattr(value, "dtype", None), "kind", None)  # It may be traced.
        sound = not (isinstance(space, spaces.Box) and space.dtype == np.uint8 and kind == "f")
    elif np.dtype(space.dtype).kind == "f":
        return
    else:
        try:
            array = np.asarray(value, float)
        except TypeError:  # A list of traced numbers.
            return
        sound = not (array % 1).any()
        if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
            count = space.n if isinstance(space, spaces.Discrete) else space.nvec
            sound = sound and bool(np.all((array >= space.start) & (array - space.start < count)))
    if not sound:
        raise UsageError(
            f"The environment gives {part.label} values that its space, {space}, cannot hold. "
            "Make the two agree; vibe-rl check shows more."
        )


def _check(part: Part) -> None:
    if any(plain_key(key) is None for key in part.path):
        raise UsageError(f"The keys of a Dict must be text or whole numbers, unlike {part.name}.")
    if not isinstance(part.space, ARRAY_SPACES):
        fix = "Leave it out with algo.obs_keys, or wrap" if part.path else "Wrap"
        raise UsageError(
            f"The space of {part.label} is a {type(part.space).__name__}. Supported are Box, "
            "Discrete, MultiDiscrete, MultiBinary, Dict and Tuple from gymnasium.spaces. "
            f"{fix} the environment to convert it."
        )
    if not isinstance(part.space, spaces.Box) and not fits_int32(part.space):
        raise UsageError(f"The space of {part.label}, {part.space}, does not fit in 32 bits.")
