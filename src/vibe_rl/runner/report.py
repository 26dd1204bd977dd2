"""What a chunk of training tells the host."""

import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

Row = dict[str, Any]  # Of the log.


class Fault(enum.IntEnum):
    """Where a NaN or an infinity first appeared."""

    NONE = 0
    OBSERVATION = 1
    ACTION = 2
    REWARD = 3


class Report(NamedTuple):
    """What happened in a chunk, on the host. Steps count from the start of the chunk."""

    metrics: dict[str, np.ndarray]  # One value for each iteration.
    episode_steps: np.ndarray  # When each episode ended, in order.
    episodes: dict[str, np.ndarray]  # Return, length and info of each; NaN where one has none.
    fault: tuple[int, Fault] | None
    error: BaseException | None = None  # What ended the chunk early. The state is still whole.
    # To explain a fault with. The next chunk may consume or change them.
    observations: Sequence[Any] = ()  # Packed batches of the latest, before any rounding.
    open_returns: Any = ()  # Of the unfinished episodes.

    def head(self, iterations: int, batch: int) -> "Report":
        """The report of the first `iterations` alone."""
        kept = self.episode_steps <= iterations * batch
        metrics = {name: values[:iterations] for name, values in self.metrics.items()}
        episodes = {name: values[kept] for name, values in self.episodes.items()}
        return Report(metrics, self.episode_steps[kept], episodes, None)


# Told of every chunk: the step that it reached, its report and the rows that it added to the log.
Observer = Callable[[int, Report, list[Row]], None]


def short(value: float) -> float:
    """A statistic, rounded to the seven digits that float32 holds, or else to three decimals."""
    return float(f"{value:.7g}") if abs(value) < 1e4 else round(float(value), 3)


def column(values: list[float]) -> np.ndarray:
    """One value of each episode. Where float64 would round a whole number, they stay Python's."""
    wide = any(type(value) is int and abs(value) > 2**53 for value in values)
    return np.array(values, object if wide else None)


def logged(values: np.ndarray) -> list[float]:
    """Each value in full. Only float32 is shortened, or 0.1 would show as 0.10000000149."""
    return list(map(short, values.tolist())) if values.dtype == np.float32 else values.tolist()
