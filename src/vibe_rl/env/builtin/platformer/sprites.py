"""The things that move: the player, which is an armadillo, the beetles and the rings."""

import math
from collections.abc import Callable

from vibe_rl.env.builtin.canvas import Canvas, Point
from vibe_rl.env.builtin.platformer.physics import TOP_SPEED, Body

INK, WHITE, GOLD, RED = "#2A1F3D", "#FFFFFF", "#FFD23F", "#E8384F"
_SHELL, _BAND, _SKIN = "#FF8A2B", "#C9500F", "#FFE3BD"


def oval(centre: Point, wide: float, high: float) -> list[Point]:
    turns = (math.tau * step / 24 for step in range(25))
    return [(centre[0] + wide * math.cos(t), centre[1] + high * math.sin(t)) for t in turns]


def draw_player(canvas: Canvas, body: Body, slope: float, frame: int, *, dead: bool) -> None:
    x, y, vx, vy = float(body.x), float(body.y), float(body.vx), float(body.vy)
    if abs(vx) > TOP_SPEED + 0.5:
        for rise, reach in (4, 3.2), (11, 4.4), (18, 3.0):
            near, far = ((x - vx * back, y + rise - vy * back) for back in (1.6, reach))
            canvas.rod(near, far, 1.6, WHITE)
    if body.charge > 0:
        for puff in range(int(body.charge) + 1):
            canvas.disc((x - float(body.facing) * (13 + 7 * puff), y + 3 + puff), 3 + puff, WHITE)
        _draw_ball(canvas, x, y, -float(body.facing) * frame / 5)
    elif body.rolling:
        _draw_ball(canvas, x, y, -x / 40)  # Slower than true, which would strobe.
    else:
        lean = math.atan(slope) if body.grounded else float(body.facing) * max(vy, -6) / 16
        stride = math.sin(x / 19) * min(abs(vx) / 2, 1) if body.grounded else 1.0
        _draw_upright(canvas, _frame_of(x, y, float(body.facing), lean), stride, dead=dead)


def draw_enemy(canvas: Canvas, x: float, y: float, heading: float) -> None:
    at = _frame_of(x, y, heading or 1.0, 0.0)
    for leg in (-6, 0, 6):
        canvas.rod(at(leg, 5), at(leg + 2 * math.sin(x / 2 + leg), 1), 2.2, INK)
    canvas.rod(at(12, 10), at(17, 17), 2, INK)
    canvas.disc(at(10, 8), 5.5, INK)
    for grow, colour in (1.3, INK), (0, RED):
        dome = oval((-1, 5), 11 + grow, 12 + grow)[:13]
        canvas.polygon([at(a, b - grow * (b < 6)) for a, b in dome], colour)
    for spot in (-6, 9), (-1, 13), (3, 8):
        canvas.disc(at(*spot), 1.8, INK)
    canvas.disc(at(12, 9), 2, WHITE)


def draw_ring(canvas: Canvas, x: float, y: float, frame: int) -> None:
    wide = 2.6 + 4 * abs(math.cos(frame / 14 + x / 90))
    for grow, colour in (0.7, "#C98A00"), (0, GOLD):
        hole = oval((x, y), max(wide - 2.4 - grow, 0), 4.2 - grow)
        canvas.polygon([*oval((x, y), wide + grow, 6.6 + grow), *hole], colour)


def _frame_of(x: float, y: float, facing: float, lean: float) -> Callable[[float, float], Point]:
    """From a sprite's own coordinates, in which it faces right, to the world's."""
    cos, sin = math.cos(lean), math.sin(lean)
    return lambda a, b: (x + facing * a * cos - b * sin, y + facing * a * sin + b * cos)


def _draw_ball(canvas: Canvas, x: float, y: float, turn: float) -> None:
    centre = x, y + 10
    canvas.disc(centre, 11, INK)
    canvas.disc(centre, 9.6, _SHELL)
    for band in range(5):
        at = _frame_of(*centre, 1, turn + math.tau * band / 5)
        canvas.rod(at(2, 0), at(7.5, 3.5), 1.8, _BAND)
    canvas.disc(centre, 3.4, _SKIN)


def _draw_upright(
    canvas: Canvas, at: Callable[[float, float], Point], stride: float, *, dead: bool
) -> None:
    for grow, skin, shell in (1.4, INK, INK), (0, _SKIN, _SHELL):  # The outline, then the fill.
        for hip, swing in (-5, -stride), (3, stride):
            canvas.rod(at(hip, 10), at(hip + 5 * swing, 2.5), 3 + 2 * grow, skin)
        canvas.rod(at(-11, 11), at(-19, 15), 2.2 + 2 * grow, shell)
        canvas.polygon([at(*point) for point in oval((-2, 17), 11.5 + grow, 10 + grow)], shell)
        canvas.rod(at(8, 23), at(6, 31), 3.4 + 2 * grow, skin)
        canvas.disc(at(9, 20), 6 + grow, skin)
        canvas.rod(at(11, 19), at(17, 17.5), 4.6 + 2 * grow, skin)
    for band in (-9, -5, -1):
        canvas.rod(at(band, 11), at(band - 1, 17), 1.5, _BAND)
        canvas.rod(at(band - 1, 17), at(band + 1, 24), 1.5, _BAND)
    canvas.disc(at(19.5, 17.5), 1.9, INK)
    if dead:
        canvas.rod(at(9, 20), at(13, 24), 1.2, INK)
        canvas.rod(at(9, 24), at(13, 20), 1.2, INK)
    else:
        canvas.disc(at(11, 21.5), 1.6, INK)
