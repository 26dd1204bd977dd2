"""Messages between two processes, whose large arrays go through shared memory."""

import itertools
import multiprocessing
import pickle
from multiprocessing.connection import Connection
from typing import Any

from vibe_rl.workers import shared_bytes

_SMALL = 1024  # Bytes that are quicker to send with the message itself.


class Channel:
    """One end. The two take turns, so they share one buffer. What does not fit takes the pipe."""

    def __init__(self, pipe: Connection, memory: Any) -> None:
        self.pipe, self._memory = pipe, memory

    def send(self, message: Any) -> None:
        memory, ends = memoryview(self._memory).cast("B"), [0]

        def stays_in_message(buffer: pickle.PickleBuffer) -> bool:
            data = buffer.raw()
            if len(data) <= _SMALL or ends[-1] + len(data) > len(memory):
                return True
            ends.append(ends[-1] + len(data))
            memory[ends[-2] : ends[-1]] = data
            return False

        rest = pickle.dumps(message, 5, buffer_callback=stays_in_message)
        self.pipe.send_bytes(pickle.dumps((ends, rest)))

    def receive(self) -> Any:
        memory = memoryview(self._memory).cast("B")
        ends, rest = pickle.loads(self.pipe.recv_bytes())
        copies = [bytearray(memory[start:end]) for start, end in itertools.pairwise(ends)]
        return pickle.loads(rest, buffers=copies)


def channel_pair(size: int) -> tuple[Channel, Channel]:
    memory = shared_bytes(size)
    ours, theirs = multiprocessing.Pipe()
    return Channel(ours, memory), Channel(theirs, memory)  # type: ignore[arg-type]
