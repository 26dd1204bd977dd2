"""A callback that prints CleanRL's lines, and logs under its tags."""

import argparse
import contextlib
import logging
import os
import sys
from pathlib import Path
from typing import Any

from vibe_rl.metrics import TensorBoardBackend, WandbBackend
from vibe_rl.runner.callbacks import LogPoint

log = logging.getLogger("vibe_rl")

_LOSSES = {
    "value_loss": "critic_loss",
    "policy_loss": "actor_loss",
    "entropy": "entropy",
    "old_approx_kl": "old_approx_kl",
    "approx_kl": "approx_kl",
    "clipfrac": "clip_fraction",
    "explained_variance": "explained_variance",
}


class Reporter(contextlib.ExitStack):
    """The dashboards open at the first call, so that a refused run leaves nothing behind."""

    def __init__(self, folder: Path, flags: argparse.Namespace, config: dict[str, Any]) -> None:
        super().__init__()
        self._folder, self._flags, self._config = folder, flags, config
        self._backends: dict[str, Any] | None = None

    def __call__(self, point: LogPoint) -> None:
        lines, rows = [], []
        for episode in point.episodes:
            step, score, length = (episode[x] for x in ("step", "episode_return", "episode_length"))
            lines.append(
                f"global_step={step}, episodic_return={score:.6g}, episodic_length={int(length)}"
            )
            rows.append(
                {"step": step, "charts/episodic_return": score, "charts/episodic_length": length}
            )
        losses = {tag: point.metrics[metric] for tag, metric in _LOSSES.items()}
        sps = int(point.metrics["sps"])  # Not since the start, where compiling would swamp it.
        shown = ", ".join(f"{name}={value:.6g}" for name, value in losses.items())
        lines += [f"global_step={point.step}, {shown}", f"SPS: {sps}"]
        rows.append(
            {"step": point.step, "charts/SPS": sps, "charts/learning_rate": point.metrics["lr"]}
            | {f"losses/{name}": value for name, value in losses.items()}
        )
        print_safely("\n".join(lines))
        self._write(rows)

    def _write(self, rows: list[dict[str, Any]]) -> None:
        if self._backends is None:
            self._backends = self._open()
        for name, backend in list(self._backends.items()):
            try:
                for row in rows:
                    backend.write(row)
            except Exception as error:  # As in the driver, a dashboard is never worth a run.
                log.warning("Training goes on without %s: %s", name, error)
                del self._backends[name]

    def _open(self) -> dict[str, Any]:
        flags, folder, backends = self._flags, self._folder, {}
        requested: dict[str, Any] = {"TensorBoard": lambda: TensorBoardBackend(folder)}
        if flags.track:
            requested["Weights & Biases"] = lambda: WandbBackend(
                flags.wandb_project_name,
                entity=flags.wandb_entity,
                config=self._config,
                run_dir=folder,
                name=folder.name,
            )
        for name, start in requested.items():
            try:
                backends[name] = self.enter_context(contextlib.closing(start()))
            except Exception as error:
                log.warning("Training goes on without %s: %s", name, error)
        return backends


def print_safely(text: str) -> None:
    """Print at once. If the reader has left, as `| head` does, training goes on unheard."""
    try:
        print(text, flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
