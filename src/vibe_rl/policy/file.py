"""The policy file: safetensors, with one JSON record in its header. Nothing is pickled."""

import contextlib
import dataclasses
import json
import logging
import os
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np
import safetensors
import safetensors.numpy

from vibe_rl.algorithms.base import Agent, Task, state_shapes
from vibe_rl.algorithms.registry import algorithm_named, check_pairing, name_of
from vibe_rl.checkpoint import list_steps
from vibe_rl.env.file_options import held_texts, with_texts
from vibe_rl.env.recipe import Recipe
from vibe_rl.env.suites import stored_id
from vibe_rl.env.wrapper_text import wrapper_texts
from vibe_rl.errors import UsageError
from vibe_rl.files import write_atomically
from vibe_rl.nn.encoders import HOW_TO_PASS, EncoderSpec
from vibe_rl.options import convert, field_types
from vibe_rl.run_dir import RunDir
from vibe_rl.spaces.actions import check_action_space
from vibe_rl.spaces.records import layout_to_json, space_from_json, space_to_json
from vibe_rl.trees import by_name
from vibe_rl.types import PyTree

log = logging.getLogger("vibe_rl")

FORMAT_VERSION = 1
POLICY_MEMBER, LEARNER_MEMBER = "policy.safetensors", "learner.safetensors"  # Of a saved model.
SB3_MEMBER = "_stable_baselines3_version"  # Marks a model that Stable-Baselines3 saved.
_RECORD = "vibe_rl"
_MAX_MEMBER = 2**32


@dataclasses.dataclass(frozen=True)
class Origin:
    """Where a policy comes from: enough to evaluate it as its run did."""

    env_id: str = ""  # Empty for an environment that was given as an object.
    env_kwargs: dict[str, Any] = dataclasses.field(default_factory=dict)
    step: int = 0
    seed: int = 0
    eval_episodes: int = 10
    eval_max_steps: int | None = None
    frame_stack: int = 1  # The policy's observation space is already the stacked one.
    # What training knew of the environment. Empty in older files.
    environment: dict[str, Any] = dataclasses.field(default_factory=dict)
    env_wrappers: tuple[str, ...] = ()
    eval_env: Recipe | None = None  # If the run's config gave evaluation one of its own.

    @property
    def env(self) -> Recipe:
        return Recipe(self.env_id, self.env_kwargs, self.env_wrappers)


class Parts(NamedTuple):
    agent: Agent
    weights: PyTree
    origin: Origin


def write_policy(
    path: str | os.PathLike[str], agent: Agent, weights: PyTree, origin: Origin
) -> None:
    options = [*origin.env_kwargs.values(), *(origin.eval_env or origin.env).kwargs.values()]
    record = {
        "algorithm": name_of(agent.config),
        "algo": dataclasses.asdict(agent.config),
        "observation_space": layout_to_json(agent.task.layout),
        "action_space": space_to_json(agent.task.action_space),
        "masked": agent.task.masked,
        "encoder": getattr(agent.task.encoder, "name", None),
        "origin": dataclasses.asdict(origin) | {"env_files": held_texts(options)},
    }
    tensors = {name: np.array(leaf, order="C") for name, leaf in by_name(weights).items()}
    header = {"format_version": str(FORMAT_VERSION), _RECORD: json.dumps(record)}
    write_atomically(path, safetensors.numpy.save(tensors, metadata=header))


def policy_file(path: str | os.PathLike[str]) -> Path:
    """`path` itself, or the policy of the run that it names."""
    run = RunDir.at(path)
    if not run.root.exists():
        raise UsageError(f"There is no run or policy file at {run}.")
    if not run.root.is_dir():
        return run.root
    if run.policy_path.exists():
        steps = list_steps(run.checkpoints)
        if steps and (step := _step_of(run.policy_path)) < steps[-1]:
            log.warning("%s is being extended. Using its final policy from step %d.", run, step)
        return run.policy_path
    if run.best_policy_path.exists():
        log.warning("%s has not finished. Using its best policy so far.", run)
        return run.best_policy_path
    fix = "Finish it with vibe-rl resume." if run.has_run() else "It is not a run directory."
    if (run / "seeds.json").exists():
        fix = "Name one of its seed_<n> directories."
    raise UsageError(f"{run} holds no policy. {fix}")


def read_policy(path: Path, encoder: Any = None) -> Parts:
    with _opened(path) as (record, file):
        agent = _agent(record, encoder)
        return Parts(agent, _weights(agent, _tensors(file)), _origin(record["origin"]))


def read_tensors(path: Path) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
    """The weights by name, and the algorithm's name and settings. It need not be registered."""
    with _opened(path) as (record, file):
        return _tensors(file), {**record["algo"], "algorithm": record["algorithm"]}


def _tensors(file: Any) -> dict[str, np.ndarray]:
    return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118


