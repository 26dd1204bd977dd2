"""What the models with a replay buffer share."""

import logging
import os
from collections.abc import Callable
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.sb3 import archive
from vibe_rl.sb3.learning.backlog import Backlog
from vibe_rl.sb3.learning.session import REPLAY, Session
from vibe_rl.sb3.models.base import Model
from vibe_rl.sb3.models.replay_buffer import ReplayBuffer
from vibe_rl.trees import by_name

log = logging.getLogger("vibe_rl")

FilePath = str | os.PathLike[str]


class ReplayModel(Model):
    on_policy = False

    @property
    def replay_buffer(self) -> ReplayBuffer:
        return ReplayBuffer(self)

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

    def _lazy_locals(self) -> dict[str, Callable[[], Any]]:
        return super()._lazy_locals() | {
            "replay_buffer": lambda: self.replay_buffer,
            "buffer_actions": lambda: self._session.latest[2].copy(),
        }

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
