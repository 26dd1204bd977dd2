"""The one training loop. It opens or resumes a run, and asks it for chunk after chunk."""

import logging
import threading
from collections.abc import Sequence
from pathlib import Path

from vibe_rl.algorithms.common.neural import NeuralAgent
from vibe_rl.algorithms.common.off_policy import OffPolicyAgent
from vibe_rl.errors import StorageError
from vibe_rl.runner.active_run import ActiveRun, Outcome
from vibe_rl.runner.callbacks import Callback, changed
from vibe_rl.runner.compile.profiler import trace_chunks
from vibe_rl.runner.dataset import with_replay_filled
from vibe_rl.runner.fast_path import kernel_notice
from vibe_rl.runner.io.outputs import Outputs
from vibe_rl.runner.io.recovery import Position, Snapshot
from vibe_rl.runner.io.saver import host_copy
from vibe_rl.runner.plan import Plan
from vibe_rl.runner.report import Observer
from vibe_rl.runner.signals import StopRequest, stop_requests
from vibe_rl.runner.warm_start import with_arrays

log = logging.getLogger("vibe_rl")


def drive(
    plan: Plan,
    outputs: Outputs,
    observers: Sequence[Observer],
    callbacks: Sequence[Callback] = (),
    event: threading.Event | None = None,
    profile: Path | None = None,
) -> Outcome:
    """Train to the end of the budget, or until a callback stops the run.

    A signal, or `event` from any thread, makes it save and raise `Interrupted`. A trace of a few
    chunks goes to the folder `profile`.
    """
    with stop_requests(listen=outputs.saving, event=event) as stop, outputs:
        try:
            run = ActiveRun(plan, outputs, observers, callbacks, *_opening(plan, outputs))
            with run.guarded(stop):
                _train(run, plan, stop, profile)
            outcome = run.finish()
        except StorageError as error:
            if outputs.checkpoint_dir is None:
                raise
            raise StorageError(
                f"{error} What was saved before is intact. Once the disk can be written, "
                f"continue with: {outputs.how_to_resume()}"
            ) from error
    if stop.received:  # A caller that loops over runs must not start the next one.
        raise stop.error(", after the run had finished.")
    return outcome


def _train(run: ActiveRun, plan: Plan, stop: StopRequest, profile: Path | None) -> None:
    count, group = 1, plan.placement.group  # One iteration, until a chunk has been timed.
    run.start()
    while not run.over:
        count = min(group.all_gather(run.chunk(count)))
        if profile and run.step > plan.runner.warmup_steps and not run.over:
            trace_chunks(lambda few: run.over or run.chunk(few), count, profile)
            profile = None
        if stop.made_by_any(group) and not run.over:
            raise stop.error(run.save_and_wait())
    if profile:
        log.warning("The run was too short to profile. Raise runner.total_timesteps.")
    run.settle()


def _opening(plan: Plan, outputs: Outputs) -> tuple[Snapshot, Position]:
    """A new run's state, or a resumed one's."""

    def fresh() -> Snapshot:
        state = plan.collector.initial_state()
        if plan.initial:
            state = state._replace(agent=with_arrays(state.agent, plan.initial))
        if isinstance(plan.agent, OffPolicyAgent) and plan.dataset.steps is not None:
            filled = with_replay_filled(plan.agent, state.agent, plan.dataset.steps, plan.placement)
            state = state._replace(agent=filled)
        return Snapshot(state, host_copy(plan.placement.local(state.agent.policy)))

    if not plan.runner.resume:  # Otherwise it may yet be refused, or have nothing left to do.
        plan.collector.prepare()
    snapshot, position = outputs.start(fresh)
    plan.placement.group.barrier()  # A process that could not start says so here.
    if outputs.run is not None:
        log.info("Training for %s steps in %s", f"{plan.iterations * plan.batch:,}", outputs.run)
    if isinstance(plan.agent, NeuralAgent) and position.iteration < plan.iterations:
        log.info("%s", kernel_notice(snapshot.run.agent.policy, plan.placement))
    if 0 < position.iteration < plan.iterations:
        log.info("Resuming at step %s.", f"{position.iteration * plan.batch:,}")
        if snapshot.run.envs is None and not plan.agent.offline:
            log.info(
                "Gymnasium environments cannot be saved: they start new episodes, and the "
                "unfinished ones count as truncated."
            )
        snapshot = snapshot._replace(run=plan.collector.resume(snapshot.run, position.iteration))
        plan.collector.tune(changed(plan.agent, position.changes))
    elif position.iteration and position.unfinished is None:
        log.info("The run has spent its budget. Raise runner.total_timesteps to extend it.")
    return snapshot, position
