"""`vibe_rl.train`: from a config to a finished run directory."""

import contextlib
import dataclasses
import functools
import logging
import os
import threading
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from vibe_rl.configs import schedules as by_episode
from vibe_rl.configs.formats.documents import SUFFIXES, read_document
from vibe_rl.configs.layers import dotted, variables
from vibe_rl.configs.overrides import override, resolve, run_name
from vibe_rl.configs.presets import PRESETS
from vibe_rl.configs.train_config import (
    TrainConfig,
    check_objects,
    continued,
    environments,
    holding_files,
)
from vibe_rl.env.recipe import import_wrappers
from vibe_rl.errors import UsageError
from vibe_rl.files import exclusive
from vibe_rl.metrics import read_metrics
from vibe_rl.policy import Policy
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.callbacks import Callback, checked_callbacks
from vibe_rl.runner.distributed.connection import connected
from vibe_rl.runner.distributed.process_group import ProcessGroup
from vibe_rl.runner.driver import drive
from vibe_rl.runner.episodes import EvalMetrics
from vibe_rl.runner.greedy_gap import greedy_gap
from vibe_rl.runner.io.outputs import Outputs
from vibe_rl.runner.io.progress import progress_display
from vibe_rl.runner.plan import check_agreement, planned
from vibe_rl.runner.report import Observer
from vibe_rl.runner.warm_start import POLICY_OBJECT, check_source_survives
from vibe_rl.version import __version__

log = logging.getLogger("vibe_rl")


@dataclasses.dataclass(frozen=True)
class TrainResult:
    """What `train` returns."""

    policy: Policy
    """The final policy. The best one is in the run's `artifacts/best_policy.safetensors`."""
    run_dir: RunDir
    """The directory that holds the run's files."""
    steps: int
    """The environment steps really taken: the whole batches that fit the budget."""
    evaluation: EvalMetrics
    """The final evaluation, which is that of `policy`."""
    eval_info: dict[str, float] = dataclasses.field(default_factory=dict)
    """The means of the numbers in the last `info` of that evaluation's episodes."""

    @property
    def success_rate(self) -> float | None:
        """The share of that evaluation's episodes that succeeded, if the environment tells."""
        return self.eval_info.get("success_rate")

    @functools.cached_property
    def metrics(self) -> list[dict[str, Any]]:
        """The rows of the run's log. They are read on first use, as there can be many."""
        return read_metrics(self.run_dir.log_path())


