"""The models. Their arguments and defaults are in `configs.zoo.sb3_arguments`."""

import logging
from typing import Any, ClassVar, Self

import numpy as np

from vibe_rl.sb3.learning.session import Session
from vibe_rl.sb3.models.action_noise import NoisyModel
from vibe_rl.sb3.models.exploration import ExploringModel
from vibe_rl.sb3.models.rollouts import RolloutModel
from vibe_rl.sb3.policies.recurrent import CnnLstmPolicy, MlpLstmPolicy, MultiInputLstmPolicy
from vibe_rl.trees import by_name

log = logging.getLogger("vibe_rl")

# Our critic's loss is half the squared error, and their entropy is logged as a loss.
_ACTOR_CRITIC = {
    "critic_loss": ("train/value_loss", 2.0),
    "entropy": ("train/entropy_loss", -1.0),
}


class A2C(RolloutModel):
    algorithm = "a2c"
    tunable: ClassVar = {"learning_rate": ("lr",), "ent_coef": ("ent_coef",)}
    metric_names: ClassVar = _ACTOR_CRITIC | {"actor_loss": ("train/policy_loss", 1.0)}


class PPO(RolloutModel):
    algorithm = "ppo"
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


class RecurrentPPO(PPO):
    algorithm = "ppo_lstm"
    policy_aliases: ClassVar = {
        kind.__name__: kind for kind in (MlpLstmPolicy, CnnLstmPolicy, MultiInputLstmPolicy)
    }


class DQN(ExploringModel):
    algorithm = "dqn"
    tunable: ClassVar = {"learning_rate": ("lr",)}
    metric_names: ClassVar = {"loss": ("train/loss", 1.0)}


class QRDQN(DQN):
    algorithm = "qrdqn"


class TD3(NoisyModel):
    algorithm, learns_masks = "td3", False
    tunable: ClassVar = {"learning_rate": ("actor_lr", "critic_lr")}
    metric_names: ClassVar = {
        "actor_loss": ("train/actor_loss", 1.0),
        "critic_loss": ("train/critic_loss", 1.0),
    }


class DDPG(TD3):
    algorithm = "ddpg"


class SAC(NoisyModel):
    algorithm, learns_masks = "sac", False
    tunable: ClassVar = {"learning_rate": ("actor_lr", "critic_lr", "alpha_lr")}
    metric_names: ClassVar = {
        "actor_loss": ("train/actor_loss", 1.0),
        "critic_loss": ("train/critic_loss", 0.5),
        "alpha": ("train/ent_coef", 1.0),
    }

    def _carry_into(self, session: Session) -> None:
        """A fixed `ent_coef` is a setting, so the stored temperature must not replace it."""
        name = "learner.training.log_alpha"
        tuned = session.plan.agent.config.autotune_alpha
        fixed = {} if tuned else {name: by_name(session.state)[name]}
        super()._carry_into(session)
        session.take(fixed)

    def _adjust(self, floats: dict[str, float]) -> None:
        super()._adjust(floats)
        if "init_alpha" in floats:  # The compiled code reads the temperature from the state.
            log_alpha = np.log(np.float32(floats["init_alpha"]))
            self._session.take({"learner.training.log_alpha": log_alpha})


class TQC(SAC):
    algorithm = "tqc"
    metric_names: ClassVar = SAC.metric_names | {"critic_loss": ("train/critic_loss", 1.0)}


class CrossQ(SAC):
    algorithm = "crossq"
