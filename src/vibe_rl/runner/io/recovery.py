"""What a run's checkpoint holds, and how a run finds the one to continue from."""

import contextlib
import dataclasses
import json
import logging
from pathlib import Path
from typing import Any, NamedTuple

import jax

from vibe_rl.checkpoint import CheckpointManager, DamagedCheckpointError, layout, manifest
from vibe_rl.env.file_options import held_texts
from vibe_rl.env.suites import stored_id
from vibe_rl.errors import UsageError
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.config_file import with_later_settings
from vibe_rl.runner import environment_record
from vibe_rl.runner.io.aggregator import Window
from vibe_rl.runner.plan import Plan
from vibe_rl.types import PyTree, RunState

log = logging.getLogger("vibe_rl")

FORMAT_VERSION = 1
# The other runner fields leave the path of training alone, or are the budget.
_LATER_ENV_SETTINGS = ("env_wrappers", "eval_env_id", "eval_env_kwargs")
_FIXED_RUNNER_FIELDS = (
    "seed",
    "buffer_size",
    "warmup_steps",
    "num_envs",
    "frame_stack",
    "init_from",
)


@dataclasses.dataclass
class Position:
    """The host's part of a run's state. It is stored as the checkpoint's JSON metadata."""

    iteration: int = 0
    evaluation: dict[str, float] | None = None  # The latest one.
    evaluation_info: dict[str, float] = dataclasses.field(default_factory=dict)
    evaluated_step: int | None = None
    best_return: float | None = None
    best_step: int | None = None
    window: Window = dataclasses.field(default_factory=Window)
    logged_step: int = -1  # The step of the log's last row.
    log_bytes: int | None = 0  # None if the run keeps no log.
    elapsed: float = 0.0
    changes: dict[str, float] = dataclasses.field(default_factory=dict)  # By callbacks.
    # The log's next row and whether it needs an evaluation, if the run stopped before it had
    # evaluated and called back at this step.
    unfinished: tuple[dict[str, Any], bool] | None = None


class Snapshot(NamedTuple):
    """The arrays in a checkpoint. Field names along each leaf's path are part of the format."""

    run: RunState
    best_policy: PyTree


def metadata(plan: Plan, position: Position) -> dict[str, Any]:
    fields = dataclasses.asdict(position)
    if position.unfinished is None:
        del fields["unfinished"]
    return {
        "run_format_version": FORMAT_VERSION,
        "config": plan.record(),
        "fingerprint": environment_record.fingerprint(plan.env),
        "batch": plan.batch,
        "num_envs": plan.agent.task.num_envs,
        "asked_num_envs": plan.asked_num_envs,
        "warmup_budget": plan.agent.task.warmup_budget,
        "dataset": plan.dataset.checksum,
        "position": fields,
    }


def restore(
    manager: CheckpointManager | None, plan: Plan, like: Snapshot
) -> tuple[Snapshot, Position]:
    """Load the latest whole checkpoint. Only process 0 has a `manager`, and it tells the rest."""
    placement, group = plan.placement, plan.placement.group
    snapshot, position = like._replace(run=placement.template(like.run)), Position()
    if manager is not None:
        snapshot, position = _latest(manager, plan, snapshot)
    if group.size == 1:
        return snapshot, position
    position = _from_json(group.on_primary(lambda: dataclasses.asdict(position)))
    best = jax.tree.map(group.broadcast, snapshot.best_policy)
    return Snapshot(placement.scattered(snapshot.run, like.run), best), position


def _latest(manager: CheckpointManager, plan: Plan, like: Snapshot) -> tuple[Snapshot, Position]:
    """Nothing on disk changes unless one is found."""
    damaged = {}
    for step in reversed(manager.all_steps()):
        try:
            saved = manager.metadata(step)
            position = _position(saved, plan, manager)
            snapshot = _restored(manager, step, like, plan)
        except DamagedCheckpointError as error:
            damaged[step] = error
            continue
        for bad, problem in damaged.items():
            kept = manager.set_aside(bad)
            log.warning("%s Falling back to step %d; it is kept as %s.", problem, step, kept.name)
        _warn_of_changes(saved, plan)
        if position.best_step in manager.all_steps():
            manager.mark_best(position.best_step)
        return snapshot, position
    raise UsageError(
        f"No checkpoint can be read. {next(iter(damaged.values()))} "
        "Restore one from a copy, or train again with runner.overwrite."
    )


def _restored(manager: CheckpointManager, step: int, like: Snapshot, plan: Plan) -> Snapshot:
    try:
        snapshot = manager.restore(step, like)
    except UsageError as error:
        if plan.agent.task.optimizer is None:
            raise
        raise UsageError(f"Resume with the optimizer that the run began with. {error}") from None
    if manager.metadata(step)["config"].get("custom_optimizer") != plan.custom_optimizer:
        log.warning(
            "The optimizer is not the one that the run began with, or JAX or Optax changed."
        )
    return snapshot


def _warn_of_changes(saved: dict[str, Any], plan: Plan) -> None:
    """Say what may have changed in the environment, where that is too unsure for a refusal."""
    if "environment" not in saved["config"]:
        log.info("An earlier version saved this run, with no record of its environment to compare.")
        for path in held_texts(plan.options):
            log.warning(
                "The run holds only the path of %s, so a change in that file would go unnoticed. "
                "From now on it holds the file as it is now.",
                path,
            )
        return
    environment_record.warn_of_files(saved["config"]["environment"], plan.environment)
    for conditions, checksum in environment_record.fingerprint(plan.env).items():
        if saved["fingerprint"].get(conditions, checksum) != checksum:
            log.warning(
                "The environment is not the one that the run was trained on: its code, its data or "
                "its arguments have changed. Training goes on with it as it is now."
            )


