"""The settings with which an agent divides its rewards by the spread of their return."""

import dataclasses

import jax

from vibe_rl.algorithms.common.neural import NeuralAgent, NeuralConfig
from vibe_rl.nn.normalizers import CLIP, RewardScaler
from vibe_rl.options import option
from vibe_rl.types import AgentState, Transition


@dataclasses.dataclass(frozen=True, kw_only=True)
class RewardScalingConfig(NeuralConfig):
    normalize_reward: bool = option(False, "Scale rewards by the spread of the return")
    normalize_gamma: float | None = option(
        None, "Discount of the return in normalize_reward; with none, gamma", at_least=0, at_most=1
    )
    clip_reward: float = option(CLIP, "Largest size of a scaled reward", above=0)


class RewardScalingAgent(NeuralAgent):
    """Its learner has a field `reward_scaler`."""

    config: RewardScalingConfig

    @property
    def scales_rewards(self) -> bool:
        return self.config.normalize_reward

    def observe_rewards(self, state: AgentState, rollout: Transition) -> AgentState:
        """`state`, whose statistics have seen the rollout's rewards."""
        if (scaler := state.learner.reward_scaler) is None:
            return state
        config = self.config
        gamma = config.gamma if config.normalize_gamma is None else config.normalize_gamma
        return _holding(state, scaler.update(rollout.reward, rollout.ended, gamma))

    def scaled(self, state: AgentState, reward: jax.Array, terms: int = 1) -> jax.Array:
        """Rewards as they are learned from. Each is a sum of up to `terms`."""
        if (scaler := state.learner.reward_scaler) is None:
            return reward
        return scaler.scale(reward, terms * self.config.clip_reward, self.config.normalize_eps)

    def cut_episodes(self, state: AgentState) -> AgentState:
        if (scaler := state.learner.reward_scaler) is None:
            return state
        return _holding(state, scaler._replace(returns=jax.numpy.zeros_like(scaler.returns)))


def _holding(state: AgentState, scaler: RewardScaler) -> AgentState:
    return state._replace(learner=state.learner._replace(reward_scaler=scaler))
