"""The files of a run: its log, policies, videos and checkpoints. Each of them is optional."""

import contextlib
import copy
import functools
import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, Self

from vibe_rl.checkpoint import CheckpointManager, initialize_checkpoint_dir, list_steps
from vibe_rl.env.host.global_random import global_generators_kept
from vibe_rl.errors import RunExistsError, StorageError, UsageError
from vibe_rl.files import exclusive
from vibe_rl.metrics import MetricsLogger, TensorBoardBackend, WandbBackend, truncate_metrics
from vibe_rl.plotting.painter import paint
from vibe_rl.policy.file import write_policy
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.replacing import Place, Replacement
from vibe_rl.runner.io import recovery
from vibe_rl.runner.io.recovery import Position, Snapshot, resumes_by_command
from vibe_rl.runner.plan import Plan
from vibe_rl.runner.report import Row
from vibe_rl.text import shell_word
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")


class Outputs(contextlib.ExitStack):
    """Entering takes the locks and refuses a clash with an earlier run. `start` begins writing.

    `config` is written as config.json. Without it, that file is the caller's and stays as it is.
    Of several processes, only process 0 has any files.
    """

    def __init__(
        self,
        plan: Plan,
        run: RunDir | None,
        checkpoint_dir: Path | None,
        config: dict[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self._plan, self._config = plan, config
        self._place, self._group = run, plan.placement.group
        self.saving = checkpoint_dir is not None
        self.run, self.checkpoint_dir = (
            (run, checkpoint_dir) if self._group.is_primary else (None, None)
        )
        self._manager: CheckpointManager | None = None
        self._logger: MetricsLogger | None = None
        self._resuming = False
        self._files = Place(self.run, self.checkpoint_dir)
        self._replacement = Replacement(())
        self._opening: Callable[[], None] | None = None

    def __enter__(self) -> Self:
        run, directory, runner = self.run, self.checkpoint_dir, self._plan.runner
        if not self._group.is_primary:
            return self
        if runner.resume and directory is None:
            raise UsageError("runner.resume needs runner.checkpoint_dir.")
        for name in ("video", "tensorboard", "wandb"):
            if run is None and getattr(runner, name):
                raise UsageError(f"runner.{name} needs a run_dir to write to.")
        with contextlib.ExitStack() as stack:
            if run is not None:
                stack.enter_context(exclusive(run.create()))
                self._check_earlier_run(run)
            if directory is not None and (run is None or directory.resolve() != run.root.resolve()):
                stack.enter_context(exclusive(directory))
            if runner.overwrite:
                self._replacement = stack.enter_context(Replacement([self._files]))
            if directory is not None:
                manager, found = initialize_checkpoint_dir(
                    directory,
                    resume=runner.resume or runner.overwrite,  # Neither deletes anything here.
                    max_to_keep=runner.max_checkpoints,
                )
                self._manager = stack.enter_context(manager)
                self._resuming = found and runner.resume
            self.push(stack.pop_all())
        return self

    def start(self, fresh: Callable[[], Snapshot]) -> tuple[Snapshot, Position]:
        """The state to train from, with every file brought back to that moment."""
        resuming = self._group.on_primary(lambda: self._resuming)
        snapshot, position = fresh(), Position()
        if resuming:
            snapshot, position = recovery.restore(self._manager, self._plan, snapshot)
        # By then, the position has moved on. An old run stays until there is something to write.
        self._opening = functools.partial(self._open, snapshot.best_policy, copy.copy(position))
        if not self._replacement.pending:
            self._begin()
        return snapshot, position

    def _begin(self) -> None:
        if (opening := self._opening) is not None:
            self._opening = None
            opening()

    def _open(self, best_policy: PyTree, position: Position) -> None:
        run = self.run
        if self._replacement.pending:
            own = run and self._config is None and run.config_path.exists() and run.load_config()
            self._replacement.begin()
            if run and own:
                run.save_config(own)
        if run is None:
            return
        if self._config is not None:
            run.save_config(self._config)
        size = run.log_path().stat().st_size if run.log_path().exists() else 0
        if position.log_bytes not in (None, size):
            truncate_metrics(run.log_path(), position.log_bytes or 0)
            if size > (position.log_bytes or 0):
                step = position.iteration * self._plan.batch
                log.info("Dropped the log's rows after step %d; training writes them again.", step)
        if position.best_step is None:
            run.best_policy_path.unlink(missing_ok=True)
        else:
            self.write_policy(best_policy, position.best_step, best=True)
        backends = self._backends(run, position.logged_step + 1)
        self._logger = self.enter_context(MetricsLogger(run.log_path(), backends=backends))

    def write_rows(self, rows: list[Row]) -> None:
        self._begin()
        if self._logger is not None:
            self._logger.write_rows(rows)

    def write_policy(self, weights: PyTree, step: int, *, best: bool = False) -> None:
        self._begin()
        if self.run is not None:
            path = self.run.best_policy_path if best else self.run.policy_path
            write_policy(path, self._plan.agent, weights, self._plan.origin(step))

    def write_video(self, weights: PyTree, step: int) -> None:
        if self.run is not None and self._plan.recorder is not None:
            with global_generators_kept():
                self._plan.recorder.record(weights, self.run.video_path(step))

    def write_curve(self) -> None:
        if self.run is None:
            return
        try:
            paint(self.run.root, self.run.artifacts / "reward_curve.png")
        except StorageError:
            raise
        except Exception as error:  # The caller must still get the result.
            log.warning("The reward curve could not be drawn: %s", error)

    def write_checkpoint(self, snapshot: Snapshot, position: Position, *, keep: bool) -> None:
        """Start a write in the background. The log reaches the disk first."""
        self._begin()
        if self._manager is not None:
            step = position.iteration * self._plan.batch
            position.log_bytes = None if self._logger is None else self._logger.sync()
            metadata = recovery.metadata(self._plan, position)
            self._manager.save(step, snapshot, metadata=metadata, force=True, keep=keep)
            if position.best_step == step:
                self._manager.mark_best(step)

    def wait(self) -> None:
        if self._manager is not None:
            self._manager.wait()

    def discard_replaced(self) -> None:
        self._files.discard_replaced()

    @property
    def replaces_a_run(self) -> bool:
        return self._replacement.pending or bool(self._files.replaced())

    def saved_step(self) -> int | None:
        """That of this run's latest checkpoint on disk."""
        if self.checkpoint_dir is None or self._replacement.pending:
            return None
        return max(list_steps(self.checkpoint_dir), default=None)

    def how_to_resume(self) -> str:
        if self._plan.runner.overwrite and not self.saved_step():
            return "the same command or call"
        if self._config is not None and resumes_by_command(self._config):
            encoder = self._config["encoder"]
            more = f" --encoder MODULE:{encoder}" if encoder else ""
            if self._group.size > 1:
                more += " in each process, with its --runner.coordinator and process flags"
            return f"vibe-rl resume {shell_word(self._place)}{more}"
        return "the same call with runner.resume set"

    def _check_earlier_run(self, run: RunDir) -> None:
        runner = self._plan.runner
        earlier = None
        if self._config is not None and run.config_path.exists():
            earlier = run.load_config()
            if "library_version" not in earlier:
                raise UsageError(
                    f"{run.config_path} is not a run's own config, and training would replace it. "
                    "Move it, or choose another directory."
                )
        if runner.overwrite:
            return
        if not runner.resume:
            results = (run.log_path(), run.policy_path)
            if run.has_run() if self._config else any(path.exists() for path in results):
                raise RunExistsError(
                    f"{run} already holds a run. Continue it with runner.resume, replace it with "
                    "runner.overwrite, or choose another directory."
                )
        elif self.checkpoint_dir is not None and not list_steps(self.checkpoint_dir):
            if run.policy_path.exists():
                raise UsageError(
                    f"{run} has finished, but {self.checkpoint_dir} holds no checkpoint to "
                    "continue from. Restore the checkpoints, or start a new run."
                )
            if earlier is not None and self._config is not None:
                recovery.check_unchanged(earlier, self._config, run)
                place = earlier["runner"]["checkpoint_dir"]
                moved = place != self._config["runner"]["checkpoint_dir"]
                if moved or (place is not None and not self.checkpoint_dir.exists()):
                    raise UsageError(
                        f"{self.checkpoint_dir} holds no checkpoint; the run saved them in "
                        f"{run / (place or 'checkpoints')}. Say where they are with "
                        "runner.checkpoint_dir, or start again with runner.overwrite."
                    )
                log.info("%s has no checkpoint yet, so it starts again from step 0.", run)
        if earlier and self._config and earlier.get("eval_env") and not self._config["eval_env"]:
            raise UsageError(f"{run} was evaluated on an eval_env. Resume it from Python with one.")

    def _backends(self, run: RunDir, first_step: int) -> list[Any]:
        runner, config = self._plan.runner, self._plan.record()
        wanted: dict[str, Callable[[], Any]] = {}
        if runner.tensorboard:
            purge = first_step if runner.resume else None
            wanted["TensorBoard"] = functools.partial(
                TensorBoardBackend, run.logs, purge_step=purge
            )
        if runner.wandb:
            options: dict[str, Any] = {"name": run.root.resolve().name, "allow_val_change": True}
            wanted["Weights & Biases"] = functools.partial(
                WandbBackend, runner.wandb_project, config=config, run_dir=run.root, **options
            )
        backends = []
        for name, start in wanted.items():
            try:
                backends.append(start())
            except Exception as error:  # A dashboard is never worth a run.
                log.warning("Training goes on without %s: %s", name, error)
        return backends
