"""Starts a run from the weights and statistics of an earlier run or policy."""

import logging
import os
import re
from pathlib import Path
from typing import Any, NamedTuple

import equinox as eqx
import jax
import numpy as np
import safetensors.numpy

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.common.action_units import in_own_units
from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent
from vibe_rl.algorithms.registry import ALGORITHMS, algorithm_of
from vibe_rl.checkpoint import DamagedCheckpointError, layout
from vibe_rl.errors import UsageError
from vibe_rl.nn.mlp import TORCH_ACTIVATIONS
from vibe_rl.nn.training_mode import Setting
from vibe_rl.options import shown_value
from vibe_rl.policy.file import LEARNER_MEMBER, is_zip, policy_file, read_tensors, zip_member
from vibe_rl.policy.policy import Policy, parts_of
from vibe_rl.policy.sb3_zip import is_sb3_zip, read_data, read_weights
from vibe_rl.policy.torch_names import from_state_dict
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.trees import by_name
from vibe_rl.types import AgentState

log = logging.getLogger("vibe_rl")

Arrays = dict[str, np.ndarray]  # By their dotted paths in an `AgentState`.

POLICY_OBJECT = "<a Policy from Python>"  # What `runner.init_from` records of one.
_IN_CHECKPOINT = ".run.agent."
# Settings that decide shapes, and settings that change what weights of the same shape mean.
_SHAPING = (
    *("hidden_sizes", "normalize_obs", "shared_backbone", "recurrent", "memory_size", "dueling"),
    *("n_quantiles", "cnn_channels", "cnn_features", "obs_keys", "bins", "score_candidates"),
    *("use_sde", "n_critics", "critic_sizes", "recurrent_cell", "lstm_layers", "critic_lstm"),
)
_MEANING = (
    *("activation", "obs_keys", "normalize_reward", "cnn_layout", "use_expln", "clip_obs"),
    "normalize_eps",
)
OF_NETWORKS = *_SHAPING, *_MEANING
# Settings that only give an array its first value, and a part of that array's name.
_FIRST_VALUES = {"log_std_init": ".log_std", "init_alpha": ".log_alpha", "initial_value": ".values"}


class _Source(NamedTuple):
    arrays: Arrays
    settings: dict[str, Any]  # Those of its algorithm, whose name is under `algorithm`.


def initial_arrays(agent: Agent, shapes: AgentState, source: str | Policy) -> tuple[Arrays, bool]:
    """The arrays that `agent` takes from `source`, and whether their critic is yet to be trained.

    Shapes that disagree are refused by name.
    """
    label = "the policy" if isinstance(source, Policy) else source
    from_sb3 = isinstance(source, str) and is_sb3_zip(source)
    stored, settings = _read_sb3(agent, shapes, label) if from_sb3 else _read(source)
    known = ALGORITHMS.get(str(settings["algorithm"]))
    cloned = known is not None and known.agent.offline
    own, arrays = by_name(shapes), Arrays()
    kept = by_name(eqx.filter(shapes, _is_setting, is_leaf=_is_setting))
    for path, source_path in agent.warm_start_sources.items():
        expected, found = _under(path, own), _under(source_path, stored)
        if path.startswith("learner.") and not (found and expected):
            if expected:
                log.info("There is no %s in %s, so that starts afresh.", path, label)
            continue
        if problems := _problems(source_path, expected, found):
            more = f"; and {len(problems) - 3} more" if len(problems) > 3 else ""
            flags = _differing(_SHAPING, agent, settings)
            fix = f"It was trained with {flags}." if flags else "The spaces or networks differ."
            theirs, ours = settings["algorithm"], algorithm_of(agent.config).name
            if cloned and not isinstance(agent, ActorCriticAgent):
                fix = f"Go on from {theirs} with ppo or a2c, or fill replay with runner.dataset."
            elif cloned and (later := _switched_on(agent, "recurrent", "use_sde")):
                fix = f"{theirs} trains no such network. Leave out {later}."
            elif theirs != ours and not (flags and cloned):
                fix = f"It was trained by {theirs!s:.60}, whose networks are not these."
            raise UsageError(f"Cannot start from {label}: {'; '.join(problems[:3])}{more}. {fix}")
        arrays |= {path + rest: array for rest, array in found.items()}
    arrays = in_own_units(agent, shapes, arrays, settings)
    if flags := _differing(_MEANING, agent, settings):
        log.warning("The first weights were trained with %s, unlike this run.", flags)
    for name in _FIRST_VALUES:
        if _differing((name,), agent, settings) and any(_FIRST_VALUES[name] in x for x in arrays):
            log.warning("algo.%s has no effect: that value comes from %s.", name, label)
    return {name: array for name, array in arrays.items() if name not in kept}, cloned


def to_follow(source: Any) -> tuple[str, dict[str, Any]]:
    """The algorithm that best goes on from a run, a file or a `Policy`, and what it must keep."""
    settings = _read(source if isinstance(source, Policy) else os.fspath(source)).settings
    name = str(settings["algorithm"])
    kept = {key: settings[key] for key in OF_NETWORKS if key in settings}
    shares_network = name in ALGORITHMS and issubclass(ALGORITHMS[name].agent, ActorCriticAgent)
    return "ppo" if shares_network else name, kept


def with_arrays(state: AgentState, arrays: Arrays) -> AgentState:
    """`state` with copies of `arrays`, each placed as the one that it replaces."""

    def placed(name: str, old: jax.Array) -> jax.Array:
        if name not in arrays:
            return old
        return jax.device_put(np.array(arrays[name]), old.sharding if old.committed else None)

    leaves = [placed(name, leaf) for name, leaf in by_name(state).items()]
    return jax.tree.unflatten(jax.tree.structure(state), leaves)


