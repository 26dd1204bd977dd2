"""RL Baselines3 Zoo's tasks for memory: Gymnasium's environments with their velocities hidden."""

import dataclasses
from typing import Any, ClassVar

import gymnasium
import numpy as np
from gymnasium.envs.registration import EnvSpec, WrapperSpec

from vibe_rl.errors import UsageError


class MaskVelocityWrapper(gymnasium.ObservationWrapper, gymnasium.utils.RecordConstructorArgs):
    """Sets the velocities in an observation to 0. Add to `velocity_indices` for another id."""

    velocity_indices: ClassVar[dict[str, Any]] = {
        "CartPole-v1": [1, 3],
        "LunarLander-v3": [2, 3, 5],
        "LunarLanderContinuous-v3": [2, 3, 5],
        "MountainCar-v0": [1],
        "MountainCarContinuous-v0": [1],
        "Pendulum-v1": [2],
    }

    def __init__(self, env: gymnasium.Env) -> None:
        gymnasium.utils.RecordConstructorArgs.__init__(self)
        super().__init__(env)
        env_id = str(getattr(env.unwrapped.spec, "id", None)).removeprefix("vibe_rl/")
        env_id = _ORIGINALS.get(env_id, env_id)
        if env_id not in self.velocity_indices:
            raise UsageError(
                f"MaskVelocityWrapper knows the velocities of {', '.join(self.velocity_indices)}, "
                f"but this environment's id is {env_id}."
            )
        self.mask = np.ones(env.observation_space.shape or (), env.observation_space.dtype)
        self.mask[self.velocity_indices[env_id]] = 0

    def observation(self, observation: np.ndarray) -> np.ndarray:
        return observation * self.mask


_ORIGINALS = {key.replace("-v", "NoVel-v"): key for key in MaskVelocityWrapper.velocity_indices}


def no_velocity_specs() -> dict[str, EnvSpec]:
    """They stay out of Gymnasium's registry, where Zoo or the user may register the same ids."""
    mask = WrapperSpec("MaskVelocityWrapper", f"{__name__}:MaskVelocityWrapper", {})
    return {
        env_id: dataclasses.replace(spec, id=env_id, additional_wrappers=(mask,))
        for env_id, original in _ORIGINALS.items()
        if (spec := gymnasium.registry.get(original))
    }
