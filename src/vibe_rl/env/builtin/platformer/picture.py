"""Draws an episode's state: the course around the player, and a status line."""

import functools
import itertools
import unicodedata
from collections.abc import Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from vibe_rl.env.builtin.canvas import Canvas, Point
from vibe_rl.env.builtin.platformer import scenery, sprites
from vibe_rl.env.builtin.platformer.scenery import HEIGHT, WIDTH, Theme, rectangle, scatter
from vibe_rl.env.builtin.platformer.sprites import GOLD, INK, RED, WHITE
from vibe_rl.env.builtin.platformer.stage import Stage
from vibe_rl.env.builtin.platformer.terrain import COLUMN, FAR, GAP_DEPTH, Atlas, Column, Kind
from vibe_rl.env.builtin.platformer.world import Outcome, State, enemies_at, patrols_of

_BEHIND = 130  # How much of the view is behind the player.
_STRATUM = 24
_BAR = 20
_GLASS, _COPPER = "#6CC5D6", "#E09A4A"


def draw(stage: Stage, atlas: Atlas, state: State) -> np.ndarray:
    """The picture, as uint8 `[HEIGHT, WIDTH, 3]`. The state is in NumPy arrays."""
    world, theme = state.world, scenery.THEMES[stage.theme]
    columns = Column(*np.concatenate(atlas.columns[state.course.pieces]).T.astype(float))
    x, frame = float(world.body.x), int(world.frame)
    left, bottom = _camera(columns, x, float(world.body.y))
    canvas = Canvas((WIDTH, HEIGHT), (left + WIDTH / 2, bottom + HEIGHT / 2), WIDTH, theme.sky[0])
    seen = range(max(left // COLUMN - 3, 0), min((left + WIDTH) // COLUMN + 4, atlas.length))
    view = _View(canvas, theme, columns, seen, bottom)

    scenery.draw_backdrop(canvas, theme, left, bottom)
    view.draw_course()
    if (line := int(atlas.finish) // COLUMN) in seen:
        _draw_flag(canvas, atlas.finish, columns.floor[line])
    for index in seen:
        if columns.ring[index] < FAR / 2 and not int(world.taken[index // 32]) >> index % 32 & 1:
            sprites.draw_ring(canvas, (index + 0.5) * COLUMN, columns.ring[index], frame)
    patrols = patrols_of(atlas, state.course.pieces, np)
    for enemy in np.stack(enemies_at(patrols, state.course.phases, frame, np)).T[world.alive]:
        if enemy[0] // COLUMN in seen:
            sprites.draw_enemy(canvas, *enemy.tolist())
    slope = columns.slope[min(int(x // COLUMN), atlas.length - 1)]
    sprites.draw_player(canvas, world.body, slope, frame, dead=int(world.outcome) == Outcome.DEAD)
    view.draw_water(frame)
    return _with_status(canvas.to_array(), stage, atlas, state)


def _camera(columns: Column, x: float, y: float) -> tuple[int, int]:
    """The view's corner. It follows the lie of the land, so a jump does not shake it."""
    land = columns.floor + GAP_DEPTH * (columns.kind == Kind.GAP)
    distance = (np.arange(len(land)) * COLUMN - x - 60) / 110
    level = np.average(land, weights=np.exp(-(distance**2) / 2) + 1e-30)
    bottom = np.clip(level - 84, y - HEIGHT + _BAR + 48, y - 12)
    return max(round(x) - _BEHIND, 0), round(bottom)


class _View:
    """The columns that are in sight."""

    def __init__(
        self, canvas: Canvas, theme: Theme, columns: Column, seen: range, bottom: int
    ) -> None:
        self._canvas, self._theme, self._columns, self._seen = canvas, theme, columns, seen
        self._bottom, self._top = bottom - 1, bottom + HEIGHT + 1

    def draw_course(self) -> None:
        columns = self._columns
        for index in self._seen:
            if columns.kind[index] == Kind.GROUND and columns.slope[index] == 0:
                place = (index + 0.5) * COLUMN, columns.floor[index]
                scenery.draw_ornament(self._canvas, self._theme, index, *place)
        for run in self._runs(Kind.PIPE):
            self._draw_pipe(run)
        for run in self._runs(Kind.TUNNEL):
            self._draw_tower(run, INK)
        for run in self._runs(Kind.SPIKES):
            for x, y in ((x + dx, y) for x, y in self._surface(run)[::2] for dx in (4, 12)):
                self._canvas.polygon([(x - 5, y), (x, y + 16), (x + 5, y)], INK)
                self._canvas.polygon([(x - 3, y), (x, y + 12), (x + 3, y)], WHITE)
        for run in self._runs(Kind.GROUND, Kind.SPRING, Kind.TUNNEL, Kind.SPIKES):
            self._draw_ground(run)
        for run in self._runs(Kind.SPRING):
            (start, y), *_, (end, _) = self._surface(run)
            for rise in (1, 4):
                self._canvas.rod((start + 7, y + rise), (end - 7, y + rise), 2, INK)
            self._canvas.box(((start + end) / 2, y + 9), end - start, 8, INK, 3)
            self._canvas.box(((start + end) / 2, y + 9), end - start - 2.5, 5.5, RED, 2)

    def draw_water(self, frame: int) -> None:
        for run in self._runs(Kind.GAP):
            edge = self._surface(run)
            for depth, colour in zip((16, 19), self._theme.water[::-1], strict=True):
                wave = [(x, y + 36 - depth + 1.5 * np.sin(x / 14 + frame / 10)) for x, y in edge]
                self._fill_below(wave, colour)

    def _runs(self, *kinds: Kind) -> Iterator[list[int]]:
        for matches, run in itertools.groupby(self._seen, lambda i: self._columns.kind[i] in kinds):
            if matches:
                yield list(run)

    def _surface(self, run: list[int]) -> list[Point]:
        """Both upper corners of each column."""
        floor, slope = self._columns.floor, self._columns.slope
        return [((i + s) * COLUMN, floor[i] + s * COLUMN * slope[i]) for i in run for s in (0, 1)]

    def _fill_below(self, edge: list[Point], colour: str) -> None:
        edge = [(x, max(y, self._bottom)) for x, y in edge]
        corners = [(edge[-1][0], self._bottom), (edge[0][0], self._bottom)]
        self._canvas.polygon([*edge, *corners], colour)

    def _draw_ground(self, run: list[int]) -> None:
        canvas, theme, edge = self._canvas, self._theme, self._surface(run)
        xs, ys = np.array(edge).T
        # Finer steps let a level stratum meet a slope in the right place.
        fine = [np.linspace(values[::2], values[1::2], 5, axis=1).ravel() for values in (xs, ys)]
        highest = int(min(ys.max(), self._top) // _STRATUM) + 1
        for layer in range(highest, self._bottom // _STRATUM, -1):
            tops = np.minimum(fine[1], layer * _STRATUM)
            self._fill_below(list(zip(fine[0], tops, strict=True)), theme.earth[layer % 2])
        for index, (x, y) in zip(run, edge[::2], strict=True):
            if theme.industrial and index % 2:
                canvas.disc((x + 8, y - 17), 1.6, theme.turf[0])
            elif not theme.industrial and scatter(index, 9) < 0.3:
                canvas.box((x + 8, y - 22 - 50 * scatter(index, 10)), 8, 5, theme.stone[1], 2)
        for (a, b), (c, d) in zip(edge[::2], edge[1::2], strict=True):
            if not theme.industrial:
                canvas.disc(((a + c) / 2, (b + d) / 2 - 7), 6, theme.turf[0])
            for depth, colour in zip((9, 4), theme.turf, strict=True):
                canvas.polygon([(a, b), (c, d), (c, d - depth), (a, b - depth)], colour)

    def _draw_pipe(self, run: list[int]) -> None:
        canvas, edge = self._canvas, self._surface(run)
        for index, (x, y) in zip(run, edge[::2], strict=True):
            if index % 5 == 0:
                rectangle(canvas, x - 2, self._bottom, x + 2, y, self._theme.turf[0])
        for width, colour in (30, INK), (26, _GLASS):
            for (a, b), (c, d) in zip(edge[2:-2:2], edge[3:-2:2], strict=True):
                canvas.rod((a, b + 11), (c, d + 11), width, colour)
        for index in run:
            x, y, slope = index * COLUMN, self._columns.floor[index], self._columns.slope[index]
            if self._columns.roof[index] < FAR / 2:
                self._draw_tower([index], _GLASS)
                for side in (x, x + COLUMN):
                    canvas.box((side, y + 19), 5, 42, _COPPER, 2)
            elif index % 5 == 0:
                across = 15 * np.array([-slope, 1]) / np.hypot(slope, 1)
                ends = [(x + way * across[0], y + 11 + way * across[1]) for way in (-1, 1)]
                canvas.rod(ends[0], ends[1], 4, _COPPER)

    def _draw_tower(self, run: list[int], inside: str) -> None:
        """Masonry from the bottom of the view to the top, with a way through."""
        canvas, (mortar, brick) = self._canvas, self._theme.stone
        start, end = run[0] * COLUMN, (run[-1] + 1) * COLUMN
        rectangle(canvas, start, self._bottom, end, self._top, mortar)
        for row in range(self._bottom // 16, self._top // 16 + 1):
            for x in range(start // 32 * 32 - 16 * (row % 2), end, 32):
                a, b = max(x + 1, start), min(x + 31, end)
                if a < b:
                    rectangle(canvas, a, row * 16 + 1, b, row * 16 + 15, brick)
        for index in run:
            x, floor, roof = index * COLUMN, self._columns.floor[index], self._columns.roof[index]
            rectangle(canvas, x, floor, x + COLUMN, roof + 9, INK)
            rectangle(canvas, x, floor, x + COLUMN, roof, inside)
            stripe = [(x, roof + 2), (x + 8, roof + 2), (x + 14, roof + 8), (x + 6, roof + 8)]
            canvas.polygon(stripe, GOLD)


def _draw_flag(canvas: Canvas, x: float, y: float) -> None:
    for across, up in itertools.product(range(5), range(3)):
        a, b = x + 8 * across, y + 60 + 8 * up
        rectangle(canvas, a, b, a + 8, b + 8, INK if (across + up) % 2 else WHITE)
    canvas.rod((x, y + 2), (x, y + 86), 3.5, INK)
    canvas.disc((x, y + 88), 4, GOLD)


@functools.cache
def _font() -> Any:
    return ImageFont.load_default(12)


def _with_status(picture: np.ndarray, stage: Stage, atlas: Atlas, state: State) -> np.ndarray:
    world, image = state.world, Image.fromarray(picture)
    pen = ImageDraw.Draw(image)
    pen.rectangle((0, 0, WIDTH, _BAR), INK)
    done = (world.furthest - state.course.start) / (atlas.finish - state.course.start)
    pen.rectangle((0, _BAR - 1, round(float(done) * WIDTH), _BAR), GOLD)
    # The font has little beyond ASCII, and would draw a box for an accented letter.
    letters = unicodedata.normalize("NFKD", stage.name)
    name = "".join(letter for letter in letters if not unicodedata.combining(letter))
    while pen.textlength(name, _font()) > 170:
        name = name[:-1]
    rings = int(np.bitwise_count(world.taken).sum())
    last = {Outcome.FINISHED: "FINISHED!", Outcome.DEAD: "OUCH!"}
    words = [
        (8, name, WHITE),
        (200, f"TIME {int(world.frame) / 60:.1f}", WHITE),
        (295, f"RINGS {rings}", GOLD),
        (390, last.get(Outcome(int(world.outcome)), f"SPEED {abs(world.body.vx):.1f}"), WHITE),
    ]
    for x, text, colour in words:
        pen.text((x, 2), text, colour, _font())
    return np.array(image)
