"""A `sim_dict`, with what lies on top of it, as native configs: one for each load and trial."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.layers import Table, placed, variables
from vibe_rl.configs.overrides import Resolved, override, resolve
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.env import make
from vibe_rl.env.builtin.optical.observations import observation_keys
from vibe_rl.errors import UsageError
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import Rank, SimDict, log_notices, sections_of
from vibe_rl.fusion.settings.hyperparameters import (
    file_for,
    is_hyperparameters,
    named_algorithm,
    read_hyperparameters,
)
from vibe_rl.fusion.settings.ranks import ignored_with_yaml, layer_of, replaced_by
from vibe_rl.fusion.settings.schedules import HELD, Schedule, Schedules, schedule_of
from vibe_rl.fusion.settings.simulation import Simulation, check_options, loads_of, simulation_of
from vibe_rl.fusion.settings.unused import unused_keys
from vibe_rl.options import suggestion
from vibe_rl.version import __version__

ALGORITHMS = ("ppo", "a2c", "dqn", "qr_dqn", *keys.TABULAR)
_BUDGET = "runner.total_timesteps"
_DERIVED = "follows from the FUSION config"


@dataclasses.dataclass(frozen=True)
class Experiment:
    """One section of a config. `config` is its first run."""

    config: TrainConfig
    schedules: Schedules
    loads: Sequence[float]
    trials: int
    search_trials: int = 0  # With any, each load has a search in place of its runs.

    def at(self, load: float, trial: int) -> TrainConfig:
        changes = {"env_kwargs.load": load, "runner.seed": self.config.runner.seed + trial}
        return override(self.config, changes, scale=False)


class Translated(NamedTuple):
    experiment: Experiment
    resolved: Resolved
    notices: list[str]


def translate_all(
    sim_dict: SimDict,
    documents: Sequence[Table] = (),
    flags: Mapping[str, Any] | None = None,
) -> dict[str, Translated]:
    """Every section, with one notice for them all. `documents` are YAML and native files."""
    sections = sections_of(sim_dict)
    used = {algorithm_in(one) for one in sections.values()}
    found = {}
    for name, one in sections.items():
        # Where sections differ in their algorithm, a file's name says whose it is.
        others = used - {algorithm_in(one)}
        own = [d for d in documents if not (is_hyperparameters(d) and named_algorithm(d) in others)]
        found[name] = translate(one, simulation_of(one), own, flags)
        for key in keys.FOR_ALL_RUNS:
            if one[key] != sim_dict[key]:
                found[name].notices.append(one.about(key, "that of the first run holds for all"))
    log_notices(sim_dict.logged, [line for one in found.values() for line in one.notices])
    return found


def algorithm_in(sim_dict: SimDict) -> str:
    name = sim_dict["path_algorithm"].lower().replace("-", "_").replace("qrdqn", "qr_dqn")
    if name not in ALGORITHMS:
        with placed(sim_dict.place("path_algorithm")):
            raise UsageError(
                f"path_algorithm is {name!r:.60}, which does not learn here. "
                f"{suggestion(name, ALGORITHMS)} For heuristics, see vibe-rl blocking."
            )
    return name.replace("qr_dqn", "qrdqn")


def translate(
    sim_dict: SimDict,
    simulation: Simulation,
    documents: Sequence[Table] = (),
    flags: Mapping[str, Any] | None = None,
    *,
    scheduled: bool = True,
) -> Translated:
    """Without `scheduled`, a network keeps its learning rate and entropy weight."""
    if not sim_dict["is_training"]:
        with placed(sim_dict.place("is_training")):
            raise UsageError(
                "is_training is False. Set it to train. With False in every section, vibe-rl train "
                "simulates the heuristic, and vibe-rl blocking scores a trained run."
            )
    algorithm, notices = algorithm_in(sim_dict), [*simulation.notices]
    neural, network = algorithm not in keys.TABULAR, simulation.as_layer(sim_dict)
    header = {"algorithm": algorithm, "library_version": __version__}  # The plain defaults.
    files = [document for document in documents if is_hyperparameters(document)]
    file = file_for(sim_dict, files) if neural else None
    ignored = ignored_with_yaml(sim_dict, algorithm) if file is not None else []
    instead = f"with a YAML file, {algorithm} explores by its exploration_* keys, as in FUSION"
    notices += [sim_dict.about(key, instead) for key in ignored]
    below = [header, network, layer_of(sim_dict, algorithm, Rank.FILE, ignored)]
    above = [
        *(document for document in documents if not is_hyperparameters(document)),
        layer_of(sim_dict, algorithm, Rank.VARIABLE),
        variables(),
        layer_of(sim_dict, algorithm, Rank.CALLER),
        flags or {},
    ]

    # A first pass tells what the user has set, and so what the rest must follow.
    first = resolve(None, [*below, *above], encoder=True)
    if algorithm_of(first.config.algo).name != algorithm:
        raise UsageError(f"{first.origins['algorithm']}: choose the algorithm with path_algorithm.")
    budget = None if first.origins[_BUDGET] == "default" else first.config.runner.total_timesteps
    check_options(first.config.env_kwargs)
    env, params = make(first.config.env_id, **first.config.env_kwargs)
    requests, defaults = sim_dict["max_iters"] * params.max_steps, Table()
    unused: list[str] = []
    if file is not None:
        read = read_hyperparameters(file, algorithm, requests, budget)
        defaults, requests, unused = read.defaults, read.budget, read.unused
        below.append(read.settings)
        notices += [*read.notices, *replaced_by(sim_dict, algorithm, ignored, read.settings)]
    elif files:
        source = files[0].source
        notices.append(f"{source}: {algorithm} takes its hyperparameters from the INI file alone.")
    if sim_dict["hyperparams_path"] and (files or not neural):
        instead = f"{files[0].source} is given too" if neural else f"{algorithm} reads no such file"
        notices.append(sim_dict.about("hyperparams_path", instead))
    short_run = _short_run_defaults(
        first.config, params.max_steps, budget or requests, files=bool(defaults)
    )
    second = resolve(None, [defaults, short_run, *below, *above], encoder=True)

    derived = Table(_DERIVED)
    derived[_BUDGET] = _whole_batches(second.config, requests)
    algo: Any = second.config.algo
    if hasattr(algo, "epsilon_end") and algo.epsilon_end > algo.epsilon_start:
        derived["algo.epsilon_end"] = algo.epsilon_start  # A default must not make it rise.
    if not neural:
        derived |= _table(sim_dict, second.config, env.network, notices)
    observed = observation_keys(second.config.env_kwargs["observation"])
    missing = [
        k for k in derived.get("algo.obs_keys", second.config.algo.obs_keys) if k not in observed
    ]
    last = Table(_DERIVED)
    last.update({"env_kwargs.observation": [*observed, *missing]} if missing else {})
    resolved = resolve(None, [defaults, short_run, derived, *below, *above, last], encoder=True)

    schedules = _schedules(sim_dict, resolved.config, params.max_steps, neural, scheduled)
    searched = sim_dict["optuna_trials"] if sim_dict["optimize_hyperparameters"] else 0
    config = resolved.config
    if searched and resolved.origins.get("algo.epsilon_decay_steps") == _DERIVED:
        config = override(config, {"algo.epsilon_decay_steps": requests}, scale=False)
    if searched and schedules:
        instead = "a search keeps lr and ent_coef constant, and lowers epsilon in a straight line"
        notices.append(sim_dict.about("optimize_hyperparameters", instead))
        schedules = {}
    if schedules and params.max_steps % config.runner.log_interval:
        notices.append(
            f"runner.log_interval = {config.runner.log_interval}: schedules move only at log "
            "points, which do not fall at the end of every episode."
        )
    own_load = resolved.origins["env_kwargs.load"] == network.origin("env_kwargs.load")
    loads = loads_of(sim_dict) if own_load else [params.load]
    unused += [x for x in unused_keys(sim_dict, config, schedules, loads) if x not in ignored]
    if unused:
        notices.append(f"Without effect on this {algorithm} run: {', '.join(sorted(set(unused)))}.")
    experiment = Experiment(config, schedules, loads, sim_dict["n_trials"], searched)
    return Translated(experiment, resolved._replace(config=config), notices)


def _short_run_defaults(config: TrainConfig, episode: int, budget: int, *, files: bool) -> Table:
    """What suits runs as short as FUSION's often are. A YAML file has choices of its own."""
    short_run = Table(_DERIVED)
    algo: Any = config.algo
    short_run["runner.log_interval"] = episode
    short_run["runner.eval_every"] = max(budget // 10, 10 * episode)
    short_run["runner.checkpoint_interval"] = max(budget // 5, 10 * episode)
    if not files and hasattr(algo, "epsilon_decay_steps"):
        short_run["algo.epsilon_decay_steps"] = HELD
    if not files and hasattr(algo, "n_steps"):
        short_run["algo.n_steps"] = min(algo.n_steps, max(episode, 4))
    if not files and hasattr(algo, "target_update_freq"):
        short_run["runner.warmup_steps"] = min(episode // 5, 1000)
        short_run["algo.target_update_freq"] = min(episode, 1000)
    return short_run


def _whole_batches(config: TrainConfig, requests: int) -> int:
    """Rounded up, so that the last episode ends."""
    algo = config.algo
    runner = config.runner
    envs = max(getattr(algo, "num_envs", 1), runner.num_envs * (runner.num_devices or 1))
    batch = envs * getattr(algo, "n_steps", max(getattr(algo, "train_freq", 1) // envs, 1))
    return math.ceil(max(requests, getattr(algo, "batch_size", 1)) / batch) * batch


def _table(
    sim_dict: SimDict, config: TrainConfig, network: Any, notices: list[str]
) -> dict[str, Any]:
    """What a table's rows stand for, unless the user has chosen that."""
    if config.algo.obs_keys:
        return {}
    levels = sim_dict["path_levels"] if algorithm_of(config.algo).name == "q_learning" else 1
    if levels > 2:
        notices.append(sim_dict.about("path_levels", "a path is congested, or it is not"))
    nodes, paths = len(network.topology.nodes), network.k_paths
    flags = paths if levels > 1 else 0
    # A limit that just fits makes the table read the two longest vectors, the ends, as one-hot.
    size = (nodes + 1 if nodes > max(flags, 2) else 2**nodes) ** 2 * 2**flags * paths
    if size > config.algo.max_table_size:  # type: ignore[attr-defined]
        with placed(sim_dict.place("path_levels" if flags else "k_paths")):
            raise UsageError(
                f"The table would have {size:,} entries. Lower k_paths, set path_levels to 1, or "
                "raise algo.max_table_size."
            )
    names = ("source", "destination", *["is_congested"] * bool(flags))
    return {"algo.obs_keys": names, "algo.max_table_size": size}


def _schedules(
    sim_dict: SimDict, config: TrainConfig, steps: int, neural: bool, scheduled: bool
) -> dict[str, Schedule]:
    """Those that move. One of this library's own, which a later source asked for, comes first."""
    algo: Any = config.algo
    prefixes = {}
    if getattr(algo, "lr_schedule", None) == "constant" and (scheduled or not neural):
        prefixes["lr"] = "alpha"
    if hasattr(algo, "ent_coef") and scheduled:
        prefixes["ent_coef"] = "epsilon"
    if getattr(algo, "epsilon_decay_steps", None) == HELD:
        prefixes["epsilon_start"] = "epsilon"
    found = {}
    for name, prefix in prefixes.items():
        one = schedule_of(sim_dict, prefix, getattr(algo, name), floor=neural, steps=steps)
        if name == "epsilon_start":  # Its end is a setting too, which a later source may replace.
            replaced = sim_dict["epsilon_end"] not in (None, algo.epsilon_end)
            if neural or replaced or one.update == "linear_decay":
                one = dataclasses.replace(one, end=algo.epsilon_end)
        with placed(sim_dict.place(f"{prefix}_end")):
            dataclasses.replace(algo, **{name: one.end})  # Refused now, and not in mid-run.
        if one.moves:
            found[name] = one
    return found
