"""The words and numbers around a plot, which are alike in every picture."""

import textwrap
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import NullFormatter, ScalarFormatter

from vibe_rl.text import printable, printable_lines

# A `$` or `_` in a title or a directory's name is not markup.
_PLAIN_TEXT: dict[str, Any] = {"parse_math": False, "usetex": False}
_UNITS = ((1e12, "T"), (1e9, "B"), (1e6, "M"), (1e3, "k"), (1, ""))
_TITLE_CHARACTERS_AN_INCH = 9


class _Numbers(ScalarFormatter):
    """Each tick in full, as 0.5, 500, 2k or 1.5M, with no offset or factor in a corner."""

    def get_offset(self) -> str:
        return ""

    def __call__(self, value: float, position: int | None = None) -> str:
        axis: Any = self.axis
        low, high = axis.get_view_interval()
        if axis.get_scale() == "linear" and abs(value) < 1e-9 * abs(high - low):
            return "0"  # The tick may be off by a rounding error.
        if not 1e-5 <= max(abs(low), abs(high)) < 1e15:
            return self.fix_minus(np.format_float_scientific(value, 11, trim="-", exp_digits=1))
        unit, suffix = next((pair for pair in _UNITS if abs(value) >= pair[0]), _UNITS[-1])
        digits = np.format_float_positional(value / unit, 12, fractional=False, trim="-")
        return self.fix_minus(digits) + suffix


def label_axes(axes: Axes, title: str, xlabel: str, ylabel: str) -> None:
    """Call it once the scales are set. The labels may have several lines."""
    width = round(_TITLE_CHARACTERS_AN_INCH * axes.figure.get_figwidth())  # type: ignore[union-attr]
    lines = (textwrap.fill(printable(line), width) for line in title.split("\n"))
    axes.set_title("\n".join(lines), **_PLAIN_TEXT)
    for axis, label in ((axes.xaxis, xlabel), (axes.yaxis, ylabel)):
        axis.set_label_text(printable_lines(label), **_PLAIN_TEXT)
        axis.set_major_formatter(_Numbers())
        axis.set_minor_formatter(NullFormatter())


def add_legend(axes: Axes, curves: Sequence[Any], names: Sequence[str]) -> None:
    # A legend may drop a label that starts with an underscore, so the words go in afterwards.
    legend = axes.legend(curves, ["curve"] * len(curves), loc="best", frameon=True)
    legend.set_in_layout(False)
    for curve, text, name in zip(curves, legend.get_texts(), names, strict=True):
        curve.set_label(name)
        text.set(text=printable(name), **_PLAIN_TEXT)
