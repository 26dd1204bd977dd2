"""Values that only TensorBoard can show. The other formats pass over them."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from vibe_rl.errors import UsageError


@dataclasses.dataclass(frozen=True)
class Video:
    frames: Any  # [videos, time, channels, height, width], uint8 or in [0, 1].
    fps: float


@dataclasses.dataclass(frozen=True)
class Figure:
    figure: Any  # From matplotlib.
    close: bool


@dataclasses.dataclass(frozen=True)
class Image:
    image: Any
    dataformats: str  # The order of its axes, such as "HWC".


@dataclasses.dataclass(frozen=True)
class HParam:
    hparam_dict: Mapping[str, Any]
    metric_dict: Mapping[str, float]

    def __post_init__(self) -> None:
        if not self.metric_dict:
            raise UsageError("HParam needs a metric in metric_dict, or TensorBoard shows nothing.")
