"""A run that is under way: a chunk of iterations, and the host's work that follows it."""

import contextlib
import logging
import math
import time
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from vibe_rl.errors import Interrupted, NonFiniteError, ProcessError, StorageError, UsageError
from vibe_rl.policy.policy import Policy
from vibe_rl.runner.callbacks import Callback, LogPoint, Requests, changed, episode_rows
from vibe_rl.runner.divergence import first_non_finite
from vibe_rl.runner.episodes import EvalMetrics
from vibe_rl.runner.evaluator import Score
from vibe_rl.runner.io.aggregator import LogAggregator
from vibe_rl.runner.io.outputs import Outputs
from vibe_rl.runner.io.recovery import Position, Snapshot
from vibe_rl.runner.io.saver import Saver, host_copy
from vibe_rl.runner.plan import Plan
from vibe_rl.runner.report import Observer, Report, Row
from vibe_rl.runner.signals import StopRequest, interruptible
from vibe_rl.types import PyTree, RunState

log = logging.getLogger("vibe_rl")

_CHUNK_SECONDS = 1.0
SLOW_SECONDS = 5.0  # For one iteration.


class Outcome(NamedTuple):
    state: RunState
    policy: PyTree  # That of `state`, whole and on one device.
    steps: int
    evaluation: EvalMetrics
    evaluation_info: dict[str, float]


