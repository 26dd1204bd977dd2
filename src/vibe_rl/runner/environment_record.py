"""What a run remembers of its environment, in order to notice when that has changed.

A record is flat, and each value is short enough for a message. The text of a space is our own,
because Gymnasium's `repr` leaves entries out and may change.
"""

import hashlib
import json
import logging
import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec

from vibe_rl.accel.switch import is_plain
from vibe_rl.env.file_options import is_held, names_file
from vibe_rl.env.host.batched import BatchedFactory
from vibe_rl.env.options import param_names
from vibe_rl.env.suites import BATCHED
from vibe_rl.errors import UsageError
from vibe_rl.policy.file import Origin
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.compile.identity import Computation
from vibe_rl.spaces.layout import is_nested, keys_of
from vibe_rl.spaces.records import space_to_json
from vibe_rl.version import __version__

log = logging.getLogger("vibe_rl")

Record = Mapping[str, Any]

_SPACES = ("the observation", "the action")
_FILE = "the file in env_kwargs."
_MAX_PARAMS = 256
_MAX_SHOWN = 8  # Entries of an array.
_HASHED_BYTES = 16 << 20  # Of a file, which may be a large data set.


def describe(env: JaxEnv | HostEnv, options: Mapping[str, Any]) -> dict[str, Any]:
    """The spaces, the time limit, the params, and a checksum of each file that is not held."""
    record = {**describe_spaces(env), "the action mask": env.masked}
    record["the time limit"] = None if env.time_limit is None else int(env.time_limit)
    if isinstance(env, JaxEnv):
        record |= dict(list(_params(env.params, "params"))[:_MAX_PARAMS])
    elif isinstance(env.factory, BatchedFactory):
        record[BATCHED] = True
    for name, value in options.items():
        if names_file(value) and not is_held(value):
            record[f"{_FILE}{name}"] = _file_checksum(value)
    return record


def describe_spaces(side: Any) -> dict[str, Any]:
    """Of an environment, or an agent's task. Only the parts that the agent sees count."""
    record = {
        f"the observation space{part.name and f' under {part.name!r}'}": _space_text(part.space)
        for part in side.layout.parts
    }
    return record | {"the action space": _space_text(side.action_space)}


def fingerprint(env: JaxEnv | HostEnv) -> dict[str, str]:
    """A checksum of what no record names, under the conditions in which it can be compared."""
    if isinstance(env, JaxEnv):
        conditions = f"vibe-rl {__version__}, JAX {jax.__version__}, plain_jax {is_plain()}"
        known = env.identity
        return {conditions: known.checksum} if isinstance(known, Computation) else {}
    if not isinstance(spec := env.first.spec, EnvSpec):
        return {}
    arguments = {name: value for name, value in spec.kwargs.items() if name != "render_mode"}
    return {"Gymnasium": _checksum([spec.id, sorted(_params(arguments, ""))])}


def check_resumable(before: Record, now: Record, place: object) -> None:
    """Refuse to continue a run on another environment."""
    if changes := [text for name, text in _changes(before, now) if not name.startswith(_FILE)]:
        raise UsageError(
            f"Cannot resume {place} on a changed environment: {'; '.join(changes[:3])}. Change it "
            "back, or start a new run, which can take this one's weights with runner.init_from."
        )


def warn_of_files(before: Record, now: Record) -> None:
    """No refusal, since an option may just as well name a file that the environment writes."""
    for name, _ in _changes(before, now):
        if name.startswith(_FILE):
            log.warning(
                "The file in env_kwargs.%s has changed, and the run holds no copy. If the "
                "environment reads it, then it is not the one that the run was trained on.",
                name.removeprefix(_FILE),
            )


