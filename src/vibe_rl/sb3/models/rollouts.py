"""What PPO and A2C share: the rollout buffer, and the critic's outputs in a callback's `locals`."""

from collections.abc import Callable
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.models.base import Model
from vibe_rl.sb3.models.rollout_buffer import RolloutBuffer, value_and_log_prob
from vibe_rl.sb3.tensor import as_tensor
from vibe_rl.types import Transition


class RolloutModel(Model):
    on_policy = True
    _buffer: RolloutBuffer | None = None

    @property
    def rollout_buffer(self) -> RolloutBuffer:
        if self._session is None:
            raise UsageError("The model has no environment yet. Call set_env.")
        return self._buffer or RolloutBuffer(self, [], np.ones(self.n_envs, bool))

    def _begin_rollout(self) -> None:
        self._buffer = RolloutBuffer(self, self._session.rows, self._session.episodes.lengths == 0)

    def _to_learn_from(self, rollout: Transition) -> Transition:
        if self._buffer is None:
            return rollout
        rollout = self._buffer._for_update(rollout)
        if self.num_timesteps >= self._total_timesteps:
            self._buffer._freeze()
        else:
            self._buffer = None
        return rollout

    def _lazy_locals(self) -> dict[str, Callable[[], Any]]:
        def outputs(of_next: bool) -> Any:
            session = self._session
            memory, obs, action = session.latest
            if of_next and self.rollout_buffer.full:
                memory, obs = session.episodes.memory, session.episodes.obs
            obs = session.agent.task.layout.for_device(obs)
            return value_and_log_prob(session.agent, session.state.policy, memory, obs, action)

        return super()._lazy_locals() | {
            "rollout_buffer": lambda: self.rollout_buffer,
            "n_rollout_steps": lambda: self.rollout_buffer.buffer_size,
            "values": lambda: as_tensor(outputs(True)[0][:, None]),
            "log_probs": lambda: as_tensor(outputs(False)[1]),
        }