def check_unchanged(saved: dict[str, Any], current: dict[str, Any], place: object) -> None:
    """Refuse to continue a run under settings, or on an environment, that make it another run."""
    before, after = _identity(saved), _identity(current)
    if _devices(saved) != _devices(current):  # It counts for one device. The total has its check.
        before.pop("runner.num_envs", None)
    changes = [
        _change(name, value, after.get(name))
        for name, value in before.items()
        if after.get(name) != value
    ]
    if changes:
        shown = changes[:1] if before["algorithm"] != after["algorithm"] else changes[:3]
        raise UsageError(
            f"Cannot resume {place} with a changed config: {'; '.join(shown)}. "
            "Change it back, or start a new run."
        )
    check_environment(saved, current, place)


def check_environment(saved: dict[str, Any], current: dict[str, Any], place: object) -> None:
    """The part of `check_unchanged` that no setting shows. An older record has nothing to check."""
    before, after = (record.get("env_files", {}) for record in (saved, current))
    for path in before | after if "env_files" in saved else ():
        if before.get(path) != after.get(path):
            raise UsageError(
                f"Cannot resume {place} with a changed file: {path} is not what the run began "
                "with. Change it back, or continue with vibe-rl resume, which needs no file."
            )
    old, new = (record.get("environment", {}) for record in (saved, current))
    environment_record.check_resumable(old, new, place)


def check_checkpoints(run: RunDir, checkpoints: Path, record: dict[str, Any]) -> None:
    """Raise what resuming `run` from there would, before a parent stores `record` as its own."""
    if steps := layout.list_steps(checkpoints):
        with contextlib.suppress(DamagedCheckpointError):  # The run falls back to an earlier one.
            saved = manifest.read(layout.step_path(checkpoints, steps[-1]))["metadata"]
            _check_version(saved, checkpoints)
            check_unchanged(saved["config"], record, checkpoints)
        if steps[-1] > (budget := record["runner"]["total_timesteps"]):
            raise UsageError(
                f"runner.total_timesteps is {budget}, but {run} has already taken {steps[-1]} "
                "steps. Raise it to that or more."
            )
    elif run.config_path.is_file():
        section = run.load_config().get("runner")
        stored = section.get("checkpoint_dir") if isinstance(section, dict) else None
        old = run / str(stored or "checkpoints")
        gone = run.policy_path.exists() or (stored and not old.exists())
        if gone or old.resolve() != checkpoints.resolve():
            raise UsageError(
                f"{checkpoints} holds no checkpoint; {run} saved them in {old}. Say where they "
                "are with runner.checkpoint_dir, which for many runs holds a folder for each, or "
                "start again with runner.overwrite."
            )


def _change(name: str, old: Any, new: Any) -> str:
    if isinstance(old, dict) and isinstance(new, dict):  # An option may hold a whole network.
        keys = [
            key for key in old | new if key not in old or key not in new or old[key] != new[key]
        ]
        old, new = ({key: side[key] for key in keys if key in side} for side in (old, new))
    return f"{name} was {json.dumps(old):.300} and is now {json.dumps(new):.300}"


def _devices(record: dict[str, Any]) -> int:
    return record.get("runner", {}).get("num_devices") or 1


def _from_json(fields: dict[str, Any]) -> Position:
    return dataclasses.replace(Position(**fields), window=Window(**fields["window"]))


def _identity(record: dict[str, Any]) -> dict[str, Any]:
    record = with_later_settings(record)
    runner = record.get("runner", {})
    fields = {
        **{name: record.get(name) for name in ("algorithm", "encoder")},
        "env_id": stored_id(record.get("env_id"), record.get("environment")),
        "env_kwargs": record.get("env_kwargs"),
        **{name: record.get(name) or None for name in _LATER_ENV_SETTINGS},
        "eval_env_wrappers": record.get("eval_env_wrappers"),  # Here, none differs from unset.
        "custom_optimizer": bool(record.get("custom_optimizer")),
        **{f"algo.{name}": value for name, value in record.get("algo", {}).items()},
        **{f"runner.{name}": runner[name] for name in _FIXED_RUNNER_FIELDS if name in runner},
    }
    return json.loads(json.dumps(fields))  # So that a tuple equals the list it was saved as.


def _check_version(saved: dict[str, Any], place: Path) -> None:
    version = saved.get("run_format_version")
    if version is None:
        raise UsageError(f"The checkpoints in {place} are not a training run's. Use another place.")
    if version > FORMAT_VERSION:
        raise UsageError(
            f"The checkpoints in {place} have run format version {version}, which is newer than "
            f"{FORMAT_VERSION}. Upgrade vibe-rl."
        )


def _position(saved: dict[str, Any], plan: Plan, manager: CheckpointManager) -> Position:
    place = manager.directory
    _check_version(saved, place)
    check_unchanged(saved["config"], plan.record(), place)
    if saved["batch"] != plan.batch:
        raise UsageError(
            f"Cannot resume {place} with another number of environments: a rollout had "
            f"{saved['batch']} steps, and now has {plan.batch}."
        )
    position = _from_json(saved["position"])
    if position.iteration > plan.iterations:
        raise UsageError(
            f"runner.total_timesteps is {plan.runner.total_timesteps}, but the run has already "
            f"taken {position.iteration * plan.batch} steps. Raise it to extend the run."
        )
    return position


def resumes_by_command(record: dict[str, Any]) -> bool:
    """Whether `vibe-rl resume` can rebuild the run whose config.json is `record`."""
    return bool(record["env_id"]) and not (record["eval_env"] or record.get("custom_optimizer"))
