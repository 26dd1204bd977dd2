"""The six models. Their arguments and defaults are in `configs.sb3_names`."""

import logging
from typing import Any, ClassVar, Self

import numpy as np

from vibe_rl.nn.encoders import by_name
from vibe_rl.sb3 import archive
from vibe_rl.sb3.model import FilePath, Model
from vibe_rl.sb3.session import REPLAY

log = logging.getLogger("vibe_rl")

# Our critic's loss is half the squared error, and their entropy is logged as a loss.
_ACTOR_CRITIC = {
    "critic_loss": ("train/value_loss", 2.0),
    "entropy": ("train/entropy_loss", -1.0),
    "lr": ("train/learning_rate", 1.0),
}


class A2C(Model):
    algorithm, on_policy = "a2c", True
    tunable: ClassVar = {"learning_rate": ("lr",), "ent_coef": ("ent_coef",)}
    metric_names: ClassVar = _ACTOR_CRITIC | {"actor_loss": ("train/policy_loss", 1.0)}


class PPO(Model):
    algorithm, on_policy = "ppo", True
    tunable: ClassVar = A2C.tunable | {"clip_range": ("clip_eps",), "clip_range_vf": ("clip_vf",)}
    metric_names: ClassVar = _ACTOR_CRITIC | {
        "actor_loss": ("train/policy_gradient_loss", 1.0),
        "approx_kl": ("train/approx_kl", 1.0),
        "clip_fraction": ("train/clip_fraction", 1.0),
        "total_loss": ("train/loss", 1.0),
    }

    def _current_settings(self) -> dict[str, float]:
        # A schedule ends at 0, and a clip range must be above it.
        settings = super()._current_settings().items()
        return {name: (x or 1e-30) if name.startswith("clip") else x for name, x in settings}


class MaskablePPO(PPO):
    """PPO itself, as every model obeys masks."""

    def learn(self, *args: Any, use_masking: bool = True, **kwargs: Any) -> Self:  # type: ignore[override]
        if not use_masking:
            log.warning("use_masking=False is not honoured: an environment's masks always apply.")
        return super().learn(*args, **kwargs)


class _ReplayView:
    def __init__(self, count: int) -> None:
        self._count = count

    def size(self) -> int:
        """The steps that are stored for each environment."""
        return self._count


class _ReplayModel(Model):
    on_policy = False

    @property
    def replay_buffer(self) -> _ReplayView:
        found = self._stored if self._session is None else by_name(self._session.state)
        count = found.get(f"{REPLAY}size", found.get(f"{REPLAY}is_step", 0))
        return _ReplayView(int(np.sum(count)) // self.n_envs)

    def save_replay_buffer(self, path: FilePath) -> None:
        arrays = self._current_session().arrays(replay=True)
        archive.write_replay(archive.with_suffix(path, ".safetensors"), arrays)

    def load_replay_buffer(self, path: FilePath, truncate_last_traj: bool = True) -> None:
        """It takes the `buffer_size`, and the number of environments, that filled the buffer."""
        arrays = archive.read_replay(archive.existing(path, ".safetensors"))
        if self._session is None:
            self._stored |= arrays
        else:
            self._current_session().take(arrays)


class DQN(_ReplayModel):
    algorithm = "dqn"
    tunable: ClassVar = {"learning_rate": ("lr",)}
    metric_names: ClassVar = {
        "loss": ("train/loss", 1.0),
        "epsilon": ("rollout/exploration_rate", 1.0),
    }

    exploration_initial_eps: float
    exploration_final_eps: float
    exploration_fraction: float

    @property
    def exploration_rate(self) -> float:
        spent, fraction = 1.0 - self._current_progress_remaining, self.exploration_fraction
        share = min(spent / fraction, 1.0) if fraction > 0 else 1.0
        return (1 - share) * self.exploration_initial_eps + share * self.exploration_final_eps

    def _current_settings(self) -> dict[str, float]:
        # The decay is a share of this call's budget, which the compiled code does not know.
        rates = dict.fromkeys(("epsilon_start", "epsilon_end"), self.exploration_rate)
        return super()._current_settings() | rates


class QRDQN(DQN):
    algorithm = "qrdqn"


class SAC(_ReplayModel):
    algorithm = "sac"
    tunable: ClassVar = {"learning_rate": ("actor_lr", "critic_lr", "alpha_lr")}
    metric_names: ClassVar = {
        "actor_loss": ("train/actor_loss", 1.0),
        "critic_loss": ("train/critic_loss", 1.0),
        "alpha": ("train/ent_coef", 1.0),
    }