def check_source_survives(runner: RunnerConfig, run_dir: Any) -> None:
    """Refuse to overwrite the very run that a warm start reads."""
    places = [Path(place).resolve() for place in (run_dir, runner.checkpoint_dir) if place]
    source = runner.overwrite and runner.init_from and Path(runner.init_from).resolve()
    if source and any(map(source.is_relative_to, places)):
        raise UsageError(
            f"runner.overwrite would replace {runner.init_from}, which this run starts from. "
            "Choose another directory."
        )


def _read(source: str | Policy) -> _Source:
    if isinstance(source, Policy):
        agent, weights, _ = parts_of(source)
        settings = vars(agent.config) | {"algorithm": algorithm_of(agent.config).name}
        return _Source(by_name({"policy": jax.device_get(weights)}), settings)
    if source == POLICY_OBJECT:
        raise UsageError("The run starts from a Policy object. Pass it again as init_from=...")
    if checkpoint := _latest_checkpoint(RunDir.at(source)):
        return _read_checkpoint(checkpoint)
    path = policy_file(source)
    tensors, settings = read_tensors(path)
    arrays = {f"policy.{name}": tensor for name, tensor in tensors.items()}
    if is_zip(path):  # A model of vibe_rl.sb3 holds its critics too.
        try:
            arrays |= safetensors.numpy.load(zip_member(path, LEARNER_MEMBER))
        except (ValueError, safetensors.SafetensorError) as error:
            raise UsageError(f"Cannot start from {path}: {error}.") from None
    return _Source(arrays, settings)


def _read_sb3(agent: Agent, shapes: AgentState, path: str) -> _Source:
    tensors = read_weights(Path(path))
    log_alpha, _ = (tensors.pop(name, None) for name in ("log_ent_coef", "ent_coef_tensor"))
    try:
        arrays = from_state_dict(agent, shapes, tensors)
    except UsageError as error:
        raise UsageError(f"Cannot start from {path}. {error}") from None
    if log_alpha is not None:
        arrays["learner.training.log_alpha"] = log_alpha.reshape(())
    options = str(read_data(Path(path)).get("policy_kwargs"))
    named = [ours for ours, theirs in TORCH_ACTIVATIONS.items() if f".{theirs}'>" in options]
    usual = "tanh" if isinstance(agent, ActorCriticAgent) else "relu"
    own = {"algorithm": algorithm_of(agent.config).name, "activation": [*named, usual][0]}
    return _Source(
        arrays, vars(agent.config) | own | {"normalize_obs": False, "rescale_actions": False}
    )


def _latest_checkpoint(run: RunDir) -> Path | None:
    if not run.root.is_dir():
        return None
    runner = run.load_config().get("runner") if run.config_path.is_file() else None
    place = runner.get("checkpoint_dir") if isinstance(runner, dict) else None
    directory = run / str(place) if place else run.checkpoints
    steps = layout.list_steps(directory)
    return layout.step_path(directory, steps[-1]) if steps else None


def _read_checkpoint(checkpoint: Path) -> _Source:
    from vibe_rl.checkpoint.storage import read_arrays  # Orbax is slow to import.

    try:
        stored, metadata = read_arrays(checkpoint)
    except DamagedCheckpointError as error:
        raise UsageError(f"{error} Start from the run's policy file instead.") from None
    arrays = {  # From `.layers[0]` and `.weights['a']` to `.layers.0` and `.weights.a`.
        re.sub(r"\['?(.*?)'?\]", r".\1", name.removeprefix(_IN_CHECKPOINT)): array
        for name, array in stored.items()
        if name.startswith(_IN_CHECKPOINT)
    }
    record = metadata.get("config", {})
    return _Source(arrays, record.get("algo", {}) | {"algorithm": record.get("algorithm")})


def _is_setting(part: Any) -> bool:
    return isinstance(part, Setting)


def _under(path: str, named: dict[str, Any]) -> dict[str, Any]:
    """The leaves at or below `path`, by the rest of their names."""
    return {name[len(path) :]: x for name, x in named.items() if f"{name}.".startswith(f"{path}.")}


def _problems(path: str, expected: dict[str, Any], found: Arrays) -> list[str]:
    def in_words(leaf: Any) -> str:
        return "absent" if leaf is None else f"{leaf.dtype}{list(leaf.shape)}"

    problems = []
    for rest in expected | found:
        name = (path + rest).removeprefix("policy.")
        theirs, ours = in_words(found.get(rest)), in_words(expected.get(rest))
        if theirs != ours:
            problems.append(f"{name:.80} is {theirs} there and {ours} here")
        elif not np.isfinite(found[rest]).all():
            problems.append(f"{name:.80} holds a NaN or an infinity")
    return problems


def _switched_on(agent: Agent, *names: str) -> str:
    return " and ".join(f"algo.{name}" for name in names if getattr(agent.config, name, False))


def _differing(names: tuple[str, ...], agent: Agent, settings: dict[str, Any]) -> str:
    """The flags that would give this run the source's value of each of `names`."""
    flags = []
    for name in names:
        if name in settings and hasattr(agent.config, name):
            theirs, ours = (
                shown_value(tuple(x) if isinstance(x, list) else x)
                for x in (settings[name], getattr(agent.config, name))
            )
            flags += [f"--algo.{name} {theirs:.60}"] if theirs != ours else []
    return " ".join(flags)
