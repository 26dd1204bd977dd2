"""Which of a model's arrays go into its archive, and how they come back."""

import logging
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.policy.file import Parts, read_policy
from vibe_rl.policy.policy import Policy
from vibe_rl.sb3 import archive
from vibe_rl.sb3.session import REPLAY, Session
from vibe_rl.trees import by_name

log = logging.getLogger("vibe_rl")


def save(
    file: archive.File,
    record: dict[str, Any],
    policy: Policy,
    state: Session | archive.Arrays,
    include: Any,
) -> None:
    """`state` is the model's session or, before it has one, the arrays that it was loaded with."""
    included = {include} if isinstance(include, str) else set(include or ())
    replay = "replay_buffer" in included
    if others := included - {"replay_buffer"}:
        log.warning("save cannot include %s.", ", ".join(sorted(others)))
    arrays = state.arrays(replay=False) if isinstance(state, Session) else state
    if isinstance(state, Session) and replay:
        arrays |= state.arrays(replay=True)
    left_out = ("policy.",) if replay else ("policy.", REPLAY)
    learner = {name: x for name, x in arrays.items() if not name.startswith(left_out)}
    archive.write_model(file, record, policy, learner)


def load(file: archive.File, algorithm: str) -> tuple[dict[str, Any], Parts, archive.Arrays]:
    """The model's record, its policy, and all its arrays."""
    with archive.on_disk(file) as path:
        record, learner = archive.read_model(path)
        if record["class"] != algorithm:
            raise UsageError(f"{path} holds a {record['class']} model, not {algorithm}.")
        policy = Parts(*read_policy(path))
    return record, policy, learner | by_name({"policy": policy.weights})
