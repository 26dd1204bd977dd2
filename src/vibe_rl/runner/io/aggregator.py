"""Turns reports into log rows. The rows do not depend on where chunks were cut."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from vibe_rl.runner.report import Report, Row, logged, short

# With more episodes than this between two log points, one row holds their means.
MAX_EPISODE_ROWS = 200


@dataclasses.dataclass
class Window:
    """What has happened since the last log point. It is plain JSON, so checkpoints can hold it."""

    episodes: int = 0
    episode_rows: list[Row] = dataclasses.field(default_factory=list)
    episode_sums: dict[str, list[float]] = dataclasses.field(default_factory=dict)
    metric_sums: dict[str, list[float]] = dataclasses.field(default_factory=dict)


class LogAggregator:
    def __init__(self, *, batch: int, interval: int, gauges: tuple[str, ...]) -> None:
        self._batch, self._interval, self._gauges = batch, interval, gauges
        self.window = Window()

    def rows(
        self, report: Report, start: int, times: tuple[float, float], closing: Row | None
    ) -> list[Row]:
        """The rows of a chunk that began at step `start` and took from `times[0]` to `times[1]`.

        `closing` makes the chunk's end a log point, and is added to that row.
        """
        count = len(report.metrics.get("updates", ()))
        if count == 0:
            return []
        steps = start + self._batch * np.arange(count + 1)
        points = set((np.flatnonzero(np.diff(steps // self._interval)) + 1).tolist())
        points |= set() if closing is None else {count}
        sps = count * self._batch / max(times[1] - times[0], 1e-9)

        def stamp(step: int) -> Row:
            return {"step": step, "wall_time": round(times[0] + (step - start) / sps, 4)}

        names = [name for name in report.metrics if name not in ("updates", *self._gauges)]
        table = np.array([report.metrics[name] for name in names], np.float64).reshape(-1, count).T
        latest = [name for name in self._gauges if name in report.metrics]
        trained = report.metrics["updates"] > 0
        rows, done = [], 0
        for end in sorted(points | {count}):
            self._add_episodes(report, start, done * self._batch, end * self._batch, stamp)
            self._add_metrics(names, table[done:end][trained[done:end]])
            done = end
            if end in points:
                gauges = {name: short(report.metrics[name][end - 1]) for name in latest}
                row = stamp(int(steps[end])) | self._means() | gauges | {"sps": round(sps, 1)}
                if closing and end == count:
                    row |= closing
                rows += [*self.window.episode_rows, row]
                self.window = Window()
        return rows

    def _add_episodes(
        self, report: Report, start: int, after: int, until: int, stamp: Callable[[int], Row]
    ) -> None:
        low, high = np.searchsorted(report.episode_steps, (after, until), side="right").tolist()
        if low == high:
            return
        window = self.window
        window.episodes += high - low
        columns = {name: values[low:high] for name, values in report.episodes.items()}
        for name, values in columns.items():
            _add(window.episode_sums, name, values.astype(np.float64))
        if window.episodes > MAX_EPISODE_ROWS:
            window.episode_rows = []
            return
        lists = [logged(values) for values in columns.values()]
        for step, *numbers in zip(report.episode_steps[low:high].tolist(), *lists, strict=True):
            row = stamp(start + step)
            for name, value in zip(columns, numbers, strict=True):
                if math.isfinite(value):
                    row[name] = int(value) if name == "episode_length" else value
            window.episode_rows.append(row)

    def _add_metrics(self, names: list[str], table: np.ndarray) -> None:
        """Add the rows of `table`, which has a column for each name. As in `_add`, one by one."""
        if len(table):
            sums = self.window.metric_sums
            before = [sums.get(name, (0.0, 0)) for name in names]
            totals = np.concatenate([[[total for total, _ in before]], table]).cumsum(axis=0)[-1]
            for name, total, (_, count) in zip(names, totals.tolist(), before, strict=True):
                sums[name] = [total, count + len(table)]

    def _means(self) -> Row:
        window = self.window
        merged = window.episodes > MAX_EPISODE_ROWS
        sums = (window.episode_sums if merged else {}) | window.metric_sums
        means = {name: short(total / count) for name, (total, count) in sums.items()}
        return means | ({"episodes": window.episodes} if merged else {})


def _add(sums: dict[str, list[float]], name: str, values: np.ndarray) -> None:
    if len(values := values[np.isfinite(values)]):
        total, count = sums.get(name, (0.0, 0))
        # One by one: `sum` adds in pairs, so its rounding would depend on the chunks.
        total = np.add.accumulate(np.concatenate([[total], values]))[-1]
        sums[name] = [float(total), count + len(values)]
