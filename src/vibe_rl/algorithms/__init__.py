"""The learning algorithms. Their configs are public; the agents serve the driver."""

from vibe_rl.algorithms.dqn import DQNConfig
from vibe_rl.algorithms.ppo import PPOConfig
from vibe_rl.algorithms.sac import SACConfig

__all__ = ["DQNConfig", "PPOConfig", "SACConfig"]
