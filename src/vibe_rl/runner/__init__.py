"""Training and evaluation for an environment that you already hold."""

from vibe_rl.runner.callbacks import LogPoint
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.evaluator import EvalMetrics, evaluate, jit_evaluate
from vibe_rl.runner.functions import (
    OffPolicyResult,
    PPOMetricsHistory,
    PPOTrainState,
    train_dqn,
    train_ppo,
    train_sac,
)

__all__ = [
    "EvalMetrics",
    "LogPoint",
    "OffPolicyResult",
    "PPOMetricsHistory",
    "PPOTrainState",
    "RunnerConfig",
    "evaluate",
    "jit_evaluate",
    "train_dqn",
    "train_ppo",
    "train_sac",
]
