"""The colours of each theme, and the backdrop that drifts behind the course."""

import dataclasses
import math

import numpy as np
from PIL import ImageColor

from vibe_rl.env.builtin.canvas import Canvas

WIDTH, HEIGHT = 480, 272


@dataclasses.dataclass(frozen=True)
class Theme:
    sky: tuple[str, str]  # At the top, and at the horizon.
    sun: str
    cloud: str
    far: str
    near: str
    earth: tuple[str, str]
    turf: tuple[str, str]
    water: tuple[str, str]
    stone: tuple[str, str]
    leaves: tuple[str, str]
    industrial: bool = False


THEMES = {
    "meadow": Theme(
        ("#4FB0F0", "#D8F3FF"), "#FFF6C2", "#FFFFFF", "#A5D2F0", "#93D6B5",
        earth=("#C4854A", "#B3733E"), turf=("#3E9E3F", "#86D94F"), water=("#2B8FE0", "#BDE8FF"),
        stone=("#8E8A98", "#A9A5B2"), leaves=("#2F9159", "#49B56A"),
    ),
    "works": Theme(
        ("#16324F", "#58A6A6"), "#E8F4E0", "#4F86A0", "#34677F", "#274C66",
        earth=("#46526E", "#3B465F"), turf=("#1E2538", "#F5BD3A"), water=("#5CC43A", "#D4FF7A"),
        stone=("#9C4F3F", "#B8654C"), leaves=("#1E2538", "#FFE9A0"), industrial=True,
    ),
    "dusk": Theme(
        ("#3D2C7A", "#FFB27D"), "#FFE9B0", "#E58FA8", "#B56A9C", "#7A4A8C",
        earth=("#4A3360", "#3F2A54"), turf=("#1F8A80", "#5FE0B7"), water=("#3F6FD8", "#B9D2FF"),
        stone=("#6B5E93", "#8577AD"), leaves=("#24476A", "#2F6882"),
    ),
}  # fmt: skip

_SKY_BANDS = 12


def scatter(index: int, salt: int = 0) -> float:
    """A number from 0 to 1 that looks random, but is the same in every frame."""
    return math.sin(index * 12.9898 + salt * 78.233) * 43758.5453 % 1


def rectangle(canvas: Canvas, left: float, low: float, right: float, top: float, ink: str) -> None:
    canvas.polygon([(left, low), (right, low), (right, top), (left, top)], ink)


def draw_backdrop(canvas: Canvas, theme: Theme, left: float, bottom: float) -> None:
    """Layers that scroll more slowly the further off they are."""
    high, low = (np.array(ImageColor.getrgb(colour)) for colour in theme.sky)
    for band in range(_SKY_BANDS):
        colour = "#{:02x}{:02x}{:02x}".format(*(high + (low - high) * band // (_SKY_BANDS - 1)))
        rectangle(canvas, left, bottom, left + WIDTH, bottom + HEIGHT - band * 15, colour)
    canvas.disc((left + 385, bottom + 196), 24, theme.sun)

    for index, x in _repeats(left, 0.06, 170):
        x, y = x + 70 * scatter(index), bottom + 178 + 46 * scatter(index, 1)
        canvas.box((x, y), 66, 13, theme.cloud, 6)
        canvas.disc((x - 11, y + 6), 11, theme.cloud)
        canvas.disc((x + 7, y + 9), 14, theme.cloud)
    (_draw_factories if theme.industrial else _draw_mountains)(canvas, theme, left, bottom)


def draw_ornament(canvas: Canvas, theme: Theme, index: int, x: float, y: float) -> None:
    """Now and then something stands behind a level column: a tree, a bush, a flower or a lamp."""
    roll, (dark, light) = scatter(index, 2), theme.leaves
    if theme.industrial:
        if index % 11 == 0:
            canvas.rod((x, y), (x, y + 62), 3, dark)
            canvas.rod((x, y + 62), (x + 11, y + 64), 3, dark)
            canvas.box((x + 12, y + 60), 11, 5, light, 2)
    elif index % 3 == 0 and roll < 0.25:
        top = y + 40 + 80 * roll
        rectangle(canvas, x - 3, y, x + 3, top, theme.earth[1])
        for dx, dy, radius in (-14, 0, 14), (14, 1, 13), (0, 13, 18):
            canvas.disc((x + dx, top + dy), radius, dark)
        canvas.disc((x + 4, top + 17), 11, light)
    elif roll > 0.93:
        canvas.disc((x - 3, y + 2), 8, dark)
        canvas.disc((x + 5, y), 7, light)
    elif roll > 0.8:
        canvas.rod((x, y), (x, y + 8), 1.5, dark)
        canvas.disc((x, y + 9), 2.7, "#FFFFFF" if index % 2 else "#FF7A9C")


def _repeats(left: float, depth: float, spacing: float) -> list[tuple[int, float]]:
    """The number and the x of each evenly spaced thing that is in view on a layer."""
    scrolled = round(left * depth)
    numbers = range(int(scrolled // spacing) - 1, int((scrolled + WIDTH) // spacing) + 3)
    return [(number, left + number * spacing - scrolled) for number in numbers]


def _draw_mountains(canvas: Canvas, theme: Theme, left: float, bottom: float) -> None:
    for index, x in _repeats(left, 0.12, 120):
        peak = bottom + 135 + 45 * scatter(index, 3)
        canvas.polygon([(x - 170, bottom), (x, peak), (x + 170, bottom)], theme.far)
    along = np.arange(0, WIDTH + 1, 6)
    phase = (along + round(left * 0.3)) / 60
    ridge = bottom + 98 + 13 * np.sin(phase) + 9 * np.sin(phase * 0.43 + 1)
    corners = [(left + WIDTH, bottom), (left, bottom)]
    canvas.polygon([*zip(left + along, ridge, strict=True), *corners], theme.near)


def _draw_factories(canvas: Canvas, theme: Theme, left: float, bottom: float) -> None:
    for index, x in _repeats(left, 0.12, 46):
        top = bottom + 105 + round(50 * scatter(index, 3))
        rectangle(canvas, x, bottom, x + 47, top, theme.far)
        if scatter(index, 4) < 0.45:
            rectangle(canvas, x + 12, top, x + 21, top + 34, theme.far)
    for index, x in _repeats(left, 0.3, 96):
        top = bottom + 85 + round(35 * scatter(index, 5))
        rectangle(canvas, x, bottom, x + 97, bottom + 62, theme.near)
        rectangle(canvas, x, bottom, x + 72, top, theme.near)
        for bay in range(3):
            a = x + 24 * bay
            canvas.polygon([(a, top), (a + 24, top), (a + 24, top + 13)], theme.near)
            if scatter(index, 6 + bay) < 0.6:
                rectangle(canvas, a + 8, top - 16, a + 16, top - 9, theme.sky[1])
