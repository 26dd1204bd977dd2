"""The return, length and time of each episode, in `info` and in a CSV file."""

import csv
import importlib
import json
import os
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.files import writing
from vibe_rl.sb3.common.monitor_file import MonitorFile, read_monitor_file
from vibe_rl.sb3.common.wrappers import checked_env

__all__ = [
    "LoadMonitorResultsError",
    "Monitor",
    "ResultsWriter",
    "get_monitor_files",
    "load_results",
]


class LoadMonitorResultsError(UsageError):
    """A folder has no monitor file, or a damaged one."""


class Monitor(gymnasium.Wrapper):
    """Ends each episode with info["episode"]: return "r", length "l" and seconds so far "t".

    `info_keywords` names entries of the last info to add to it, and `reset_keywords` arguments of
    `reset`. With `filename`, each episode is also a row of `<filename>.monitor.csv`, or of
    `monitor.csv` if that is a folder.
    """

    EXT = "monitor.csv"

    def __init__(
        self,
        env: gymnasium.Env,
        filename: str | os.PathLike[str] | None = None,
        allow_early_resets: bool = True,
        reset_keywords: Sequence[str] = (),
        info_keywords: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        super().__init__(checked_env(env))
        self.t_start = time.time()
        self.allow_early_resets = allow_early_resets
        self.reset_keywords, self.info_keywords = reset_keywords, info_keywords
        self.results_writer = None
        if filename is not None:
            header = {"t_start": self.t_start, "env_id": str(env.spec and env.spec.id)}
            keys = (*reset_keywords, *info_keywords)
            self.results_writer = ResultsWriter(filename, header, keys, override_existing)
            self.t_start = self.results_writer.t_start
        self.rewards: list[float] = []
        self.episode_returns: list[float] = []
        self.episode_lengths: list[int] = []
        self.episode_times: list[float] = []
        self.current_reset_info: dict[str, Any] = {}
        self.needs_reset, self.total_steps = True, 0

    def reset(self, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        if not self.needs_reset and not self.allow_early_resets:
            raise RuntimeError("The episode has not ended. Pass allow_early_resets=True to reset.")
        for key in self.reset_keywords:
            if kwargs.get(key) is None:
                raise UsageError(f"reset_keywords names {key!r}, so pass it to reset.")
            self.current_reset_info[key] = kwargs[key]
        self.rewards, self.needs_reset = [], False
        return self.env.reset(**kwargs)

    def step(self, action: Any) -> Any:
        if self.needs_reset:
            raise RuntimeError("No episode is under way. Call reset before step.")
        result = self.env.step(action)
        if len(result) != 5:
            return result  # The VecEnv says what is wrong with it.
        obs, reward, terminated, truncated, info = result
        self.rewards.append(float(reward.item() if type(reward) is np.ndarray else reward))
        self.total_steps += 1
        if not (terminated or truncated):
            return result
        self.needs_reset = True
        total, length, seconds = sum(self.rewards), len(self.rewards), time.time() - self.t_start
        self.episode_returns.append(total)
        self.episode_lengths.append(length)
        self.episode_times.append(seconds)
        episode = episode_summary(total, length, seconds, info, self.info_keywords)
        episode |= self.current_reset_info
        if self.results_writer is not None:
            self.results_writer.write_row(episode)
        # A copy: in a dict that the environment reuses, "episode" would show at every later step.
        return obs, reward, terminated, truncated, {**info, "episode": episode}

    def get_total_steps(self) -> int:
        return self.total_steps

    def get_episode_rewards(self) -> list[float]:
        return self.episode_returns

    def get_episode_lengths(self) -> list[int]:
        return self.episode_lengths

    def get_episode_times(self) -> list[float]:
        return self.episode_times


def has_monitor(env: Any) -> bool:
    """Whether an environment, or each in a VecEnv, has our Monitor or Stable-Baselines3's."""
    has = env.has_wrapper_attr if isinstance(env, gymnasium.Env) else env.has_attr
    return has("get_episode_rewards") and has("get_episode_times")


def episode_summary(
    total: Any, length: Any, seconds: float, info: Mapping[str, Any], keys: Sequence[str]
) -> dict[str, Any]:
    episode = {"r": round(float(total), 6), "l": int(length), "t": round(seconds, 6)}
    for key in keys:
        if key not in info:
            raise UsageError(
                f"info_keywords names {key!r}, but the episode's last info has only {list(info)}."
            )
        episode[key] = info[key]
    return episode


class ResultsWriter:
    """A monitor file: `#` and a JSON header, then CSV. It is open only while a row is written."""

    def __init__(
        self,
        filename: str | os.PathLike[str] = "",
        header: Mapping[str, Any] | None = None,
        extra_keys: Sequence[str] = (),
        override_existing: bool = True,
    ) -> None:
        name = os.fspath(filename)
        if Path(name).is_dir() or name.endswith(("/", os.sep)):
            name = str(Path(name, Monitor.EXT))
        elif not name.endswith(Monitor.EXT):
            name += f".{Monitor.EXT}"
        self.path = Path(name).resolve()
        self._columns = ["r", "l", "t", *extra_keys]
        self._separator = ","
        header = {"t_start": time.time(), **(header or {})}
        self.t_start: float = header["t_start"]
        """What the file's times count from. Added rows keep to it, so that they sort last."""
        if override_existing or not self.path.exists() or not self.path.stat().st_size:
            self._write("w", self._columns, f"#{json.dumps(header)}\n")
        else:
            self.t_start, self._separator, _ = _read(self.path)

    def write_row(self, epinfo: Mapping[str, Any]) -> None:
        self._write("a", [epinfo.get(key) for key in self._columns])

    def close(self) -> None:
        """There is nothing to flush."""

    def _write(self, mode: str, cells: Sequence[Any], before: str = "") -> None:
        with writing(self.path):
            if mode == "w":
                self.path.parent.mkdir(parents=True, exist_ok=True)
            with self.path.open(
                mode, newline="", encoding="utf-8", errors="backslashreplace"
            ) as file:
                file.write(before)
                csv.writer(file, delimiter=self._separator).writerow(cells)


def get_monitor_files(path: str | os.PathLike[str]) -> list[str]:
    return sorted(str(file) for file in Path(path).glob(f"*{Monitor.EXT}"))


def load_results(path: str | os.PathLike[str]) -> Any:
    """The episodes of every monitor file in a folder, in the order in which they ended.

    This is a DataFrame where pandas is installed, and otherwise a NumPy record array. Both give
    a column as `results.r` or `results["r"]`.
    """
    columns = read_columns(path)
    try:
        pandas = importlib.import_module("pandas")
    except ImportError:
        kinds = np.dtype([(name, column.dtype) for name, column in columns.items()])
        return np.rec.fromarrays(list(columns.values()), dtype=kinds)
    return pandas.DataFrame(columns)


def read_columns(path: str | os.PathLike[str]) -> dict[str, np.ndarray]:
    files = [_read(Path(name)) for name in get_monitor_files(path)]
    if not files:
        raise LoadMonitorResultsError(
            f"{os.fspath(path)} has no *{Monitor.EXT} file. "
            "Give that folder to Monitor, or to make_vec_env as monitor_dir."
        )
    first = min(start for start, _, _ in files)
    rows = [
        {"index": index, **row, "t": row["t"] + (start - first)}
        for start, _, own in files
        for index, row in enumerate(own)
    ]
    rows.sort(key=lambda row: row["t"])
    names = dict.fromkeys(["index", "r", "l", "t", *(name for row in rows for name in row)])
    return {name: np.array([row.get(name, np.nan) for row in rows]) for name in names}


def _read(path: Path) -> MonitorFile:
    try:
        return read_monitor_file(path)
    except UsageError as error:
        raise LoadMonitorResultsError(str(error)) from None
