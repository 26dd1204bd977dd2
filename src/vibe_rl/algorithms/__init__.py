"""The configs of the learning algorithms, and what it takes to add one of your own."""

from vibe_rl.algorithms.a2c import A2CConfig
from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.algorithms.dqn import DQNConfig
from vibe_rl.algorithms.epsilon_greedy_bandit import EpsilonGreedyBanditConfig
from vibe_rl.algorithms.ppo import PPOConfig
from vibe_rl.algorithms.q_learning import QLearningConfig
from vibe_rl.algorithms.qrdqn import QRDQNConfig
from vibe_rl.algorithms.registry import register
from vibe_rl.algorithms.sac import SACConfig
from vibe_rl.algorithms.ucb_bandit import UCBBanditConfig
from vibe_rl.types import AgentState

__all__ = [
    "A2CConfig",
    "Agent",
    "AgentState",
    "AlgorithmConfig",
    "DQNConfig",
    "EpsilonGreedyBanditConfig",
    "PPOConfig",
    "QLearningConfig",
    "QRDQNConfig",
    "SACConfig",
    "UCBBanditConfig",
    "register",
]
