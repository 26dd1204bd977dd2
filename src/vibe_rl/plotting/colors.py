"""The palette that gives each curve its colour."""

import itertools
from collections.abc import Iterable

from vibe_rl.errors import UsageError
from vibe_rl.options import whole_number

DEEPMIND = [
    "#0077BB",
    "#EE7733",
    "#009988",
    "#CC3311",
    "#33BBEE",
    "#EE3377",
    "#332288",
    "#999933",
    "#AA4499",
    "#BBBBBB",
]
"""The default palette. Its colours are from Paul Tol's schemes for colour-blind readers."""

_palette = list(DEEPMIND)


def get_colors(n: int | None = None) -> list[str]:
    """The current palette, or its first `n` colours, starting over when it runs out."""
    if n is None:
        return list(_palette)
    whole_number("n", n, 0)
    return list(itertools.islice(itertools.cycle(_palette), n))


def set_palette(colors: Iterable[str]) -> None:
    """Use these matplotlib colours for later plots."""
    from matplotlib.colors import is_color_like

    chosen = list(colors) if isinstance(colors, Iterable) and not isinstance(colors, str) else []
    if not chosen:
        raise UsageError(f"A palette is a list of one or more colours, not {colors!r}.")
    for color in chosen:
        if not is_color_like(color):
            raise UsageError(f"{color!r} is not a colour. Use a form such as '#0077BB' or 'teal'.")
    _palette[:] = chosen


def reset_palette() -> None:
    """Go back to `DEEPMIND`."""
    _palette[:] = DEEPMIND
