"""One run of an experiment, in a form that any thread, process or machine can carry out."""

import contextlib
import contextvars
import copy
import dataclasses
import logging
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax

from vibe_rl.algorithms.registry import ALGORITHMS, Algorithm, algorithm_of
from vibe_rl.configs.presets import is_auto, preset
from vibe_rl.configs.situation import chosen_config
from vibe_rl.configs.train_config import (
    TrainConfig,
    check_objects,
    environments,
    evaluation_env,
    training_env,
)
from vibe_rl.errors import NonFiniteError, StorageError, UsageError
from vibe_rl.metrics.jsonl import last_row
from vibe_rl.run_dir import RunDir
from vibe_rl.run_dir.replacing import Place
from vibe_rl.runner.callbacks import LogPoint, checked_callbacks
from vibe_rl.runner.collect.host import HostCollector
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.plan import Plan, planned
from vibe_rl.training import run_training
from vibe_rl.version import __version__

log = logging.getLogger("vibe_rl")

_current: contextvars.ContextVar[str | None] = contextvars.ContextVar("run", default=None)


@dataclasses.dataclass(frozen=True)
class RunResult:
    """How one run ended. One that failed has an `error` and no evaluation."""

    run_dir: RunDir
    seed: int
    steps: int
    evaluation: dict[str, float]
    """The final one, under the `eval_*` names of the log."""
    error: str | None = None

    @property
    def score(self) -> float | None:
        """The final evaluation's mean return."""
        return self.evaluation.get("eval_return")


@dataclasses.dataclass(frozen=True)
class Objects:
    """What a config cannot hold. They mean what they do to `vibe_rl.train`."""

    env: Any = None
    eval_env: Any = None
    encoder: Any = None
    callbacks: Any = ()
    optimizer: Any = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "callbacks", checked_callbacks(self.callbacks))
        for name in ("env", "eval_env"):
            if isinstance(getattr(self, name), gymnasium.Env | gymnasium.vector.VectorEnv):
                raise UsageError(
                    f"Runs cannot share one Gymnasium environment. Pass a factory: {name}=MyEnv."
                )

    def applied(self, config: TrainConfig | str) -> tuple[TrainConfig, "Objects"]:
        """A config or a preset's name with `env` taken into account, and the objects left over."""
        if is_auto(config):
            network = self.encoder is not None or self.optimizer is not None
            config = chosen_config([], env=self.env, network=network)
        config = preset(config) if isinstance(config, str) else config
        if not isinstance(config, TrainConfig):
            raise UsageError(f"config is a TrainConfig or a preset's name, not {config!r:.60}.")
        check_objects(config, self.env, self.eval_env)
        if isinstance(self.env, str):
            return dataclasses.replace(config, env_id=self.env), dataclasses.replace(self, env=None)
        if self.env is None and not config.env_id:
            raise UsageError("Name an environment: --env-id CartPole-v1, or env=... in Python.")
        return config if self.env is None else dataclasses.replace(config, env_id=""), self


@dataclasses.dataclass(frozen=True)
class Job:
    """Trains in `run` from whatever is there, so doing it again after a crash loses nothing."""

    config: TrainConfig
    run: RunDir
    objects: Objects
    pause_at: int | None = None  # A log point's step, where it evaluates, saves and returns.
    algorithm: Algorithm | None = None  # For a process that has not seen it registered.

    def portable(self) -> "Job":
        """With all that this process has registered and another would lack."""
        objects = self.objects
        recipes = {"env": training_env(self.config), "eval_env": evaluation_env(self.config)}
        for name, recipe in recipes.items():
            if recipe and getattr(objects, name) is None:
                made = recipe.make()
                built_in = type(made[0]).__module__.startswith("vibe_rl.")
                if recipe.wrappers or callable(made[0]) or not built_in:
                    objects = dataclasses.replace(objects, **{name: made})
        return dataclasses.replace(self, objects=objects, algorithm=algorithm_of(self.config.algo))

    @property
    def checkpoints(self) -> Path:
        return Path(self.config.runner.checkpoint_dir or self.run.checkpoints)

    @property
    def place(self) -> Place:
        return Place(self.run, self.checkpoints)

    def failed(self, error: BaseException) -> RunResult:
        """The result of a run that raised. What would stop any other run too is raised again."""
        if not isinstance(error, Exception) or isinstance(error, UsageError | StorageError):
            raise error
        steps = last_row(self.run.log_path()).get("step", 0)
        words = str(error) if isinstance(error, NonFiniteError) else in_a_line(error)
        return RunResult(self.run, self.config.runner.seed, steps, {}, words)


