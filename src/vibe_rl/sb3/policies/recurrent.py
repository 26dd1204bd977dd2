"""The policies of `RecurrentPPO`, whose `state` is the actor's part of our memory."""

from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.policies.base import BasePolicy
from vibe_rl.sb3.tensor import as_array, as_tensor

State = tuple[np.ndarray, np.ndarray]  # An LSTM's outputs and cells, each [layers, B, width].


class LstmPolicy(BasePolicy):
    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = False,
        action_masks: Any = None,
    ) -> tuple[Any, State]:
        """The action and the next `state`, which starts afresh where `episode_start` is true."""
        observation = as_array(observation)
        batched = self.is_vectorized_observation(observation)
        memory = self._joined(state, None, episode_start)
        memory = memory if batched or memory is None else memory.ravel()
        action, memory = self.step(observation, memory, action_masks, deterministic=deterministic)
        return self._for_a_vec_env(action), self._actors(memory)

    def get_distribution(
        self, obs: Any, lstm_states: Any = None, episode_starts: Any = None
    ) -> Any:  # type: ignore[override]
        """It comes with the actor's next state."""
        memory = self._joined(lstm_states, None, episode_starts)
        after = self.step(as_array(obs), memory)[1]
        return self._distribution(self._outputs(obs, memory)), as_tensor(self._actors(after))

    def predict_values(self, obs: Any, lstm_states: Any = None, episode_starts: Any = None) -> Any:
        """`lstm_states` are the critic's."""
        memory = self._joined(lstm_states, lstm_states, episode_starts)
        return as_tensor(self._outputs(obs, memory).value[:, None])

    def evaluate_actions(  # type: ignore[override]
        self, obs: Any, actions: Any, lstm_states: Any = None, episode_starts: Any = None
    ) -> Any:
        """For one step of each environment. `lstm_states` are the actor's and the critic's."""
        actors, critics = lstm_states or (None, None)
        outputs = self._outputs(obs, self._joined(actors, critics, episode_starts))
        return self._evaluated(outputs, actions)

    def _joined(self, actors: Any, critics: Any, starts: Any) -> np.ndarray | None:
        if actors is None:
            return None
        config, both = self._agent.config, [actors, actors if critics is None else critics]
        parts = np.array([as_array(tuple(x)) for x in both[: 1 + (config.critic_lstm == "own")]])
        if parts.ndim != 5 or parts.shape[1:3] + parts.shape[4:] != (
            2,
            config.lstm_layers,
            config.memory_size,
        ):
            raise UsageError("state must be None, or what the last call of predict returned.")
        memory = np.moveaxis(parts, 3, 0).reshape(parts.shape[3], -1)
        return memory if starts is None else memory * ~np.asarray(starts, bool).reshape(-1, 1)

    def _actors(self, memory: Any) -> State:
        config, rows = self._agent.config, np.reshape(memory, (-1, self._agent.memory_size))
        parts = rows.reshape(len(rows), -1, config.lstm_layers, config.memory_size)
        return parts[:, 0].swapaxes(0, 1), parts[:, 1].swapaxes(0, 1)


class MlpLstmPolicy(LstmPolicy):
    """Flattens the observation."""


class CnnLstmPolicy(LstmPolicy):
    """Reads an image with a CNN."""


class MultiInputLstmPolicy(LstmPolicy):
    """Joins the keys of a Dict, after a CNN for each image."""
