"""The learning algorithms, their configs, and what it takes to change one or add your own."""

from vibe_rl.algorithms import losses, replay
from vibe_rl.algorithms.a2c import A2C, A2CConfig
from vibe_rl.algorithms.base import Agent, AlgorithmConfig, Task
from vibe_rl.algorithms.bc import BC, BCConfig
from vibe_rl.algorithms.common.off_policy import ReplayBatch
from vibe_rl.algorithms.common.on_policy import RolloutBatch
from vibe_rl.algorithms.common.updates import gradient_step, init_optimizer
from vibe_rl.algorithms.crossq import CrossQ, CrossQConfig
from vibe_rl.algorithms.ddpg import DDPG, DDPGConfig
from vibe_rl.algorithms.dqn import DQN, DQNConfig
from vibe_rl.algorithms.epsilon_greedy_bandit import EpsilonGreedyBanditConfig
from vibe_rl.algorithms.ppo import PPO, PPOConfig
from vibe_rl.algorithms.pqn import PQN, PQNConfig
from vibe_rl.algorithms.q_learning import QLearningConfig
from vibe_rl.algorithms.qrdqn import QRDQN, QRDQNConfig
from vibe_rl.algorithms.registry import register
from vibe_rl.algorithms.sac import SAC, SACConfig
from vibe_rl.algorithms.td3 import TD3, TD3Config
from vibe_rl.algorithms.tqc import TQC, TQCConfig
from vibe_rl.algorithms.ucb_bandit import UCBBanditConfig
from vibe_rl.types import AgentState, Clock, Cost, PolicyOutputs, Transition

__all__ = [
    "A2C",
    "BC",
    "DDPG",
    "DQN",
    "PPO",
    "PQN",
    "QRDQN",
    "SAC",
    "TD3",
    "TQC",
    "A2CConfig",
    "Agent",
    "AgentState",
    "AlgorithmConfig",
    "BCConfig",
    "Clock",
    "Cost",
    "CrossQ",
    "CrossQConfig",
    "DDPGConfig",
    "DQNConfig",
    "EpsilonGreedyBanditConfig",
    "PPOConfig",
    "PQNConfig",
    "PolicyOutputs",
    "QLearningConfig",
    "QRDQNConfig",
    "ReplayBatch",
    "RolloutBatch",
    "SACConfig",
    "TD3Config",
    "TQCConfig",
    "Task",
    "Transition",
    "UCBBanditConfig",
    "gradient_step",
    "init_optimizer",
    "losses",
    "register",
    "replay",
]
