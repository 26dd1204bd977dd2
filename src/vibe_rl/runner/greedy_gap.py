"""Notices a run whose training improved while its greedy policy, the one that is saved, did not."""

import math
import shlex

import numpy as np

from vibe_rl.plotting.series import read_series
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.evaluator import EvalMetrics

_PARTS = 10
_MIN_ROWS = 30
_STANDARD_ERRORS = 3
_SHARE_OF_GAIN = 0.25  # A fall counts if it is this much of what training gained.


def greedy_gap(run: RunDir, final: EvalMetrics, episodes: int) -> str | None:
    """A few sentences for the run's summary, if there is such a gap."""
    training = read_series(run.log_path(), "step", "episode_return").y
    if len(training) < _MIN_ROWS:
        return None
    parts = np.array_split(training, _PARTS)
    first, last = parts[0], parts[-1]
    gain = last.mean() - first.mean()
    noise = math.sqrt(first.var() / len(first) + last.var() / len(last))
    fell = max(part.mean() for part in parts) - last.mean()
    if gain <= _STANDARD_ERRORS * noise or fell > _SHARE_OF_GAIN * gain:
        return None
    # Against training's own level, or against a level that evaluation held for a while.
    scores = read_series(run.log_path(), "step", "eval_return").y[:-1]
    held = np.sort(scores)[-3] if len(scores) >= 3 else -math.inf
    lack = max(last.mean(), held) - final.mean_return
    if lack <= max(_SHARE_OF_GAIN * gain, 2 * final.std_return / math.sqrt(episodes)):
        return None
    earlier = f", down from {scores.max():.4g}" if held > final.mean_return else ""
    return (
        f"Training's returns rose from {first.mean():.4g} to {last.mean():.4g}, but the greedy "
        f"policy scores {final.mean_return:.4g}{earlier}. Training samples its actions, and the "
        f"policy may rely on that. Score it so with: vibe-rl eval {shlex.quote(str(run))} "
        "--stochastic"
    )
