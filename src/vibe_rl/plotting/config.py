"""The settings of a plot."""

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any

from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number
from vibe_rl.text import printable

BANDS = ("std", "stderr", "ci", "none")
FORMATS = ("png", "pdf", "svg", "eps", "jpg", "jpeg", "tif", "tiff", "webp")

_MAX_PIXELS_A_SIDE = 16_384


class _DefaultLabel(str):
    """Tells a label that nobody set from the same words set on purpose."""


class DefaultRadius(int):
    """Tells a radius that nobody set, which may adapt to the log, from one set on purpose."""


@dataclasses.dataclass(frozen=True)
class PlotConfig:
    """How curves are smoothed, shaded and drawn."""

    smooth_radius: int = DefaultRadius(10)
    """Rows on each side for "window", or the span for "ema". 0 turns smoothing off.

    Unless it is set, a window over returns or lengths counts episodes, and widens in a dense log.
    """
    smooth_mode: str = "window"
    shaded: str = "std"
    """The band around the mean of several runs: "std", "stderr", "ci" or "none"."""
    figsize: tuple[float, float] = (8, 6)
    dpi: int = 150
    style: str = "seaborn-v0_8-darkgrid"
    """One of matplotlib's styles, or the path of a style file."""
    save_format: str = "png"
    """Used when the path to save to has no suffix."""
    title: str | None = None
    """Unless it is set, it names the algorithm and the environment. An empty one is left out."""
    xlabel: str = _DefaultLabel("Step")
    """Unless it is set, it follows the key that is plotted. So does `ylabel`."""
    ylabel: str = _DefaultLabel("Episode Return")

    def __post_init__(self) -> None:
        whole_number("smooth_radius", self.smooth_radius, 0)
        whole_number("dpi", self.dpi, 10)
        check_choice("smooth_mode", self.smooth_mode, ("window", "ema"))
        check_choice("shaded", self.shaded, BANDS)
        check_choice("save_format", self.save_format, FORMATS)
        for name in ("style", "title", "xlabel", "ylabel"):
            value = getattr(self, name)
            if not isinstance(value, str) and (name, value) != ("title", None):
                raise UsageError(f"{name} must be text, not {value!r}.")

        sides = self.figsize if isinstance(self.figsize, tuple | list) else ()
        if len(sides) != 2 or not all(map(_is_side, sides)):
            raise UsageError(
                f"figsize must be a width and a height of at least 1 inch, not {self.figsize!r}."
            )
        if max(sides) * self.dpi > _MAX_PIXELS_A_SIDE:
            raise UsageError(
                f"figsize {self.figsize} at dpi {self.dpi} is over {_MAX_PIXELS_A_SIDE:,} pixels "
                "on one side. Lower one of them."
            )
        object.__setattr__(self, "figsize", tuple(sides))


def axis_label(label: str, key: str) -> str:
    """`label` if the user set it, and otherwise `key` in words."""
    if not isinstance(label, _DefaultLabel):
        return label
    words = printable(key).replace("_", " ").split()
    return " ".join(w.upper() if w in ("kl", "sps") else w[0].upper() + w[1:] for w in words)


def check_choice(name: str, value: Any, choices: Sequence[str]) -> None:
    """Refuse a value that is not among `choices`."""
    if value not in choices:
        raise UsageError(f"{name} must be one of {', '.join(choices)}, not {value!r}.")


def _is_side(inches: Any) -> bool:
    return isinstance(inches, numbers.Real) and 1 <= float(inches) < math.inf