def train(
    config: TrainConfig | str | os.PathLike[str] | Mapping[str, Any],
    *,
    env: Any = None,
    eval_env: Any = None,
    encoder: Any = None,
    optimizer: Any = None,
    init_from: Policy | str | os.PathLike[str] | None = None,
    callbacks: Callback | Sequence[Callback] = (),
    overrides: Mapping[str, Any] | None = None,
    run_dir: str | os.PathLike[str] | None = None,
    progress_bar: bool = False,
) -> TrainResult:
    """Train an agent, and leave its config, log, checkpoints, policy and curve in a directory.

    Args:
        config: A `TrainConfig`, a preset's name, a config file's path, or a dict shaped like a
            run's config.json. `VIBE_RL_*` variables win over a preset or a file, and nothing else.
        env: Takes the place of the config's environment. An id, a JAX environment or an
            `(env, params)` pair, a Gymnasium environment or `VectorEnv`, or a factory of one.
        eval_env: The environment to evaluate on, in any of the same forms. A Gymnasium instance
            needs one for evaluations before the end.
        encoder: Turns one observation into a vector, in front of the algorithm's own layers. An
            Equinox module, or a class that is built as `encoder(observation_space, key=key)`.
        optimizer: Any Optax optimiser, used just as it is. It takes the place of the settings for
            the optimiser, the learning rate and gradient clipping.
        init_from: A run, a policy file or a `Policy`, whose weights and statistics training starts
            from. It wins over `runner.init_from`.
        callbacks: Functions to call with a `LogPoint` at each log point.
        overrides: Settings to change, nested or dotted, as in `{"algo.lr": 1e-3}`.
        run_dir: Exactly where to write. The default is `runs/<name>_<timestamp>`.
        progress_bar: Draw a bar if standard error is a terminal.
    """
    has: dict[str, Any] = {"encoder": encoder is not None, "optimizer": optimizer is not None}
    has |= {"env": env, "init_from": init_from, "network": any(has.values())}
    run = by_episode.run_of(config) if _is_path(config) else None  # type: ignore[arg-type]
    name, config = _configured(config, overrides or {}, env, run_dir, has)
    check_objects(config, env, eval_env)
    for key in {"env_wrappers", "eval_env_wrappers"} & dotted(overrides or {}).keys():
        import_wrappers(getattr(config, key) or ())
    if isinstance(env, str):
        config, env = dataclasses.replace(config, env_id=env), None
        name = run_name(config)
    elif env is not None:
        config = dataclasses.replace(config, env_id="")
        name = run_name(config)
    objects = {"env": env, "eval_env": eval_env, "encoder": encoder, "optimizer": optimizer}
    if init_from is not None:
        objects["init_policy"] = init_from if isinstance(init_from, Policy) else None
        source = POLICY_OBJECT if objects["init_policy"] else init_from
        config = override(config, {"runner.init_from": source}, scale=False)
    objects["callbacks"] = checked_callbacks(callbacks)
    objects["schedules"] = run and by_episode.inherited(run, config)
    return run_training(name, config, run_dir, **objects, advise=True, bar=progress_bar)


def _is_path(config: Any) -> bool:
    if isinstance(config, str):
        return "/" in config or config.lower().endswith(SUFFIXES)
    return isinstance(config, os.PathLike)


def _configured(
    config: Any,
    overrides: Mapping[str, Any],
    env: Any,
    run_dir: str | os.PathLike[str] | None,
    has: Mapping[str, Any],
) -> tuple[str, TrainConfig]:
    if isinstance(config, TrainConfig):
        # Any other is the caller's last word, and may come from `cli`, with its flags in it.
        is_preset = any(config == known for _, known in PRESETS.values())
        layers = [variables(), overrides] if is_preset else [overrides]
        return run_name(config), override(config, *layers, scale=is_preset, run_dir=run_dir)
    preset = None
    if isinstance(config, Mapping):
        layers = [variables(), config, overrides]
    elif not isinstance(config, str | os.PathLike):
        raise UsageError(
            f"config must be a TrainConfig, a preset's name, a path or a dict, not {config!r:.60}."
        )
    elif isinstance(config, str) and not _is_path(config):
        preset, layers = config, [variables(), overrides]
    else:
        layers = [read_document(config), variables(), overrides]
        # The environment chooses a Zoo file's section.
        env_id = env if isinstance(env, str) else getattr(getattr(env, "spec", None), "id", None)
        layers += [{"env_id": env_id}] if env_id else []
    return resolve(preset, layers, run_dir, **has)[:2]


