"""`EvalCallback`, which applies masks under either name."""

from vibe_rl.sb3.common.callbacks import EvalCallback

__all__ = ["MaskableEvalCallback"]

MaskableEvalCallback = EvalCallback
