"""Checks a data set's arrays against the spaces, and turns them into an agent's transitions."""

import itertools
import logging
import re
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from vibe_rl.datasets.minari_store import read_minari
from vibe_rl.datasets.npz import Arrays, read_npz
from vibe_rl.errors import UsageError
from vibe_rl.spaces.actions import ActionDecoder
from vibe_rl.spaces.layout import Layout, Part, is_nested, leaves, nested_like, packed
from vibe_rl.spaces.masks import MASK_KEY, choices, never_empty
from vibe_rl.types import PyTree, Transition

log = logging.getLogger("vibe_rl")

_FLAG = spaces.MultiBinary(())
_NUMBER = spaces.Box(-np.inf, np.inf, ())
_ROUNDING = 1e-6  # Of a Box's width: how far an action saved in another precision may overstep.


def array_name(head: str, part: Part) -> str:
    return f"{head}.{part.name}" if part.path else head


def looks_like_id(source: str) -> bool:
    return bool(re.fullmatch(r"[\w-]+(/[\w-]+)*-v\d+", source))


def read_steps(
    source: str, layout: Layout, decoder: ActionDecoder, *, masked: bool, outcomes: bool
) -> Transition:
    """The steps [rows] of a file or a Minari data set, in NumPy and on the agent's scale.

    Without `outcomes`, they have no reward or next observation, and their flags may be absent.
    """
    try:
        if Path(source).is_file():
            arrays = read_npz(Path(source))
        elif Path(source).is_dir() or looks_like_id(source):
            arrays = read_minari(source)
        else:
            raise UsageError("there is no such file, and it is no Minari id.")
        return _Reader(arrays, layout, decoder, masked).steps(outcomes)
    except (UsageError, OSError) as error:
        problem = f"{error.strerror}." if isinstance(error, OSError) and error.strerror else error
        raise UsageError(f"Cannot use the data set {source}: {problem}") from None


