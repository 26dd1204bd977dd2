"""`evaluate_policy`, which applies masks wherever it is imported from."""

from vibe_rl.sb3.common.evaluation import evaluate_policy

__all__ = ["evaluate_policy"]
