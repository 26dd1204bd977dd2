"""Which of a model's arrays go into its archive, and how they come back."""

import logging
from pathlib import Path
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.policy.file import Parts, read_policy
from vibe_rl.policy.policy import Policy
from vibe_rl.sb3 import archive
from vibe_rl.sb3.learning.session import REPLAY, Session
from vibe_rl.trees import by_name

log = logging.getLogger("vibe_rl")

# What `load` can replace, beyond the arguments.
_ATTRIBUTES = (
    "num_timesteps", "_n_updates", "_episode_num", "exploration_schedule", "exploration_rate",
)  # fmt: skip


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


def load(path: Path, algorithm: str | None) -> tuple[dict[str, Any], Parts, archive.Arrays]:
    """The model's record, its policy, and all its arrays."""
    record, learner = archive.read_model(path)
    if algorithm not in (None, record["class"]):
        raise UsageError(f"{path} holds a {record['class']} model, not {algorithm}.")
    policy = Parts(*read_policy(path))
    return record, policy, learner | by_name({"policy": policy.weights})


class Replacements:
    """What a script passes to `load`. The constructor refuses a keyword that it does not know."""

    def __init__(
        self, known: dict[str, Any], custom_objects: dict[str, Any], keywords: dict[str, Any]
    ) -> None:
        self._rest = rest = custom_objects | keywords
        if "lr_schedule" in rest:
            rest.setdefault("learning_rate", rest.pop("lr_schedule"))
        names = (known.keys() | keywords.keys()) - set(_ATTRIBUTES)
        self.arguments = {name: rest.pop(name) for name in names & rest.keys()}

    def assign(self, model: Any, stored: Any) -> None:
        """Set the attributes, as given or else as `stored`, and name whatever is left over."""
        values = dict(stored) if isinstance(stored, dict) else {}
        if any(name.startswith("exploration_") for name in self.arguments):
            values.pop("exploration_schedule", None)  # It would overrule those arguments.
        values |= self._rest
        for name in _ATTRIBUTES:
            if name in values and hasattr(model, name):
                setattr(model, name, values.pop(name))
        for name in ("observation_space", "action_space"):  # Their pickles often fail to load.
            if name in values and values[name] == getattr(model, name):
                del values[name]
        if unused := values.keys() & self._rest.keys():
            log.warning("load has no use for %s.", ", ".join(sorted(map(str, unused))))
