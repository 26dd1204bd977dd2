"""Learning curves from metrics logs. matplotlib is imported on first use, and JAX never."""

from vibe_rl.plotting.colors import DEEPMIND, get_colors, reset_palette, set_palette
from vibe_rl.plotting.config import PlotConfig
from vibe_rl.plotting.plot import plot_reward_curve
from vibe_rl.plotting.smoothing import smooth_ema, smooth_window

__all__ = [
    "DEEPMIND",
    "PlotConfig",
    "get_colors",
    "plot_reward_curve",
    "reset_palette",
    "set_palette",
    "smooth_ema",
    "smooth_window",
]
