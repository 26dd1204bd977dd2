"""What the models with a replay buffer share."""

import logging
import os
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3 import archive
from vibe_rl.sb3.backlog import Backlog
from vibe_rl.sb3.model import Model
from vibe_rl.sb3.session import REPLAY, Session
from vibe_rl.trees import by_name

log = logging.getLogger("vibe_rl")

FilePath = str | os.PathLike[str]


class _ReplayView:
    _model: "ReplayModel"

    def __init__(self, model: "ReplayModel") -> None:
        vars(self)["_model"] = model

    def __setattr__(self, name: str, value: Any) -> None:
        raise UsageError(
            f"Assigning replay_buffer.{name} would have no effect. Assign the model's own "
            "arguments, such as model.gamma, or call load_replay_buffer."
        )

    def size(self) -> int:
        """The steps that are stored for each environment."""
        model, session = self._model, self._model._session
        if session is None:
            return _size(model._stored) // model.n_envs
        task = session.plan.agent.task
        stored = _size(by_name(session.state)) // task.num_envs
        return min(stored + session.waiting, max(stored, task.buffer_size // task.num_envs))


class ReplayModel(Model):
    on_policy = False

    @property
    def replay_buffer(self) -> _ReplayView:
        return _ReplayView(self)

    def save_replay_buffer(self, path: FilePath) -> None:
        arrays = self._session.arrays(replay=True) if self._session else self._stored
        arrays = {name: x for name, x in arrays.items() if name.startswith(REPLAY)}
        if not arrays:
            raise UsageError("The model has no environment. Pass env to load, or call set_env.")
        archive.write_replay(archive.with_suffix(path, ".safetensors"), arrays)

    def load_replay_buffer(self, path: FilePath, truncate_last_traj: bool = True) -> None:
        """It takes the `buffer_size`, and the number of environments, that filled the buffer."""
        self._check_idle("call load_replay_buffer")
        arrays = archive.read_replay(archive.existing(path, ".safetensors"))
        if self._session is None:
            self._stored |= arrays
            return
        session = self._settled()
        session.take(arrays)
        session.discard()

    def _carry_into(self, session: Session) -> None:
        super()._carry_into(session)
        old = self._session
        if old is None or not self.replay_buffer.size():
            return
        before, after = (by_name(each.state) for each in (old, session))
        stored = {name: x for name, x in before.items() if name.startswith(REPLAY)}
        fits = old.plan.agent.task.num_envs == session.plan.agent.task.num_envs and all(
            name in after and after[name].shape == x.shape for name, x in stored.items()
        )
        if fits and old.plan.agent.task.masked == session.plan.agent.task.masked:
            session.take(stored)
            session.backlog = Backlog(old.backlog.rollouts)
        elif self._learning:
            raise UsageError(
                "With these settings the replay buffer would lose its steps. For images, keep "
                "train_freq below half of buffer_size."
            )
        else:
            session.iteration = 0
            log.warning("The replay buffer does not fit the new settings, and starts empty.")


def _size(arrays: archive.Arrays) -> int:
    return int(np.sum(arrays.get(f"{REPLAY}size", arrays.get(f"{REPLAY}is_step", 0))))
