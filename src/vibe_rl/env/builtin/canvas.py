"""Antialiased drawing in an environment's own coordinates, with y pointing up."""

from collections.abc import Iterable

import numpy as np
from PIL import Image, ImageDraw

Point = tuple[float, float]

# Pillow draws hard edges, so we draw larger and average down.
_OVERSAMPLING = 3


class Canvas:
    """A picture of `size` pixels that shows `span` units across, around the point `centre`."""

    def __init__(self, size: tuple[int, int], centre: Point, span: float, colour: str) -> None:
        width, height = size[0] * _OVERSAMPLING, size[1] * _OVERSAMPLING
        self._image = Image.new("RGB", (width, height), colour)
        self._draw = ImageDraw.Draw(self._image)
        self._scale = width / span
        self._left = centre[0] - span / 2
        self._top = centre[1] + height / self._scale / 2

    def polygon(self, points: Iterable[Point], colour: str) -> None:
        """Fill the shape with these corners."""
        self._draw.polygon([self._pixel(point) for point in points], colour)

    def box(self, centre: Point, width: float, height: float, colour: str, radius: float) -> None:
        """Fill an upright rectangle whose corners are rounded by `radius`."""
        bounds = self._bounds(centre, width / 2, height / 2)
        self._draw.rounded_rectangle(bounds, round(radius * self._scale), colour)

    def disc(self, centre: Point, radius: float, colour: str) -> None:
        """Fill a circle."""
        self._draw.ellipse(self._bounds(centre, radius, radius), colour)

    def rod(self, start: Point, end: Point, width: float, colour: str) -> None:
        """Draw a thick line with round ends."""
        pixels = max(1, round(width * self._scale))
        self._draw.line([self._pixel(start), self._pixel(end)], colour, pixels)
        self.disc(start, width / 2, colour)
        self.disc(end, width / 2, colour)

    def to_array(self) -> np.ndarray:
        """The picture, as uint8 `[H, W, 3]`."""
        return np.array(self._image.reduce(_OVERSAMPLING))

    def _pixel(self, point: Point) -> Point:
        return (point[0] - self._left) * self._scale, (self._top - point[1]) * self._scale

    def _bounds(self, centre: Point, half_width: float, half_height: float) -> list[int]:
        x, y = self._pixel(centre)
        dx, dy = half_width * self._scale, half_height * self._scale
        return [round(x - dx), round(y - dy), round(x + dx), round(y + dy)]
