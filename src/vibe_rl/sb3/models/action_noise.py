"""The models with Box actions and replay, which call the script's own `action_noise`."""

import logging
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.noise import (
    NormalActionNoise,
    OrnsteinUhlenbeckActionNoise,
    VectorizedActionNoise,
)
from vibe_rl.sb3.models.replay import ReplayModel

log = logging.getLogger("vibe_rl")

_KINDS = {kind.__name__: kind for kind in (NormalActionNoise, OrnsteinUhlenbeckActionNoise)}
_ARGUMENTS = {"_mu": "mean", "_sigma": "sigma", "_theta": "theta", "_dt": "dt"}
_ARGUMENTS["initial_noise"] = "initial_noise"


class NoisyModel(ReplayModel):
    action_noise: Any

    def _explored(self, action: np.ndarray) -> np.ndarray:
        if self.action_noise is None:
            return action
        noise = np.asarray(self._session.bridge.shield.expose(self._noise()))
        if noise.size not in (len(action), action.size):
            raise UsageError(
                f"action_noise gives {noise.size // len(action)} numbers for an action that has "
                f"{action[0].size}. Give its mean and sigma the shape of the action space."
            )
        return np.clip(action + noise.reshape(len(action), -1), -1, 1).astype(action.dtype)

    def _begin_episode(self, index: int | None) -> None:
        if hasattr(self.action_noise, "reset"):
            one_of_many = index is not None and hasattr(noise := self._noise(), "noises")
            noise.reset([index]) if one_of_many else self._noise().reset()

    def _noise(self) -> Any:
        """With several environments, `action_noise` becomes a vector, as in Stable-Baselines3."""
        noise = self.action_noise
        if getattr(noise, "n_envs", 1) != self.n_envs:
            noise = VectorizedActionNoise(getattr(noise, "base_noise", noise), self.n_envs)
            vars(self)["action_noise"] = noise
        return noise

    def _check_arguments(self) -> None:
        super()._check_arguments()
        noise = self.action_noise
        if noise is not None and not callable(noise):
            raise UsageError(f"action_noise must be an ActionNoise or None, not {noise!r:.60}.")

    def _settle(self, rollout_steps: int | None) -> None:
        self._check_arguments()
        super()._settle(rollout_steps)

    def _stored_arguments(self) -> dict[str, Any]:
        if (noise := self.action_noise) is None:
            return super()._stored_arguments()
        noise = getattr(noise, "noises", [noise])[0]
        record = {"class": type(noise).__name__} | {
            key: getattr(noise, key, None) for key in _ARGUMENTS
        }
        return super()._stored_arguments() | {"action_noise": record}

    @classmethod
    def _revived(cls, arguments: dict[str, Any]) -> dict[str, Any]:
        record = arguments.get("action_noise")
        if not isinstance(record, dict | str):
            return arguments
        name = record if isinstance(record, str) else str(record.get("class"))
        if isinstance(record, str) or name not in _KINDS:
            log.warning("The file does not hold its %.60s. Pass action_noise to load.", name)
            return arguments | {"action_noise": None}
        found = {ours: record.get(key) for key, ours in _ARGUMENTS.items()}
        given: Any = {key: np.array(x, float) for key, x in found.items() if x is not None}
        return arguments | {"action_noise": _KINDS[name](**given)}
