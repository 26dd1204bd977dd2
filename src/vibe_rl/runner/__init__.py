"""Training and evaluation for an environment that you already hold."""

from vibe_rl.runner.callbacks import LogPoint
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.distributed.replication import (
    get_num_devices,
    replicate,
    replicate_on_mesh,
    shard_pytree,
    split_key_across_devices,
    unreplicate,
)
from vibe_rl.runner.episodes import EvalMetrics
from vibe_rl.runner.evaluator import evaluate, jit_evaluate
from vibe_rl.runner.functions import (
    OffPolicyResult,
    PPOMetricsHistory,
    PPOTrainState,
    train_dqn,
    train_ppo,
    train_ppo_multigpu,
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
    "get_num_devices",
    "jit_evaluate",
    "replicate",
    "replicate_on_mesh",
    "shard_pytree",
    "split_key_across_devices",
    "train_dqn",
    "train_ppo",
    "train_ppo_multigpu",
    "train_sac",
    "unreplicate",
]