class _Reader:
    def __init__(
        self, arrays: Arrays, layout: Layout, decoder: ActionDecoder, masked: bool
    ) -> None:
        self._arrays, self._layout, self._decoder, self._masked = arrays, layout, decoder, masked
        self._actions = {array_name("actions", x): x.space for x in leaves(decoder.space)}
        self._rows = len(np.atleast_1d(self._named(next(iter(self._actions)))))
        if not self._rows:
            raise UsageError("actions has no rows.")

    def steps(self, outcomes: bool) -> Transition:
        mask, action = self._mask(""), self._decoder.encode(self._members())
        obs = self._observation("", mask)
        if mask is not None:
            self._refuse_forbidden(action, mask)
        flags = [
            self._column(name, _FLAG) != 0
            if outcomes or name in self._arrays
            else np.zeros(self._rows, bool)
            for name in ("terminations", "truncations")
        ]
        reward: Any = self._column("rewards", _NUMBER).astype(np.float32) if outcomes else None
        after = self._observation("next_", self._mask("next_")) if outcomes else None
        return Transition(obs, action, reward, after, *flags)  # type: ignore[arg-type]

    def _refuse_forbidden(self, action: np.ndarray, mask: np.ndarray) -> None:
        counts = np.array(choices(self._decoder.space))
        indices = action.reshape(self._rows, -1)[:, : len(counts)].astype(int)
        allowed = never_empty(mask, self._decoder.space, np)
        forbidden = ~np.take_along_axis(allowed, indices + counts.cumsum() - counts, axis=1)
        for name, space in self._actions.items():
            own, forbidden = np.split(forbidden, [len(choices(space))], axis=1)
            _refuse(name, own, self._arrays[name], "which its mask forbids")

    def _members(self) -> Any:
        return nested_like(
            self._decoder.space, itertools.starmap(self._action, self._actions.items())
        )

    def _action(self, name: str, space: Any) -> np.ndarray:
        values = self._column(name, space)
        if isinstance(space, spaces.Box):
            low, high = (bound.astype(np.float64)[None] for bound in (space.low, space.high))
            slack = _ROUNDING * np.nan_to_num(high - low, posinf=0.0).clip(max=1e6)
            outside = (values < low - slack) | (values > high + slack)
            _refuse(name, outside, values, f"which is outside the action space {space}")
        return values

    def _observation(self, prefix: str, mask: np.ndarray | None) -> PyTree:
        parts = [
            self._column(array_name(f"{prefix}observations", part), part.space).astype(dtype)
            for part, dtype in zip(self._layout.parts, self._layout.dtypes, strict=True)
        ]
        return packed(parts, mask)

    def _mask(self, prefix: str) -> np.ndarray | None:
        size = sum(choices(self._decoder.space))
        own, observed = f"{prefix}action_masks", f"{prefix}observations.{MASK_KEY}"
        if not self._masked:
            if own in self._arrays:
                log.warning("The data set's %s is left out: the environment has no masks.", own)
            return None
        if own in self._arrays:
            return self._column(own, spaces.MultiBinary(size)) != 0
        if observed in self._arrays:  # Of a stack of frames, the newest counts.
            values = self._column(observed, self._layout.space[MASK_KEY])
            return values.reshape(self._rows, -1)[:, -size:] > 0
        if is_nested(self._decoder.space) and (parts := self._part_masks(own, observed)):
            return np.concatenate(parts, axis=1)
        log.warning("The data set has no %s, so every action counts as allowed there.", own)
        return np.ones((self._rows, size), bool)

    def _part_masks(self, *heads: str) -> list[np.ndarray]:
        """Masks that are nested like the action, or none if no part has one."""
        masks, found = [], False
        for part in leaves(self._decoder.space):
            size = sum(choices(part.space))
            names = [name for head in heads if (name := array_name(head, part)) in self._arrays]
            found |= bool(names)
            flags = self._column(names[0], spaces.MultiBinary(size)) if names and size else 1
            masks.append(np.broadcast_to(flags != 0, (self._rows, size)))
        return masks if found else []

    def _named(self, name: str) -> np.ndarray:
        if name not in self._arrays:
            found = ", ".join(self._arrays) or "none"
            raise UsageError(f"it has no array {name}. Its arrays are: {found:.300}.")
        return self._arrays[name]

    def _column(self, name: str, space: Any) -> np.ndarray:
        """One value of `space` for each row. Axes of length 1 may be missing or added."""
        values, shape = self._named(name), (self._rows, *space.shape)
        if values.dtype.kind not in "biuf":
            raise UsageError(f"{name} must hold numbers, but holds {values.dtype}.")
        if values.shape[:1] != shape[:1] or _long(values.shape) != _long(shape):
            raise UsageError(
                f"{name} has the shape {values.shape}, but must have {shape}: one row for each of "
                f"the {self._rows:,} actions."
            )
        values = values.reshape(shape)
        if values.dtype.kind == "f":
            too_large = ~(np.abs(values) <= np.finfo(np.float32).max)
            _refuse(name, too_large, values, "which is no finite float32")
        if np.dtype(space.dtype).kind != "f":
            low, high = _whole_range(space)
            outside = (values < low) | (values > high)
            outside |= values.dtype.kind == "f" and values % 1 != 0
            kind = "true or false" if isinstance(space, spaces.MultiBinary) else f"in {space}"
            _refuse(name, outside, values, f"which is not {kind}")
        return values


def _long(shape: tuple[int, ...]) -> list[int]:
    return [length for length in shape if length != 1]


def _whole_range(space: Any) -> tuple[Any, Any]:
    """Environments overstep the bounds of a Box, so there it is what the dtype holds."""
    if isinstance(space, spaces.Discrete | spaces.MultiDiscrete):
        count = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return space.start, space.start + (count - 1)
    if isinstance(space, spaces.MultiBinary) or space.dtype == bool:
        return 0, 1
    return np.iinfo(space.dtype).min, np.iinfo(space.dtype).max


def _refuse(name: str, bad: np.ndarray, values: np.ndarray, reason: str) -> None:
    if bad.any():
        first = np.unravel_index(bad.argmax(), bad.shape)
        value = values.reshape(bad.shape)[first]
        raise UsageError(f"{name} holds {value} in row {first[0]}, {reason}.")
