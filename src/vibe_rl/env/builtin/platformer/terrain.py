"""Lays segments out as columns. Heights and distances are in pixels, and y points up."""

import dataclasses
import enum
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from vibe_rl.env.builtin.platformer.stage import Segment, Stage

COLUMN = 16
FAR = 1e6  # Stands for a wall, a roof or a ring that is not there.
GAP_DEPTH = 64
TUNNEL_HEIGHT = 22
PIPE_HEIGHT = 40
START = 64.0, 352.0  # The range of the starting position.

_LEAD_IN = Segment("flat", 24)
_RUN_OUT = 28  # Columns past the finish line, to fill the view.
_PIPE_ARCH = 48


class Kind(enum.IntEnum):
    GROUND = 0
    SPRING = 1
    PIPE = 2
    TUNNEL = 3
    SPIKES = 4
    GAP = 5  # Its floor is the water at the bottom.


class Column(NamedTuple):
    """One column, or an array of them."""

    floor: Any  # At its left edge.
    slope: Any
    kind: Any
    left_wall: Any  # The top of the cliff that faces left, where there is one.
    right_wall: Any
    roof: Any  # At the mouth of a tunnel or a pipe. All above it is solid.
    ring: Any  # The height of its ring.


class Piece(NamedTuple):
    columns: np.ndarray  # [columns, the fields of Column]
    patrols: list[tuple[float, float, float]]  # Each enemy's left end, range and floor.


@dataclasses.dataclass(frozen=True, eq=False)
class Atlas:
    """Pieces of one width. A course is a row of them, so an episode only stores their numbers."""

    columns: np.ndarray  # [pieces, width, the fields of Column]
    patrols: np.ndarray  # [pieces, enemies, 3]. A range of 0 is an empty place.
    finish: float
    slots: np.ndarray  # [places in a course, lots]. Each place draws one of its lots.

    @classmethod
    def of(cls, pieces: Sequence[Piece], finish: float, slots: np.ndarray) -> "Atlas":
        most = max(1, *(len(piece.patrols) for piece in pieces))
        patrols = [[*p.patrols, *[(0, 0, 0)] * (most - len(p.patrols))] for p in pieces]
        columns = np.stack([piece.columns for piece in pieces])
        return cls(columns, np.array(patrols, np.float32), finish, slots.astype(np.int32))

    @property
    def width(self) -> int:
        return self.columns.shape[1]

    @property
    def length(self) -> int:
        """The columns of a course."""
        return len(self.slots) * self.width


def stage_atlas(stage: Stage) -> Atlas:
    """A fixed stage is a single piece."""
    piece = lay_out([_LEAD_IN, *stage.segments, Segment("flat", 2 + _RUN_OUT)])
    return Atlas.of([piece], (len(piece.columns) - _RUN_OUT) * COLUMN, np.zeros((1, 1)))


def lay_out(segments: Sequence[Segment]) -> Piece:
    level, patrols = 0.0, []
    rows: list[tuple[float, ...]] = []
    for segment in segments:
        edges = _profile(segment)
        count = len(edges) - 1
        if segment.type == "enemy":
            patrols.append(((len(rows) + 1.0) * COLUMN, (count - 2.0) * COLUMN, level))
        kind = Kind.__members__.get(segment.type.upper(), Kind.GROUND)
        rings = _rings(segment, edges)
        for index in range(count):
            left, right = level + edges[index], level + edges[index + 1]
            roof = FAR
            if kind == Kind.TUNNEL:
                roof = left + TUNNEL_HEIGHT
            elif kind == Kind.PIPE and index in (0, count - 1):
                roof = left + PIPE_HEIGHT
            rows.append((left, right, kind, roof, level + rings[index]))
        level += segment.rise * COLUMN

    left, right, kinds, roofs, rings = np.array(rows).T
    before, after = np.r_[left[0], right[:-1]], np.r_[left[1:], right[-1]]
    walls = np.where(left > before + 1, left, -FAR), np.where(right > after + 1, right, -FAR)
    columns = Column(left, (right - left) / COLUMN, kinds, *walls, roofs, rings)
    return Piece(np.stack(columns, axis=1).astype(np.float32), patrols)


def _profile(segment: Segment) -> np.ndarray:
    """The floor at each column's edge, above the segment's start."""
    height = float(segment.height * COLUMN)
    along = np.linspace(0, 1, (2 if segment.type == "spring" else segment.length) + 1)
    match segment.type:
        case "slope":
            return height * np.sin(np.pi / 2 * along) ** 2
        case "ramp":
            return height * along
        case "hill":
            return height * np.sin(np.pi * along) ** 2
        case "pipe":  # It is level inside the tower at each end.
            along = np.r_[0, 0, np.linspace(0, 1, segment.length - 3), 1, 1]
            arch = _PIPE_ARCH * min(1, segment.length / 20) * np.sin(np.pi * along) ** 2
            return height * np.sin(np.pi / 2 * along) ** 2 + arch
        case "wall":
            return 0 * along + height
        case "gap":
            return 0 * along - GAP_DEPTH
    return 0 * along


def _rings(segment: Segment, edges: np.ndarray) -> np.ndarray:
    """One in every other column: along the floor, or in an arc over a hazard."""
    count = len(edges) - 1
    index = np.arange(count)
    heights = (edges[:-1] + edges[1:]) / 2 + (11 if segment.type == "tunnel" else 18)
    if segment.type in ("gap", "spikes", "enemy", "spring"):
        heights = 64 + 32 * np.sin(np.pi * (index + 0.5) / count)
    return np.where(segment.rings & (index % 2 == (count > 1)), heights, FAR)
