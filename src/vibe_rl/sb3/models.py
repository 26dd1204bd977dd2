"""The six models. Their arguments and defaults are in `configs.zoo.sb3_arguments`."""

import logging
import os
from typing import Any, ClassVar, Self

import numpy as np

from vibe_rl.options import convert
from vibe_rl.policy.policy import parts_of
from vibe_rl.sb3 import archive
from vibe_rl.sb3.model import Model
from vibe_rl.sb3.session import REPLAY, Session
from vibe_rl.trees import by_name

log = logging.getLogger("vibe_rl")

FilePath = str | os.PathLike[str]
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

    def _now(self, name: str, remaining: float | None = None) -> Any:
        # A clip range must be above 0, where a schedule ends and scripts that only predict put it.
        value = super()._now(name, remaining)
        return 1e-30 if name.startswith("clip") and value == 0 else value


class MaskablePPO(PPO):
    """PPO for scripts that pass masks to `predict`. Every model obeys them in training."""

    learns_masks = False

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
        return _ReplayView(_replay_size(found) // self.n_envs)

    def save_replay_buffer(self, path: FilePath) -> None:
        arrays = self._current_session().arrays(replay=True)
        archive.write_replay(archive.with_suffix(path, ".safetensors"), arrays)

    def load_replay_buffer(self, path: FilePath, truncate_last_traj: bool = True) -> None:
        """It takes the `buffer_size`, and the number of environments, that filled the buffer."""
        self._check_idle("load_replay_buffer")
        arrays = archive.read_replay(archive.existing(path, ".safetensors"))
        if self._session is None:
            self._stored |= arrays
        else:
            self._current_session().take(arrays)

    def _carry_into(self, session: Session) -> None:
        super()._carry_into(session)
        old = self._session
        if old is None or not _replay_size(by_name(old.state)):
            return
        if old.plan.agent.task == session.plan.agent.task:
            session.take(old.arrays(replay=True))
            session.iteration = old.iteration * old.plan.batch // session.plan.batch
        else:
            log.warning("The replay buffer does not fit the new settings, and starts empty.")


def _replay_size(arrays: archive.Arrays) -> int:
    return int(np.sum(arrays.get(f"{REPLAY}size", arrays.get(f"{REPLAY}is_step", 0))))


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
        """The epsilon of `predict`. A new value holds until the next update."""
        session, copy = self._session, self._policy
        if session and (copy is None or copy[0] != (session, session.version)):
            return float(session.state.policy.epsilon)  # Without copying every weight.
        return float(parts_of(self.policy).weights.epsilon)

    @exploration_rate.setter
    def exploration_rate(self, rate: float) -> None:
        old, epsilon = parts_of(self.policy), np.float32(convert(rate, float, "exploration_rate"))
        self._keep_policy(old.agent, old.weights._replace(epsilon=epsilon), old.origin)

    def _own_settings(self) -> dict[str, Any]:
        # The rate until the first update, after which `_current_settings` gives it.
        return super()._own_settings() | {"algo.epsilon_end": self.exploration_initial_eps}

    def _current_settings(self) -> dict[str, float]:
        # The decay is a share of this call's budget, which the compiled code does not know.
        spent, fraction = 1.0 - self._current_progress_remaining, self.exploration_fraction
        share = min(spent / fraction, 1.0) if fraction > 0 else 1.0
        rate = (1 - share) * self.exploration_initial_eps + share * self.exploration_final_eps
        rates = dict.fromkeys(("epsilon_start", "epsilon_end"), rate)
        return super()._current_settings() | rates


class QRDQN(DQN):
    algorithm = "qrdqn"


class SAC(_ReplayModel):
    algorithm, learns_masks = "sac", False
    tunable: ClassVar = {"learning_rate": ("actor_lr", "critic_lr", "alpha_lr")}
    metric_names: ClassVar = {
        "actor_loss": ("train/actor_loss", 1.0),
        "critic_loss": ("train/critic_loss", 1.0),
        "alpha": ("train/ent_coef", 1.0),
    }

    def _carry_into(self, session: Session) -> None:
        """A fixed `ent_coef` is a setting, so the stored temperature must not replace it."""
        name = "learner.training.log_alpha"
        tuned = session.plan.agent.config.autotune_alpha
        fixed = {} if tuned else {name: by_name(session.state)[name]}
        super()._carry_into(session)
        session.take(fixed)
