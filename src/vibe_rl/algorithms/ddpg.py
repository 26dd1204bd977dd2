"""Deep deterministic policy gradient (Lillicrap et al. 2016): TD3 without its three additions."""

import dataclasses

from vibe_rl.algorithms.td3 import TD3, TD3Config
from vibe_rl.options import option

__all__ = ["DDPG", "DDPGConfig"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class DDPGConfig(TD3Config):
    """DDPG's hyperparameters."""

    n_critics: int = option(1, "Critics", at_least=1, at_most=32)
    policy_delay: int = option(
        1, "Gradient steps of the critics for each of the actor", at_least=1, at_most=1000
    )
    target_policy_noise: float = option(0.0, "Deviation of a target action's noise", at_least=0)


class DDPG(TD3):
    """TD3 with one critic, an actor that learns at every step, and no noise in the targets."""

    config: DDPGConfig
