"""Training from Python: a whole config, or the trials of one environment."""

import contextlib
import dataclasses
import functools
import statistics
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.files import RunPath
from vibe_rl.fusion import hooks
from vibe_rl.fusion.callbacks import LearnRateEntCallback
from vibe_rl.fusion.environments import SimEnv, UnifiedSimEnv
from vibe_rl.fusion.runs import Run, train_all
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import SimDict, Source, as_sim_dict, log_notices
from vibe_rl.fusion.settings.experiment import Experiment, algorithm_in, translate, translate_all
from vibe_rl.fusion.settings.simulation import simulation_of
from vibe_rl.runner.callbacks import LogPoint
from vibe_rl.sb3.common.vec_env.convert import as_vec_env
from vibe_rl.sb3.learning.normalization import requested

__all__ = ["run", "train_rl_agent"]


def train_rl_agent(
    config: Source,
    overrides: Mapping[str, Any] | None = None,
    *,
    run_dir: RunPath = None,
    progress_bar: bool = False,
) -> list[Any]:
    """Do what the command does: train a run for each section, load and trial.

    Args:
        config: An INI file's path, or a `sim_dict`.
        overrides: FUSION's keys, or this library's own, as in `{"k_paths": 3, "algo.lr": 1e-3}`.
        run_dir: Where to write. The default is `runs/fusion_<algorithm>_<timestamp>`.

    Returns:
        A `TrainResult` for each run or, with `optimize_hyperparameters`, each load's search.
    """
    sim_dict = as_sim_dict(config, overrides)
    experiments = {name: one.experiment for name, one in translate_all(sim_dict).items()}
    ended = train_all(experiments, run_dir, name=sim_dict["run_id"], bar=progress_bar)
    return [result for _, result in ended]


def run(
    env: Any,
    sim_dict: Source | None = None,
    callback_list: Any = None,
    trial: Any = None,
    *,
    run_dir: RunPath = None,
) -> float:
    """Train `n_trials` runs on `env`, and return the mean of their summed episode returns.

    The runs are compiled, unless `env` is wrapped or a callback has to see every step.

    Args:
        env: A `UnifiedSimEnv` or `SimEnv`, which may be in wrappers or in a VecEnv.
        sim_dict: The algorithm and its settings. The default is the environment's.
        callback_list: A callback, or a list. One that has no `LearnRateEntCallback` keeps a
            network's learning rate and entropy weight constant.
        trial: An Optuna trial, which is told the mean return so far, and may prune.
    """
    plain = type(env) in (SimEnv, UnifiedSimEnv)
    envs = as_vec_env(env, monitor=False)
    if not envs.has_attr("simulation"):
        raise UsageError("env must be a UnifiedSimEnv or a SimEnv. For others, see vibe_rl.train.")
    own, custom = envs.get_attr("sim_dict")[0], envs.get_attr("callback")[0]
    settings = as_sim_dict(own if sim_dict is None else sim_dict, {"optimize_hyperparameters": 0})
    callbacks = hooks.flattened([callback_list, custom])
    kinds = set(map(type, callbacks))
    # A subclass moves the settings itself, from its `_on_step`.
    scheduled = callback_list is None or LearnRateEntCallback in kinds
    compiled = plain and not hooks.needs_steps(callbacks)
    experiment = _experiment(settings, own, None if compiled else envs, scheduled=scheduled)
    config = experiment.config
    if plain and not compiled and not set(config.algo.obs_keys) <= set(env.observation_space):
        observation = {"env_kwargs.observation": config.env_kwargs["observation"]}
        envs = as_vec_env(UnifiedSimEnv(as_sim_dict(own, observation)), monitor=False)
    if not compiled:
        _check_keys(config.algo.obs_keys, envs.observation_space)
    for callback in callbacks:
        callback.sim_dict, callback.max_iters = settings, settings["max_iters"]

    attach = functools.partial(_attached, callbacks, None if compiled else envs, trial, [])
    ended = train_all({"s1": experiment}, run_dir, name=settings["run_id"], hooks=attach, bar=False)
    return statistics.fmean(_summed_returns(result.metrics) for _, result in ended)


def _experiment(settings: SimDict, own: SimDict, envs: Any, *, scheduled: bool) -> Experiment:
    """The environment's own simulation, with the algorithm in `settings`.

    `envs` is the VecEnv to step from Python, or None for a compiled run.
    """
    simulation, requested_simulation = simulation_of(own), simulation_of(settings)
    notices = [
        settings.about(key, f"the environment was made with {own.get(key)!s:.100}, which holds")
        for option, key in (simulation.keys | requested_simulation.keys).items()
        if requested_simulation.options.get(option) != simulation.options.get(option)
        and key in settings
    ]
    flags = {key: value for key, value in own.items() if key.startswith("env_kwargs.")}
    if envs is not None:
        # Evaluating before the end would disturb the training environments.
        flags |= {"runner.num_envs": envs.num_envs, "runner.eval_every": 0}
        normalize = requested(envs)
        if normalize and algorithm_in(settings) not in keys.TABULAR:
            flags["algo.normalize_obs"] = normalize[0]
            if algorithm_in(settings) in ("ppo", "a2c"):
                flags["algo.normalize_reward"] = normalize[1]
    simulation = simulation._replace(notices=requested_simulation.notices + notices)
    experiment, _, notices = translate(settings, simulation, (), flags, scheduled=scheduled)
    log_notices(settings.logged, notices)
    return dataclasses.replace(experiment, loads=[experiment.config.env_kwargs["load"]])


def _check_keys(required: Sequence[str], space: Any) -> None:
    if missing := [key for key in required if key not in getattr(space, "spaces", ())]:
        raise UsageError(
            f"The algorithm reads {', '.join(missing)}, which env does not observe. Add that to "
            f"its obs_space, as in 'obs_3,{missing[0]}', or pass the environment unwrapped."
        )


@contextlib.contextmanager
def _attached(
    callbacks: Sequence[Any], envs: Any, trial: Any, returns: list[float], one: Run
) -> Iterator[dict[str, Any]]:
    """`returns` grows from run to run, as a trial takes each of its steps only once."""

    def report(point: LogPoint) -> None:
        if point.episodes:
            returns.extend(episode["episode_return"] for episode in point.episodes)
            trial.report(statistics.fmean(returns), len(returns))
            if trial.should_prune():
                import optuna

                raise optuna.TrialPruned

    with hooks.hooked(one, callbacks, envs) as arguments:
        more = [] if trial is None else [report]
        yield arguments | {"callbacks": [*arguments.get("callbacks", ()), *more]}


def _summed_returns(rows: Sequence[Mapping[str, Any]]) -> float:
    """From the log, which also has the episodes from before a resume."""
    return sum(
        row["episode_return"] * row.get("episodes", 1) for row in rows if "episode_return" in row
    )
