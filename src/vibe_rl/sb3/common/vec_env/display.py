"""The pictures of a batch of environments as one, and a window to show it in."""

import math
import warnings
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np


def tile_images(images: Sequence[Any]) -> np.ndarray:
    """Pictures [height, width, channels] in a grid that is as near to square as can be."""
    rows = math.ceil(math.sqrt(len(images)))
    columns = math.ceil(len(images) / rows)
    cells = [*images, *[np.zeros_like(images[0])] * (rows * columns - len(images))]
    return np.vstack([np.hstack(cells[at : at + columns]) for at in range(0, len(cells), columns)])


class Window:
    """Opens on first use. Where there is no screen it says so once, and draws nothing."""

    def __init__(self) -> None:
        self._image: Any = None
        self._no_screen = False

    def show(self, draw: Callable[[], np.ndarray]) -> None:
        if self._image is not None:
            self._image.set_data(draw())
            self._image.figure.canvas.draw_idle()
            self._image.figure.canvas.flush_events()
        elif not self._no_screen:
            self._open(draw)

    def _open(self, draw: Callable[[], np.ndarray]) -> None:
        from matplotlib import pyplot

        figure = pyplot.figure()
        if figure.canvas.required_interactive_framework is None:
            pyplot.close(figure)
            self._no_screen = True
            warnings.warn(
                'render("human") shows nothing, as matplotlib cannot open a window here. '
                "render() returns the picture.",
                stacklevel=4,
            )
            return
        axes = figure.add_axes((0, 0, 1, 1))
        axes.set_axis_off()
        self._image = axes.imshow(draw())
        figure.show()