class ActiveRun:
    def __init__(
        self,
        plan: Plan,
        outputs: Outputs,
        observers: Sequence[Observer],
        callbacks: Sequence[Callback],
        snapshot: Snapshot,
        position: Position,
    ) -> None:
        self._plan, self._outputs, self._observers = plan, outputs, observers
        (self.state, self._best_policy), self.position = snapshot, position
        self._callbacks = callbacks
        self._group = plan.placement.group
        self._policy = plan.placement.local(self.state.agent.policy)
        self._episodes: list[Row] = []  # Those that the callbacks have yet to see.
        self._stopped = False
        self._saver = Saver(self._write_checkpoint, outputs.wait)
        self._whole = True  # A chunk consumes the state, and one that raises gives none back.
        self._keep = False  # Whether this step's checkpoint is permanent.
        self._slow = self._evaluates_quickly = False
        self._aggregator = LogAggregator(
            batch=plan.batch, interval=plan.runner.log_interval, gauges=plan.agent.gauges
        )
        self._aggregator.window = self.position.window
        self._origin = time.monotonic() - self.position.elapsed

    @property
    def step(self) -> int:
        return self.position.iteration * self._plan.batch

    @property
    def over(self) -> bool:
        return self._stopped or self.position.iteration >= self._plan.iterations

    def start(self) -> None:
        if self._group.is_primary and not self.over:
            self._plan.evaluator.prepare(self._policy)  # On another core, beside the first chunk.
        if self.position.unfinished is not None:
            self._saver.behind = True
            self._finish_row()
            self.save()
        if self._plan.initial:  # With a checkpoint at step 0, it no longer needs its source.
            if self._plan.eval_every:
                self._log([{"step": 0, "wall_time": 0.0, **self._evaluate()}])
            self._saver.behind = True
            self.save()

    @contextlib.contextmanager
    def guarded(self, stop: StopRequest) -> Iterator[None]:
        """Whatever ends the work inside, its last whole state is saved, and the error says so."""
        if not self._outputs.saving or self._group.size > 1:  # Processes can only save together.
            yield
            return
        try:
            with stop.rescuing(lambda: self._parting() if self._saver.rescue() else None):
                yield
        except (StorageError, NonFiniteError):
            raise
        except BaseException as error:
            # A mistake that shows at once leaves nothing behind, and displaces no older run.
            mistake = isinstance(error, UsageError) or self._outputs.replaces_a_run
            stopped = isinstance(error, KeyboardInterrupt)
            if self._whole and (stopped or self.position.logged_step > 0 or not mistake):
                self.save_and_wait()
            if isinstance(error, Interrupted) and stop.made:
                raise stop.error(self._parting()) from None
            if (step := self._outputs.saved_step()) or isinstance(error, ProcessError):
                saved = f"The run is saved at step {step:,}. " if step else ""
                error.add_note(f"{saved}Continue with: {self._outputs.how_to_resume()}")
            raise

    def chunk(self, count: int) -> int:
        """Run at most `count` iterations, then evaluate, call back, log and save.

        Return the next count.
        """
        plan, runner, position, start = self._plan, self._plan.runner, self.position, self.step
        saving = self._outputs.saving
        save_every = (runner.checkpoint_interval, runner.keep_period or 0) if saving else (0, 0)
        intervals = plan.eval_every, *save_every, runner.log_interval if self._callbacks else 0
        stops = [(start // every + 1) * every for every in intervals if every]
        stops += [runner.warmup_steps] if start < runner.warmup_steps else []
        end = min([plan.iterations, *(-(-stop // plan.batch) for stop in stops)])
        count = min(count, end - position.iteration, plan.collector.max_iterations)

        report, ended, seconds = self._advance(count)
        count = count if report.error is None else len(report.metrics.get("updates", ()))
        if count == 0:
            assert report.error is not None
            self._whole = True
            raise report.error
        if report.fault is None:
            plan.agent.review(report.metrics)
        if problem := first_non_finite(report, self._policy, count, plan.agent):
            # The log gets what led up to it. Nothing is saved.
            sound = report.head((problem[0] - 1) // plan.batch, plan.batch)
            self._observe(sound, self._log(self._rows(sound, start, ended, None)))
            raise self._non_finite(start + problem[0], problem[1])
        position.iteration += count

        def crossed(interval: int) -> bool:
            return interval > 0 and self.step // interval > start // interval

        due = self.over or crossed(plan.eval_every)
        rows = self._rows(report, start, ended, {} if due else None)
        if self._callbacks:
            self._episodes += episode_rows(report, start)
        if rows and (due or self._callbacks):  # The chunk ends at a log point, whose row is last.
            position.unfinished = rows.pop(), due
        self._log(rows)
        self._whole, self._keep, self._saver.behind = True, crossed(save_every[1]), True
        self._saver.lacks_training |= bool(report.metrics["updates"].any())
        self._observe(report, rows + self._finish_row())
        if report.error is not None:
            raise report.error
        if self.over or position.best_step == self.step or any(map(crossed, save_every)):
            self.save()
        self._slow = saving and any(self._group.all_gather(seconds / count > SLOW_SECONDS))
        if start < runner.warmup_steps <= self.step:  # From here on, iterations take far longer.
            return 1
        return max(1, int(count * _CHUNK_SECONDS / max(seconds, 1e-6)))

    def save(self) -> None:
        self._saver.save(self.state)

    def save_and_wait(self) -> str:
        """Return the end of a message that says how to go on."""
        self.save()
        self._group.on_primary(self._outputs.wait)
        return self._parting()

    def settle(self) -> None:
        if self.position.evaluated_step != self.step:  # The budget was lowered to a checkpoint.
            self._evaluate()

    def finish(self) -> Outcome:
        # A final policy on disk tells `resume` that the last checkpoint is there too.
        self._outputs.wait()
        self._outputs.write_policy(self._policy, self.step)
        self._outputs.discard_replaced()
        if self._plan.runner.plot:
            self._outputs.write_curve()
        metrics = EvalMetrics(**self.position.evaluation or {})
        state = self._plan.placement.released(self.state)
        policy = self._policy if state is self.state else state.agent.policy
        return Outcome(state, policy, self.step, metrics, self.position.evaluation_info)

    def _advance(self, count: int) -> tuple[Report, float, float]:
        """The report, when the chunk ended, and how long it took."""
        plan, spare = self._plan, None
        if self._slow and self._saver.behind:  # A signal cannot wait for so long an iteration.
            if self._group.size > 1:
                self.save()
            else:
                spare = host_copy(self.state)
        began, self._policy, self._whole = time.monotonic(), None, False
        with self._saver.standing_by(spare):
            self.state, report = plan.collector.advance(self.state, self.position.iteration, count)
        ended, self._policy = time.monotonic(), plan.placement.local(self.state.agent.policy)
        return report, ended, ended - began

    def _write_checkpoint(self, state: RunState) -> None:
        self.position.window = self._aggregator.window
        snapshot = Snapshot(self._plan.placement.gathered(state), self._best_policy)
        self._outputs.write_checkpoint(snapshot, self.position, keep=self._keep)

    def _parting(self) -> str:
        step = self._group.on_primary(self._outputs.saved_step)
        saved = " before it had trained" if step is None else f" and saved at step {step:,}"
        return f"{saved}. Continue with: {self._outputs.how_to_resume()}"

    def _finish_row(self) -> list[Row]:
        """Evaluate and call back. A run that stops in either does both again when it resumes."""
        if self.position.unfinished is None:
            return []
        row, due = self.position.unfinished
        row = row | (self._evaluate() if due else {})
        if self._callbacks:
            self._call_back(row)
        self.position.unfinished, self._saver.behind = None, True
        return self._log([row])

    def _evaluate(self) -> Row:
        plan, policy, position = self._plan, self._policy, self.position
        if self.over and not self._evaluates_quickly:  # It may hang, or take the process with it.
            self.save_and_wait()
            self._outputs.write_policy(policy, self.step)
        began = time.monotonic()
        with self._saver.standing_by(self.state):
            result = Score(*self._group.on_primary(lambda: plan.evaluator(policy)))
        quick = plan.evaluator.compiled and time.monotonic() - began < _CHUNK_SECONDS
        self._evaluates_quickly = quick and self._group.size == 1
        if not math.isfinite(result.mean_return):
            self.save()
            raise self._non_finite(self.step, "an evaluation's reward. Check the environment.")
        position.evaluation, position.evaluated_step = result.metrics._asdict(), self.step
        position.evaluation_info = result.info
        if position.best_return is None or result.mean_return > position.best_return:
            position.best_return, position.best_step = result.mean_return, self.step
            self._best_policy = host_copy(policy)
            self._outputs.write_policy(policy, self.step, best=True)
        with self._saver.standing_by(self.state), interruptible():
            self._outputs.write_video(policy, self.step)
        return {
            "eval_return": result.mean_return,
            "eval_return_std": result.std_return,
            "eval_length": result.mean_length,
            **{f"eval_{name}": value for name, value in result.info.items()},
        }

    def _call_back(self, row: Row) -> None:
        plan, position = self._plan, self.position
        requests, total = Requests(dict(position.changes)), plan.iterations * plan.batch

        def policy() -> Policy:
            return Policy(plan.agent, host_copy(self._policy), plan.origin(self.step))

        def call() -> dict[str, Any]:
            point = LogPoint(row, self._episodes, total, plan.agent, policy, requests)
            for callback in self._callbacks:
                callback(point)
            return vars(requests)

        with self._saver.standing_by(self.state), interruptible():
            requests = Requests(**self._group.on_primary(call))
        self._episodes, self._stopped = [], requests.stop
        if requests.changes != position.changes:
            position.changes = requests.changes
            plan.collector.tune(changed(plan.agent, position.changes))
        row |= requests.values
        if requests.stop and position.evaluated_step != self.step:
            row |= self._evaluate()

    def _rows(self, report: Report, start: int, ended: float, closing: Row | None) -> list[Row]:
        position, now = self.position, ended - self._origin
        rows = self._aggregator.rows(report, start, (position.elapsed, now), closing)
        position.elapsed = now
        return rows

    def _log(self, rows: list[Row]) -> list[Row]:
        if rows:
            self._outputs.write_rows(rows)
            self.position.logged_step = rows[-1]["step"]
        return rows

    def _observe(self, report: Report, rows: list[Row]) -> None:
        for observer in self._observers if report.metrics else ():
            observer(self.step, report, rows)

    def _non_finite(self, step: int, source: str) -> NonFiniteError:
        message = f"At step {step:,}, a NaN or an infinity appeared in {source}"
        self._outputs.wait()
        if (saved := self._outputs.saved_step()) is not None:
            directory = self._outputs.checkpoint_dir
            message += f" The last good checkpoint is step {saved:,}, in {directory}."
        return NonFiniteError(message)