@dataclasses.dataclass(frozen=True)
class Checked:
    """What is known of a config once it has passed the checks of a run."""

    record: dict[str, Any]  # As in config.json.
    steps: int
    in_threads: bool  # Whether runs of it can share a process, and still use several cores.
    devices: int
    one_instance: bool  # Whether its simulator refuses a second instance, and so a second run.


def check(config: TrainConfig, objects: Objects, checkpoints: Path | None = None) -> Checked:
    """Raise what a run would raise before it starts. It compiles nothing and writes nothing."""
    if config.runner.coordinator or jax.process_count() > 1:
        raise UsageError("The processes of jax.distributed train one run. For many runs, use Ray.")
    eval_env = objects.eval_env
    with planned(
        algo=config.algo,
        runner=dataclasses.replace(config.runner, resume=True, overwrite=False),
        saving=True,
        **environments(config, objects.env, eval_env),
        encoder=objects.encoder,
        optimizer=objects.optimizer,
        checkpoints=checkpoints if config.runner.resume else None,
    ) as plan:
        record = {"library_version": __version__, **plan.record()}
        record["eval_env"] = eval_env is not None and plan.eval_recipe is None
        # Python environments hold the interpreter's lock, and wandb has one run for a process.
        in_threads = not (isinstance(plan.collector, HostCollector) or config.runner.wandb)
        steps, devices = plan.iterations * plan.batch, plan.placement.devices
        return Checked(record, steps, in_threads, devices, _allows_one_instance(plan))


def _allows_one_instance(plan: Plan) -> bool:
    env = plan.env
    if not isinstance(env, HostEnv) or plan.runner.subprocess_envs:
        return False
    if plan.agent.task.num_envs == 1:  # Otherwise the plan has made a second.
        env.try_second_instance()
    return env.shares_pool


def with_runner(config: TrainConfig, **fields: Any) -> TrainConfig:
    return dataclasses.replace(config, runner=dataclasses.replace(config.runner, **fields))


def run_job(job: Job, stop: Any = None) -> RunResult:
    """Once the event `stop` is set, it saves and raises `Interrupted`."""
    if job.algorithm is not None:
        ALGORITHMS.setdefault(job.algorithm.name, job.algorithm)
    run, seed, pause_at = job.run, job.config.runner.seed, job.pause_at
    callbacks = list(copy.deepcopy(job.objects.callbacks))  # Runs must not share their state.

    def pause(point: LogPoint) -> None:
        if pause_at is not None and point.step >= pause_at:
            point.stop()

    if pause_at is not None and (row := _paused_row(run, pause_at)):
        scores = {name: value for name, value in row.items() if name.startswith("eval_")}
        return RunResult(run, seed, row["step"], scores)
    try:
        with quietly(run):
            result = run_training(
                run.root.name,
                with_runner(job.config, resume=True, overwrite=False),
                run,
                env=job.objects.env,
                eval_env=job.objects.eval_env,
                encoder=job.objects.encoder,
                optimizer=job.objects.optimizer,
                callbacks=callbacks + [pause] * (pause_at is not None),
                stop=stop,
                quiet=True,
                advise=pause_at is None,
                bar=False,
            )
    except NonFiniteError as error:
        return job.failed(error)
    final = result.evaluation
    scores = {"return": final.mean_return, "return_std": final.std_return}
    scores |= {"length": final.mean_length, **result.eval_info}
    return RunResult(run, seed, result.steps, {f"eval_{k}": value for k, value in scores.items()})


@contextlib.contextmanager
def quietly(run: object) -> Iterator[None]:
    """Of many runs at once, only warnings are shown, and each says whose it is."""
    log.addFilter(_name_the_run)
    token = _current.set(str(run))
    try:
        yield
    finally:
        _current.reset(token)


def in_a_line(error: BaseException) -> str:
    # Ray wraps an exception, and puts the traceback in its message.
    cause = getattr(error, "cause", None)
    error = cause if isinstance(cause, BaseException) else error
    message = str(error).strip().partition("\n")[0]
    return f"{type(error).__name__}: {message:.200}".removesuffix(": ")


def _paused_row(run: RunDir, step: int) -> dict[str, Any] | None:
    """The log's last row, if an earlier attempt got to `step` and died before it could say so."""
    row = last_row(run.log_path())
    saved = [saved for saved, _ in run.list_checkpoints()]
    return row if "eval_return" in row and row["step"] >= step and row["step"] in saved else None


def _name_the_run(record: logging.LogRecord) -> bool:
    if (name := _current.get()) is None:
        return True
    record.msg, record.args = f"{name}: {record.getMessage()}", None
    return record.levelno >= logging.WARNING
