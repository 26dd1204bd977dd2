"""Notices a run whose training improved while its greedy policy, the one that is saved, did not."""

import math

import numpy as np

from vibe_rl.plotting.series import read_series
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.episodes import EvalMetrics
from vibe_rl.text import shell_word

_PARTS = 10
_MIN_ROWS = 4
_STANDARD_ERRORS = 2.5
_SHARE_OF_GAIN = 0.25  # A fall counts if it is this much of what training gained.


def greedy_gap(run: RunDir, final: EvalMetrics, episodes: int) -> str | None:
    """A few sentences for the run's summary, if there is such a gap."""
    training = read_series(run.log_path(), "step", "episode_return")
    if len(training.y) < _MIN_ROWS:
        return None
    # A row may be the mean of many episodes. Neighbouring rows differ mostly by chance.
    spread = np.diff(training.y) ** 2 / (1 / training.weight[1:] + 1 / training.weight[:-1])
    part = np.minimum(training.x * _PARTS // max(training.x[-1], 1), _PARTS - 1).astype(int)
    counts, sums = (np.bincount(part, x) for x in (training.weight, training.weight * training.y))
    counts, means = counts[counts > 0], sums[counts > 0] / counts[counts > 0]
    first, last = means[0], means[-1]
    gain, fell = last - first, means.max() - last
    noise = math.sqrt(spread.mean() * (1 / counts[0] + 1 / counts[-1]))
    if gain <= _STANDARD_ERRORS * noise or fell > _SHARE_OF_GAIN * gain:
        return None
    # Against training's own level, or against a level that evaluation held for a while.
    scores = read_series(run.log_path(), "step", "eval_return").y[:-1]
    held = np.sort(scores)[-3] if len(scores) >= 3 else -math.inf
    lack = max(last, held) - final.mean_return
    if lack <= max(_SHARE_OF_GAIN * gain, 2 * final.std_return / math.sqrt(episodes)):
        return None
    earlier = f", down from {scores.max():.4g}" if held > final.mean_return else ""
    return (
        f"Training's returns rose from {first:.4g} to {last:.4g}, but the greedy "
        f"policy scores {final.mean_return:.4g}{earlier}. Training samples its actions, and the "
        f"policy may rely on that. Score it so with: vibe-rl eval {shell_word(run)} "
        "--stochastic"
    )
