"""The pieces from which Endless draws its courses.

A piece is one obstacle between stretches of level ground, and ends at the height at which it began.
Each can be passed from rest, and one can come to rest after it, so every course can be won.
"""

import functools

import numpy as np

from vibe_rl.env.builtin.platformer.stage import Segment
from vibe_rl.env.builtin.platformer.terrain import COLUMN, Atlas, lay_out

WIDTH = 40
MARGIN = 6  # The least level ground on each side of an obstacle.
PLACES = 10

Obstacle = tuple[Segment, ...]


def _flat(length: int) -> Segment:
    return Segment("flat", length, rings=True)


def _up(height: int) -> Segment:
    return Segment("step", height=height)


def _hazard(kind: str, length: int) -> Segment:
    return Segment(kind, length, rings=True)


FAMILIES: dict[str, list[Obstacle]] = {
    "hill": [(Segment("hill", n, h, True),) for n in (18, 24) for h in (-2, 2, 3)],
    "wall": [(Segment("wall", n, h, True),) for n in (2, 5, 9) for h in (2, 3, 4)],
    "stairs": [
        (_up(a), _flat(5), _up(b), _flat(3), Segment("slope", 14, -a - b))
        for a in (2, 3)
        for b in (2, 3)
    ],
    "gap": [(_hazard("gap", n),) for n in range(4, 13)],
    "island": [
        (_hazard("gap", a), _flat(n), _hazard("gap", b))
        for a in (4, 6)
        for n in (8, 11)
        for b in (5, 7)
    ],
    "ledge": [
        (_hazard("gap", n), _up(h), _flat(5), Segment("slope", 10, -h))
        for n in (4, 6, 8)
        for h in (1, 2)
    ],
    "spikes": [(_hazard("spikes", n),) for n in range(2, 9)],
    "enemy": [(_hazard("enemy", n),) for n in (5, 8, 11, 14)],
    "tunnel": [(_hazard("tunnel", n),) for n in (4, 7, 10, 13)],
    "pipe": [(Segment("pipe", n, 0, True),) for n in (14, 18, 22)],
    "spring": [
        (Segment("spring", rings=True), _flat(n), _up(h), _flat(4), Segment("ramp", 12, -h))
        for n in (3, 5)
        for h in (7, 8)
    ],
}


def columns_of(obstacle: Obstacle) -> int:
    return len(lay_out(obstacle).columns)


@functools.cache
def endless_atlas() -> Atlas:
    pieces, lots = [lay_out([Segment("flat", WIDTH)])], {}
    for name, family in FAMILIES.items():
        first = len(pieces)
        for obstacle in family:
            spare = WIDTH - columns_of(obstacle)
            for before in range(MARGIN, spare - MARGIN + 1, 2):
                sides = Segment("flat", before), Segment("flat", spare - before)
                pieces.append(lay_out([sides[0], *obstacle, sides[1]]))
        lots[name] = np.arange(first, len(pieces))
    # Repeating the small families' numbers makes every family as likely as any other.
    most = max(map(len, lots.values()))
    drawn = np.concatenate([np.resize(numbers, most) for numbers in lots.values()])
    # The last obstacle is a tunnel, so that no course can be won by hopping blindly.
    level, last = np.zeros_like(drawn), np.resize(lots["tunnel"], len(drawn))
    finish = ((1 + PLACES) * WIDTH + 2) * COLUMN
    return Atlas.of(pieces, finish, np.stack([level, *[drawn] * (PLACES - 1), last, level]))
