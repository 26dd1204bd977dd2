"""What of a model goes into its archive, and how a model is built from one."""

import logging
import os
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

from vibe_rl.errors import UsageError
from vibe_rl.policy.file import read_policy
from vibe_rl.policy.policy import Parts
from vibe_rl.sb3 import archive
from vibe_rl.sb3.session import REPLAY, Session
from vibe_rl.trees import by_name

if TYPE_CHECKING:
    from vibe_rl.sb3.model import Model

log = logging.getLogger("vibe_rl")

Kind = TypeVar("Kind", bound="Model")


class Loaded(NamedTuple):
    """What a model keeps from its archive until it has an environment."""

    policy: Parts
    normalization: dict[str, bool] | None
    arrays: archive.Arrays


def save(
    model: "Model",
    file: archive.File,
    include: Any,
    *,
    state: Session | archive.Arrays,
    arguments: dict[str, Any],
    normalization: dict[str, bool] | None,
) -> None:
    """`state` is the model's session or, before it has one, the arrays that it was loaded with."""
    wanted = {include} if isinstance(include, str) else set(include or ())
    replay = "replay_buffer" in wanted
    if others := wanted - {"replay_buffer"}:
        log.warning("save cannot include %s.", ", ".join(sorted(others)))
    arrays = state.arrays(replay=False) if isinstance(state, Session) else state
    if isinstance(state, Session) and replay:
        arrays |= state.arrays(replay=True)
    left_out = ("policy.",) if replay else ("policy.", REPLAY)
    schedules = {name: archive.sampled(getattr(model, name)) for name in model.tunable}
    record = {
        "class": model.algorithm,
        "policy": model.policy_class.__name__,
        "arguments": arguments | schedules,
        "options": {
            "verbose": model.verbose,
            "tensorboard_log": model.tensorboard_log and os.fspath(model.tensorboard_log),
            "stats_window_size": model.stats_window_size,
            "seed": model.seed,
        },
        "normalization": normalization,
        "num_timesteps": model.num_timesteps,
    }
    learner = {name: x for name, x in arrays.items() if not name.startswith(left_out)}
    archive.write_model(file, record, model.policy, learner)


def load(kind: type[Kind], file: archive.File, given: Mapping[str, Any]) -> tuple[Kind, Loaded]:
    """A model with no environment yet. `given` replaces stored arguments."""
    with archive.on_disk(file) as path:
        record, learner = archive.read_model(path)
        if record["class"] != kind.algorithm:
            raise UsageError(f"{path} holds a {record['class']} model, not {kind.algorithm}.")
        policy = Parts(*read_policy(path))
    arguments = {**record["arguments"], **record.get("options", {}), **given}
    model = kind(record.get("policy"), None, **arguments)
    model.num_timesteps = record["num_timesteps"]
    arrays = learner | by_name({"policy": policy.weights})
    return model, Loaded(policy, record.get("normalization"), arrays)
