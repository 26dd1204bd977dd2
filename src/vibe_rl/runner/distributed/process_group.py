"""The processes that train one run together, and the messages between them.

Every process makes the same calls in the same order. Only process 0 touches the disk.
One that fails says so in place of its next message, so the others stop with it and none hangs.
"""

import json
from collections.abc import Callable
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from vibe_rl.errors import (
    Interrupted,
    NonFiniteError,
    ProcessError,
    RunExistsError,
    StorageError,
    UsageError,
)
from vibe_rl.types import PyTree

T = TypeVar("T")

_FIRST_BLOCK = 2**12  # Bytes. Most messages fit, and take one round.
_LARGEST_BLOCK = 2**24  # So that sending a replay buffer takes little of a device's memory.
_SIZE, _TEXT_SIZE = slice(0, 8), slice(8, 16)
_OWN_ERRORS = (RunExistsError, UsageError, StorageError, NonFiniteError)


class ProcessGroup:
    """With one process, every method is a plain call."""

    def __init__(self, size: int = 1, rank: int = 0) -> None:
        self.size, self.rank, self.is_primary = size, rank, rank == 0
        self.stopped = False  # Whether every process has heard of a failure.

    def all_gather(self, value: T) -> list[T]:
        """Each process's `value`, which must fit in JSON."""
        return [value] if self.size == 1 else [text for text, _ in self._exchange(value)]

    def barrier(self) -> None:
        """Wait for every process. If one has failed, the others raise here."""
        self.all_gather(None)

    def on_primary(self, work: Callable[[], T]) -> T:
        """Do `work` in process 0, and give its result to all."""
        return self.all_gather(work() if self.is_primary else None)[0]  # type: ignore[return-value]

    def all_gather_arrays(self, tree: PyTree) -> list[PyTree]:
        """Each process's `tree` of NumPy arrays. All have the same shapes."""
        leaves, structure = jax.tree.flatten(tree)
        found = self._exchange(None, b"".join(leaf.tobytes() for leaf in leaves))
        return [jax.tree.unflatten(structure, _arrays(data, leaves)) for _, data in found]

    def gather(self, array: jax.Array) -> np.ndarray | None:
        """The whole of an array that spans processes, for process 0 alone."""
        if array.is_fully_replicated:
            return np.asarray(array.addressable_data(0)) if self.is_primary else None
        own = [shard for shard in array.addressable_shards if shard.replica_id == 0]
        places = [[(part.start, part.stop) for part in shard.index] for shard in own]
        sent = b"".join(np.asarray(shard.data).tobytes() for shard in own)
        found = self._exchange(places, sent, keep=self.is_primary)
        if not self.is_primary:
            return None
        whole = np.empty(array.shape, array.dtype)
        for places, data in found:
            views = [whole[tuple(slice(*part) for part in place)] for place in places]
            for view, values in zip(views, _arrays(data, views), strict=True):
                view[...] = values
        return whole

    def broadcast(self, array: np.ndarray) -> np.ndarray:
        """Process 0's array. The others give one of the same shape and dtype."""
        data = self._exchange(None, array.tobytes() if self.is_primary else b"")[0][1]
        return _arrays(data, [array])[0]

    def announce(self, error: BaseException) -> None:
        """Make the others raise too."""
        self._transfer(_encoded({"error": _described(error)}, b""), keep=True)
        self.stopped = True

    def _exchange(
        self, value: Any, data: bytes = b"", *, keep: bool = True
    ) -> list[tuple[Any, memoryview]]:
        found = []
        for rank, message in enumerate(self._transfer(_encoded({"value": value}, data), keep)):
            end = _TEXT_SIZE.stop + int.from_bytes(message[_TEXT_SIZE])
            # An error always fits in the first block, which is all that is sure to be kept.
            text = json.loads(message[_TEXT_SIZE.stop : end]) if end <= len(message) else {}
            if "error" in text:
                self.stopped = True
                raise _raised(rank, *text["error"])
            found.append((text.get("value"), memoryview(message)[end:]))
        return found

    def _transfer(self, message: bytes, keep: bool) -> list[bytearray]:
        def blocks(start: int, size: int) -> list[bytes]:
            block = np.frombuffer(message[start : start + size].ljust(size, b"\0"), np.uint8)
            return [row.tobytes() for row in multihost_utils.process_allgather(block)]

        found = list(map(bytearray, blocks(0, _FIRST_BLOCK)))
        sizes = [int.from_bytes(first[_SIZE]) for first in found]
        # Each size of block is compiled once, so there are only a few.
        step = min(2 ** max(sizes).bit_length(), _LARGEST_BLOCK)
        for start in range(_FIRST_BLOCK, max(sizes), step):
            for known, size, more in zip(found, sizes, blocks(start, step), strict=True):
                if keep and start < size:
                    known += more
        return found


def _encoded(text: dict[str, Any], data: bytes) -> bytes:
    head = json.dumps(text).encode()
    size = _TEXT_SIZE.stop + len(head) + len(data)
    return b"".join([size.to_bytes(8), len(head).to_bytes(8), head, data])


def _arrays(data: memoryview, likes: list[np.ndarray]) -> list[np.ndarray]:
    arrays, start = [], 0
    for like in likes:
        part = data[start : start + like.nbytes]
        arrays.append(np.frombuffer(part, like.dtype).reshape(like.shape).copy())
        start += like.nbytes
    return arrays


def _described(error: BaseException) -> tuple[str, str, int | None]:
    kind = next((own for own in _OWN_ERRORS if isinstance(error, own)), type(error))
    text = str(error)[:_FIRST_BLOCK]
    while len(json.dumps(text)) > _FIRST_BLOCK // 2:
        text = text[: len(text) // 2]
    return kind.__name__[:100], text, getattr(error, "signal_number", None)


def _raised(rank: int, name: str, text: str, signal_number: int | None) -> BaseException:
    for kind in _OWN_ERRORS:
        if kind.__name__ == name:
            return kind(f"In process {rank}: {text}")
    if signal_number is not None:
        return Interrupted(text, signal_number)
    return ProcessError(f"Process {rank} failed with {name}: {text}")
