"""Draws the built-in environments. Sides are multiples of 16, as video codecs prefer."""

import math

import numpy as np

from vibe_rl.env.builtin.canvas import Canvas, Point

_WIDE, _SQUARE = (480, 320), (384, 384)
_PAPER, _FAINT, _GREY, _INK = "#F7F9FC", "#E1E7F0", "#A9B4C4", "#2B3445"
_BLUE, _ORANGE, _GREEN, _PALE_GREEN = "#0077BB", "#EE7733", "#009988", "#CDE9E2"


def draw_cartpole(x: float, angle: float, half_length: float, x_limit: float) -> np.ndarray:
    """The cart on its track, between the two posts that end an episode."""
    span = max(2 * x_limit + 0.8, 6 * half_length + 2.4)
    canvas = Canvas(_WIDE, (0, span / 7), span, _PAPER)
    canvas.box((0, -span / 2), 2 * span, span, _FAINT, 0)
    canvas.rod((-span, 0), (span, 0), 0.03, _GREY)
    for side in (-1, 1):
        canvas.rod((side * x_limit, 0), (side * x_limit, 0.5), 0.04, _GREY)
    canvas.box((x, 0.27), 0.76, 0.3, _BLUE, 0.07)
    for side in (-1, 1):
        _wheel(canvas, (x + side * 0.22, 0.115), 0.1)
    hinge = (x, 0.4)
    canvas.rod(hinge, _towards(hinge, math.pi / 2 - angle, 2 * half_length), 0.1, _ORANGE)
    _wheel(canvas, hinge, 0.07)
    return canvas.to_array()


def draw_pendulum(angle: float) -> np.ndarray:
    """The rod inside the circle of its tip, with the upright position marked."""
    canvas = Canvas(_SQUARE, (0, 0), 2.6, _PAPER)
    canvas.disc((0, 0), 1.01, _FAINT)
    canvas.disc((0, 0), 0.99, _PAPER)
    canvas.polygon([(0, 1.11), (-0.06, 1.21), (0.06, 1.21)], _GREEN)
    canvas.rod((0, 0), _towards((0, 0), math.pi / 2 + angle, 1), 0.16, _ORANGE)
    _wheel(canvas, (0, 0), 0.11)
    return canvas.to_array()


def draw_acrobot(shoulder: float, elbow: float, goal_height: float) -> np.ndarray:
    """The two links, under the region that the tip must reach."""
    canvas = Canvas(_SQUARE, (0, 0), 4.5, _PAPER)
    line = min(max(goal_height, -3), 3)
    canvas.box((0, line + 3), 6, 6, _PALE_GREEN, 0)
    canvas.rod((-3, line), (3, line), 0.025, _GREEN)
    joint = _towards((0, 0), shoulder - math.pi / 2, 1)
    canvas.rod((0, 0), joint, 0.2, _BLUE)
    canvas.rod(joint, _towards(joint, shoulder + elbow - math.pi / 2, 1), 0.2, _ORANGE)
    _wheel(canvas, (0, 0), 0.13)
    _wheel(canvas, joint, 0.11)
    return canvas.to_array()


def draw_mountain_car(position: float, goal: float, left: float, right: float) -> np.ndarray:
    """The car in the valley, and the flag at the goal."""
    canvas = Canvas(_WIDE, ((left + right) / 2, 0.08), right - left + 0.24, _PAPER)
    xs = np.linspace(left - 0.2, right + 0.2, 100).tolist()
    for depth, colour in ((0, _GREEN), (0.014, _PALE_GREEN)):
        surface = [_on_hill(x, 0, -depth) for x in xs]
        canvas.polygon([*surface, (xs[-1], -1), (xs[0], -1)], colour)

    if left <= goal <= right:
        x, y = _on_hill(goal, 0, 0)
        canvas.polygon([(x, y + 0.2), (x + 0.11, y + 0.165), (x, y + 0.13)], _ORANGE)
        canvas.rod((x, y), (x, y + 0.2), 0.009, _INK)

    cabin = [(-0.055, 0.06), (-0.035, 0.108), (0.022, 0.108), (0.055, 0.06)]
    window = [(-0.036, 0.074), (-0.026, 0.098), (0.016, 0.098), (0.033, 0.074)]
    canvas.polygon([_on_hill(position, *corner) for corner in cabin], _BLUE)
    canvas.rod(_on_hill(position, -0.06, 0.05), _on_hill(position, 0.06, 0.05), 0.046, _BLUE)
    canvas.polygon([_on_hill(position, *corner) for corner in window], _PAPER)
    for ahead in (-0.045, 0.045):
        _wheel(canvas, _on_hill(position, ahead, 0.023), 0.022)
    return canvas.to_array()


def draw_gridworld(row: int, column: int, size: int) -> np.ndarray:
    """The grid, with the goal as a green cell and the agent as a disc."""
    middle = (size - 1) / 2
    canvas = Canvas(_SQUARE, (middle, -middle), size * 1.05, _PAPER)
    canvas.box((middle, -middle), size, size, _FAINT, 0)
    if size <= 64:  # Finer lines would blur into one tint.
        for index in range(size + 1):
            edge = index - 0.5
            canvas.rod((edge, 0.5), (edge, 0.5 - size), 0.07, _PAPER)
            canvas.rod((-0.5, -edge), (size - 0.5, -edge), 0.07, _PAPER)
    marker = max(1, size / 48)  # On a large grid a single cell is too small to see.
    canvas.box((size - 1, 1 - size), 0.93 * marker, 0.93 * marker, _GREEN, 0)
    canvas.disc((column, -row), 0.35 * marker, _PAPER)
    canvas.disc((column, -row), 0.3 * marker, _ORANGE)
    return canvas.to_array()


def draw_bits(rows: np.ndarray) -> np.ndarray:
    """A row of bits above that of their goal. A 1 is filled, and a bit that differs is orange."""
    count = rows.shape[1]
    canvas = Canvas((480, 128), ((count - 1) / 2, -0.6), max(count + 1, 10), _PAPER)
    for index, (bit, goal) in enumerate(rows.T.tolist()):
        for y, value, colour in ((0, bit, _GREEN if bit == goal else _ORANGE), (-1.2, goal, _INK)):
            canvas.disc((index, y), 0.42, colour)
            if not value:
                canvas.disc((index, y), 0.3, _PAPER)
    return canvas.to_array()


def _wheel(canvas: Canvas, centre: Point, radius: float) -> None:
    canvas.disc(centre, radius, _INK)
    canvas.disc(centre, 0.4 * radius, _PAPER)


def _towards(start: Point, angle: float, distance: float) -> Point:
    return start[0] + distance * math.cos(angle), start[1] + distance * math.sin(angle)


def _on_hill(x: float, ahead: float, above: float) -> Point:
    """A point given along and above the ground at `x`."""
    slope = math.atan(1.2 * math.cos(3 * x))
    along = _towards((x, 0.4 * math.sin(3 * x)), slope, ahead)
    return _towards(along, slope + math.pi / 2, above)