def run_training(
    name: str,
    config: TrainConfig,
    run_dir: str | os.PathLike[str] | None,
    *,
    env: Any = None,
    eval_env: Any = None,
    encoder: Any = None,
    optimizer: Any = None,
    init_policy: Policy | None = None,
    callbacks: Sequence[Callback] = (),
    schedules: by_episode.Schedules | None = None,
    observers: Sequence[Observer] = (),
    stop: threading.Event | None = None,
    quiet: bool = False,
    profile: bool = False,
    advise: bool = False,
    bar: bool,
) -> TrainResult:
    """Train in any thread. Once `stop` is set, an unfinished run saves and raises `Interrupted`.

    `observers` are told of every chunk. `quiet` leaves it to them to show progress. A run that
    is resumed follows its own `schedules`. `advise` is for a caller that prints no summary.
    """
    runner = config.runner
    if env is None and not config.env_id:
        raise UsageError("Name an environment: --env-id CartPole-v1, or env=... in Python.")
    if runner.resume and run_dir is None and runner.checkpoint_dir is None:
        raise UsageError(
            "runner.resume needs the run's directory: --run-dir, or run_dir in Python."
        )
    if run_dir is not None and not os.fspath(run_dir):
        raise UsageError("The run directory's name is empty.")
    check_source_survives(runner, run_dir)
    config = holding_files(config, continued(config, run_dir))

    given = runner.checkpoint_dir or (run_dir and RunDir.at(run_dir).checkpoints)
    with (
        connected(runner) as group,
        planned(
            algo=config.algo,
            runner=runner,
            saving=True,
            **environments(config, env, eval_env),
            encoder=encoder,
            optimizer=optimizer,
            init_policy=init_policy,
            group=group,
            checkpoints=Path(given) if given else None,
        ) as plan,
        _directory(name, run_dir, group) as run,
    ):
        is_new = runner.overwrite or not run.has_run()
        own = (schedules or {}) if is_new else by_episode.stored_schedules(run)
        callbacks = [by_episode.Scheduler(own), *callbacks] if own else callbacks
        check_agreement(plan, **{"the use of callbacks": bool(callbacks), "--profile": profile})
        checkpoints = Path(runner.checkpoint_dir or run.checkpoints)
        record = {"library_version": __version__, **plan.record()}
        record["eval_env"] = eval_env is not None and plan.eval_recipe is None
        if runner.checkpoint_dir:
            record["runner"]["checkpoint_dir"] = portable_place(checkpoints, run)
        with contextlib.ExitStack() as stack:
            if group.is_primary and is_new:
                stack.enter_context(by_episode.kept_in(run, record, own))
            if group.is_primary and not quiet:
                display = progress_display(plan.iterations * plan.batch, run.root.name, bar=bar)
                observers = [stack.enter_context(display), *observers]
            outputs = Outputs(plan, run, checkpoints, record)
            trace = run.logs / "profile" if profile else None
            outcome = drive(plan, outputs, observers, callbacks, stop, trace)
    gap = advise and group.is_primary and greedy_gap(run, outcome.evaluation, runner.eval_episodes)
    if gap:
        log.warning("%s", gap)
    policy = Policy(plan.agent, outcome.policy, plan.origin(outcome.steps))
    return TrainResult(policy, run, outcome.steps, outcome.evaluation, outcome.evaluation_info)


def portable_place(checkpoints: Path, run: RunDir) -> str:
    """`checkpoint_dir` for config.json, where it must mean the same after the run has moved."""
    place, root = checkpoints.resolve(), run.root.resolve()
    return str(place.relative_to(root) if place.is_relative_to(root) else place)


@contextlib.contextmanager
def _directory(
    name: str, run_dir: str | os.PathLike[str] | None, group: ProcessGroup
) -> Iterator[RunDir]:
    """The run's directory. A new one goes again if a mistake shows before anything is logged."""
    if not group.is_primary:
        yield RunDir.at(group.all_gather("")[0])
        return
    place = Path("runs" if run_dir is None else run_dir)
    new = [folder for folder in (place, *place.parents) if not os.path.lexists(folder)]
    run = RunDir(name) if run_dir is None else RunDir.at(run_dir)
    try:
        group.all_gather(str(run.root))
        yield run
    except UsageError:
        with contextlib.suppress(OSError, UsageError):
            if (new or run_dir is None) and not _has_rows(run):
                with exclusive(run):  # Another process may have won the race for the same name.
                    run.clear()
                (run / ".lock").unlink(missing_ok=True)
                (run.checkpoints / ".lock").unlink(missing_ok=True)
                folders = [run.checkpoints, run.logs, run.videos, run.artifacts, run.root, *new]
                for folder in dict.fromkeys(folders):
                    folder.rmdir()
        raise


def _has_rows(run: RunDir) -> bool:
    return run.log_path().is_file() and run.log_path().stat().st_size > 0
