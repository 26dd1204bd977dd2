"""Mirroring metrics in TensorBoard event files."""

import os
import re
import struct
import time
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

from vibe_rl.errors import StorageError
from vibe_rl.extras import missing
from vibe_rl.text import printable


class TensorBoardBackend:
    """Records each number in a row as a scalar at the row's `step`.

    With `purge_step`, TensorBoard hides the events that earlier writers left in `log_dir` at that
    step or later, as a resumed run needs.
    """

    # tensorboardX supplies the messages and the checksum, but not the writing. Its SummaryWriter
    # loses queued events on a kill, blocks for ever once a full disk has ended its thread, and
    # overwrites a file that was begun in the same second.

    def __init__(self, log_dir: str | os.PathLike[str], *, purge_step: int | None = None) -> None:
        try:
            from tensorboardX.proto import event_pb2
            from tensorboardX.record_writer import masked_crc32c
        except ImportError as error:
            raise missing("tensorboard", "Logging to TensorBoard", "tensorboardX") from error
        self._event = event_pb2.Event
        self._checksum = masked_crc32c
        self._step = 0
        directory = Path(log_dir)
        try:
            directory.mkdir(parents=True, exist_ok=True)
            self._file = _next_event_file(directory).open("xb")
            self._append(self._event(file_version="brain.Event:2"))
            if purge_step is not None:
                start = event_pb2.SessionLog(status=event_pb2.SessionLog.START)
                # TensorBoard takes the first start it sees for the run's own, and purges on
                # later ones only.
                for _ in range(2):
                    self._append(self._event(step=purge_step, session_log=start))
        except OSError as error:
            raise StorageError(
                f"Could not write TensorBoard events in {directory}: {error.strerror or error}."
            ) from error

    def write(self, row: Mapping[str, Any]) -> None:
        """Record a row. One without a step goes one step after the row before it."""
        step = row.get("step")
        self._step = self._step + 1 if step is None else int(step)
        event = self._event(step=self._step)
        for name, value in row.items():
            if name != "step" and isinstance(value, Real):
                event.summary.value.add(tag=printable(name), simple_value=float(value))
        self._append(event)

    def close(self) -> None:
        """Close the event file."""
        self._file.close()

    def _append(self, event: Any) -> None:
        event.wall_time = time.time()
        payload = event.SerializeToString()
        for part in (struct.pack("<Q", len(payload)), payload):
            self._file.write(part + struct.pack("<I", self._checksum(part)))
        self._file.flush()


def _next_event_file(directory: Path) -> Path:
    """Name a file that sorts after the others, since TensorBoard reads them in name order."""
    matches = (re.match(r"events\.out\.tfevents\.([0-9]+)", p.name) for p in directory.iterdir())
    stamp = max([int(time.time()), *(int(match[1]) + 1 for match in matches if match)])
    return directory / f"events.out.tfevents.{stamp}.vibe_rl"