def _step_of(path: Path) -> int:
    with _opened(path) as (record, _):
        return _origin(record["origin"]).step


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[tuple[dict[str, Any], Any]]:
    """The record and the file. What goes wrong while they are read becomes a `UsageError`."""
    try:
        with _unzipped(path) as plain, safetensors.safe_open(plain, "numpy") as file:
            header = file.metadata() or {}
            if _RECORD not in header:
                raise ValueError("vibe-rl did not write it")
            if (version := int(header["format_version"])) > FORMAT_VERSION:
                raise ValueError(
                    f"its format version {version} is newer than {FORMAT_VERSION}. Upgrade vibe-rl"
                )
            yield json.loads(header[_RECORD]), file
        return
    except safetensors.SafetensorError as error:
        problem = f"it is damaged, or not a safetensors file ({error})"
    except KeyError as error:
        problem = f"its header lacks {error}"
    except (OSError, ValueError, TypeError, IndexError, AssertionError, RecursionError) as error:
        problem = str(error).rstrip(".")
    raise UsageError(f"Cannot read the policy {path}: {problem}.")


@contextlib.contextmanager
def _unzipped(path: Path) -> Iterator[Path]:
    """`path`, or the policy file inside it if it is a model that `vibe_rl.sb3` saved."""
    if not is_zip(path):
        yield path
        return
    with tempfile.TemporaryDirectory() as folder:
        (Path(folder) / POLICY_MEMBER).write_bytes(zip_member(path, POLICY_MEMBER))
        yield Path(folder) / POLICY_MEMBER


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"PK\x03\x04"


def zip_member(path: Path, name: str, limit: int = _MAX_MEMBER, *, sb3: bool = False) -> bytes:
    """One file of a saved model. Raises `ValueError`, with the end of a sentence."""
    try:
        with zipfile.ZipFile(path) as archive:
            if SB3_MEMBER in archive.namelist() and not sb3:
                raise ValueError(
                    "Stable-Baselines3 itself saved it, and its spaces are pickles, which are "
                    "never opened here. Load it with vibe_rl.sb3, as in PPO.load(path, env), and "
                    "save it again"
                )
            if name not in archive.namelist():
                raise ValueError(f"it holds no {name}")
            if archive.getinfo(name).file_size > limit:
                raise ValueError(f"its {name} is larger than {limit:,} bytes")
            return archive.read(name)
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise ValueError(f"it is damaged, or not a saved model ({error})") from None


def _agent(record: dict[str, Any], encoder: Any) -> Agent:
    algorithm = algorithm_named(record["algorithm"])
    config = algorithm.config(**record["algo"])
    spaces = space_from_json(record["observation_space"]), space_from_json(record["action_space"])
    check_action_space(spaces[1])
    check_pairing(algorithm, spaces[1])
    masked = bool(record.get("masked"))
    task = Task(*spaces, masked=masked, obs_keys=config.obs_keys)
    # The name is only ever shown. The class comes from the caller.
    if (name := record.get("encoder")) and encoder is None:
        raise ValueError(f"it was trained with the encoder {name!r:.60}. {HOW_TO_PASS}")
    if encoder is not None:
        if not name:
            raise ValueError("it was trained without an encoder. Leave it out")
        spec = EncoderSpec(encoder, task.layout)
        if spec.name != name:  # No error, or renaming a class would lock its policies.
            log.warning("The policy was trained with the encoder %.60r, not %r.", name, spec.name)
        task = dataclasses.replace(task, encoder=spec)
    return algorithm.agent(config, task)


def _origin(record: dict[str, Any]) -> Origin:
    record = {"frame_stack": 1, "env_files": {}, "environment": {}, **record}  # For older files.
    record["env_id"] = stored_id(record["env_id"], record["environment"])
    tables: dict[str, Any] = {
        "env_kwargs": with_texts(dict(record["env_kwargs"]), record["env_files"]),
        "environment": dict(record["environment"]),
        "env_wrappers": wrapper_texts(record.get("env_wrappers"), "env_wrappers"),
        "eval_env": None,
    }
    if own := record.get("eval_env"):
        options = with_texts(dict(own["kwargs"]), record["env_files"])
        wrappers = wrapper_texts(own["wrappers"], "eval_env_wrappers")
        tables["eval_env"] = Recipe(convert(own["id"], str, "eval_env_id"), options, wrappers)
    kinds = field_types(Origin)
    plain = {name: convert(record[name], kinds[name], name) for name in kinds.keys() - tables}
    return Origin(**tables, **plain)


def _weights(agent: Agent, tensors: dict[str, np.ndarray]) -> PyTree:
    like = state_shapes(agent).policy
    expected = by_name(like)
    if odd := sorted(expected.keys() ^ tensors.keys()):
        raise ValueError(f"the tensor {odd[0]} is {'missing' if odd[0] in expected else 'unknown'}")
    for name, leaf in expected.items():
        found = tensors[name]
        if (found.shape, found.dtype) != (leaf.shape, leaf.dtype):
            raise ValueError(
                f"the tensor {name} is {found.dtype}{list(found.shape)}, "
                f"not {leaf.dtype}{list(leaf.shape)}"
            )
        if not np.isfinite(found).all():
            raise ValueError(f"the tensor {name} holds a NaN or an infinity")
    return jax.tree.unflatten(jax.tree.structure(like), [tensors[name] for name in expected])
