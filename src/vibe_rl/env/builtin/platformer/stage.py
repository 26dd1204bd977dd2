"""What a stage is: a list of segments, measured in columns of 16 pixels."""

import dataclasses
import math

THEMES = ("meadow", "works", "dusk")

MAX_COLUMNS = 4096
MAX_SEGMENTS = 1000
MAX_ENEMIES = 64
MAX_LENGTH = 256
MAX_HEIGHT = 32
MAX_ELEVATION = 256  # Above or below the start. Further off, float32 heights get coarse.
MAX_TIME = 100_000


@dataclasses.dataclass(frozen=True)
class Segment:
    type: str
    length: int = 0
    height: int = 0
    rings: bool = False

    @property
    def rise(self) -> int:
        """How much higher it ends than it begins."""
        return 0 if self.type in ("hill", "wall") else self.height


@dataclasses.dataclass(frozen=True)
class Stage:
    name: str
    time_limit: int  # In decisions.
    theme: str
    segments: tuple[Segment, ...]


@dataclasses.dataclass(frozen=True)
class Shape:
    """The fields that a type of segment takes."""

    shortest: int | None = 1  # None if the length is not the author's to choose.
    lowest: int | None = None  # None if it has no height.
    steepness: float = 0.0  # Its steepest slope, over height / length. Slopes stop at 45 degrees.
    default_height: int | None = None


SHAPES = {
    "flat": Shape(),
    "slope": Shape(lowest=-MAX_HEIGHT, steepness=math.pi / 2),
    "ramp": Shape(lowest=-MAX_HEIGHT, steepness=1.0),
    "hill": Shape(lowest=-MAX_HEIGHT, steepness=math.pi),
    "step": Shape(shortest=None, lowest=-MAX_HEIGHT),
    "wall": Shape(lowest=1),
    "gap": Shape(),
    "spikes": Shape(),
    "tunnel": Shape(),
    "pipe": Shape(shortest=8, lowest=-MAX_HEIGHT, steepness=math.pi / 2, default_height=0),
    "spring": Shape(shortest=None),
    "enemy": Shape(shortest=3),
}
