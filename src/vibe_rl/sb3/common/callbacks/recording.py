"""Callbacks that save the model, log episodes and show progress."""

import os
import sys
import time
import weakref
from pathlib import Path
from typing import Any

from vibe_rl.env.host.pools import numeric_info
from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.callbacks.base import BaseCallback, EveryNTimesteps
from vibe_rl.sb3.common.printing import say, silence
from vibe_rl.text import printable

_ADDED_BY_VEC_ENV = ("TimeLimit.truncated", "terminal_observation")


class CheckpointCallback(BaseCallback):
    """Saves `<name_prefix>_<timesteps>_steps.zip` every `save_freq` steps of the VecEnv.

    The other files end in `.pkl`, as scripts look for them under that name. None is a pickle.
    """

    def __init__(
        self,
        save_freq: int,
        save_path: str | os.PathLike[str],
        name_prefix: str = "rl_model",
        save_replay_buffer: bool = False,
        save_vecnormalize: bool = False,
        verbose: int = 0,
    ) -> None:
        super().__init__(verbose)
        if not save_freq >= 1:
            raise UsageError(f"save_freq must be 1 or more, not {save_freq}.")
        self.save_freq, self.save_path, self.name_prefix = save_freq, save_path, name_prefix
        self.save_replay_buffer, self.save_vecnormalize = save_replay_buffer, save_vecnormalize

    def _init_callback(self) -> None:
        Path(self.save_path).mkdir(parents=True, exist_ok=True)

    def _checkpoint_path(self, checkpoint_type: str = "", extension: str = "") -> str:
        name = f"{self.name_prefix}_{checkpoint_type}{self.num_timesteps}_steps.{extension}"
        return str(Path(self.save_path, name))

    def _on_step(self) -> bool:
        if self.n_calls % self.save_freq:
            return True
        model = self.model
        savers = {self._checkpoint_path("", "zip"): model.save}
        if self.save_replay_buffer and hasattr(model, "save_replay_buffer"):
            savers[self._checkpoint_path("replay_buffer_", "pkl")] = model.save_replay_buffer
        if self.save_vecnormalize and (normalizer := model.get_vec_normalize_env()) is not None:
            savers[self._checkpoint_path("vecnormalize_", "pkl")] = normalizer.save
        for path, save in savers.items():
            save(path)
            if self.verbose >= 2:
                say(f"Saved {printable(path)}")
        return True


class TensorboardCallback(BaseCallback):
    """Records each number in an episode's last info as `info/<name>`, a mean between two dumps."""

    def _on_step(self) -> bool:
        for done, info in zip(self.locals["dones"], self.locals["infos"], strict=True):
            if done:
                for name, value in numeric_info(info).items():
                    if name not in _ADDED_BY_VEC_ENV:
                        self.logger.record_mean(f"info/{name}", value)
        return True


class ProgressBarCallback(BaseCallback):
    """A bar on standard error, as `learn(progress_bar=True)` shows."""

    def _on_training_start(self) -> None:
        from rich import console, progress

        class Console(console.Console):
            def on_broken_pipe(self) -> None:  # Its own ends the process.
                self.quiet = True
                silence(self.file)  # type: ignore[arg-type]

        # What is piped must not move to standard error.
        on_screen = sys.stdout is not None and not sys.stdout.closed and sys.stdout.isatty()
        self._bar: Any = progress.Progress(
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeElapsedColumn(),
            progress.TimeRemainingColumn(),
            console=Console(stderr=True),
            auto_refresh=False,
            redirect_stdout=on_screen,
        )
        self._first, self._due = self.num_timesteps, 0.0
        self._task = self._bar.add_task("", total=int(self.locals["total_timesteps"]) - self._first)
        self._bar.start()
        # The terminal gets its cursor back even if training ends in an exception.
        self._stop = weakref.finalize(self, self._bar.stop)

    def _on_step(self) -> bool:
        if time.monotonic() >= self._due:
            self._draw()
        return True

    def _on_training_end(self) -> None:
        self._draw()
        self._stop()

    def _draw(self) -> None:
        self._bar.update(self._task, completed=self.model.num_timesteps - self._first, refresh=True)
        self._due = time.monotonic() + 0.1


class LogEveryNTimesteps(EveryNTimesteps):
    """Writes the model's log every `n_steps` timesteps, as with `learn(log_interval=None)`."""

    def __init__(self, n_steps: int) -> None:
        super().__init__(n_steps, None)

    def _on_event(self) -> bool:
        self.model.dump_logs()
        return True