def check_trained_on(origin: Origin, task: Any, env: JaxEnv | HostEnv, *, own: bool) -> None:
    """Compare `env` with a policy's. It is the policy's `own` unless the user has named it."""
    if not own:
        for _, text in _changes(describe_spaces(task), describe_spaces(env)):
            log.warning("The policy was trained on other spaces: %s.", text)
        return
    before, now = origin.environment or describe_spaces(task), describe(env, origin.env_kwargs)
    changes = [change for change in _changes(before, now) if not change[0].startswith(_FILE)]
    if spaces := [text for name, text in changes if name.startswith(_SPACES)]:
        raise UsageError(
            f"{origin.env_id} has changed since the policy was trained: {'; '.join(spaces[:3])}. "
            f"Change it back, or play on it as it is now with --env-id {origin.env_id}."
        )
    for _, text in changes:
        log.warning("%s has changed since the policy was trained: %s.", origin.env_id, text)
    warn_of_files(before, now)


def _changes(before: Record, now: Record) -> Iterator[tuple[str, str]]:
    """An entry that only one side has counts if it is a part of the observation."""
    for name in {**before, **now} if before and now else ():
        counts = (name in before and name in now) or name.startswith(_SPACES[0])
        if counts and before.get(name) != now.get(name):
            old, new = (_shown(side.get(name, "absent")) for side in (before, now))
            yield name, f"{name} was {old} and is now {new}"


def _shown(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value)


def _space_text(space: Any) -> str:
    if is_nested(space):
        inner = (f"{key}: {_space_text(space[key])}" for key in keys_of(space))
        return f"{type(space).__name__}({', '.join(inner)})"
    fields = space_to_json(space)
    kind = fields.pop("type")
    for side in {"low", "high"} & fields.keys():  # Each in its shortest form, and -0.0 as 0.0.
        fields[side] = np.array(fields[side], space.dtype) + space.dtype.type(0)
    shown = (f"{name}={_entries(value)}" for name, value in fields.items())
    return f"{kind}({', '.join(shown)})"


def _entries(value: Any) -> str:
    array = np.asarray(value)
    if array.ndim == 0:
        return str(array)
    more = f", ... with checksum {_checksum(array.tolist())}" if array.size > _MAX_SHOWN else ""
    return f"[{', '.join(map(str, array.flat[:_MAX_SHOWN]))}{more}]"


def _params(value: Any, name: str, levels: int = 4) -> Iterator[tuple[str, str]]:
    """The fields that hold text or a few numbers, by dotted name. 1 and 1.0 read the same."""
    for field in param_names(value)[:_MAX_PARAMS] if levels else ():
        inner = value[field] if isinstance(value, dict) else getattr(value, field, None)
        yield from _params(inner, f"{name}.{field}", levels - 1)
    if value is None or isinstance(value, str):
        text = json.dumps(value)
        yield name, text if len(text) <= 80 else f"text with checksum {_checksum(value)}"
    elif (numbers := _few_numbers(value)) is not None:
        # A last digit may differ where another kind of device worked the number out.
        shown = (f"{x:.6g}" if isinstance(x, float) and x % 1 else f"{x:.0f}" for x in numbers)
        yield name, ", ".join(shown)


def _few_numbers(value: Any) -> list[Any] | None:
    """Larger arrays are left to the fingerprint."""
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        real = isinstance(value.dtype, np.dtype) and value.dtype.kind in "biuf"
        return np.ravel(value).tolist() if real and value.size <= _MAX_SHOWN else None
    listed = list(value) if type(value) in (list, tuple) else [value]
    plain = all(isinstance(x, float) or (isinstance(x, int) and abs(x) < 2**64) for x in listed)
    return listed if plain and len(listed) <= _MAX_SHOWN else None


def _checksum(value: Any) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:16]


def _file_checksum(path: str) -> str | None:
    try:
        with Path(path).expanduser().open("rb") as file:
            size = os.fstat(file.fileno()).st_size
            return _checksum([size, hashlib.sha256(file.read(_HASHED_BYTES)).hexdigest()])
    except (OSError, RuntimeError):
        return None
