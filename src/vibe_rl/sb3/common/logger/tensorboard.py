"""A logger's values as TensorBoard events."""

import functools
import io
import os
import weakref
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from vibe_rl.extras import unsupported
from vibe_rl.metrics import TensorBoardBackend
from vibe_rl.sb3.common.logger.formats import Excluded, KVWriter, included
from vibe_rl.sb3.common.logger.values import Figure, HParam, Image, Video
from vibe_rl.sb3.common.vec_env.display import tile_images
from vibe_rl.text import printable


class _Events(TensorBoardBackend):
    """Takes any summary, as tensorboardX's own file writer does."""

    def add_summary(self, summary: Any, global_step: Any = None, walltime: Any = None) -> None:
        self._append(self._event(step=int(global_step or 0), summary=summary))


class TensorBoardOutputFormat(KVWriter):
    """Numbers become scalars, strings text and arrays histograms. Each is on disk at once."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = Path(folder).absolute()
        self._open()

    @functools.cached_property
    def writer(self) -> Any:
        """A tensorboardX `SummaryWriter`, for scripts that call `add_text` and the like."""
        from tensorboardX import SummaryWriter

        writer = SummaryWriter(str(self._folder), write_to_disk=False)
        if not hasattr(writer, "_get_file_writer"):  # Its events would be lost without a word.
            raise unsupported("tensorboard", "SummaryWriter._get_file_writer")
        # It must share our file: TensorBoard stops reading one as soon as a later one appears.
        writer._get_file_writer = self._events
        return writer

    def write(self, key_values: Mapping[str, Any], key_excluded: Excluded, step: int = 0) -> None:
        from tensorboardX import summary

        events = self._events()
        for name, value in included(key_values, key_excluded, "tensorboard").items():
            key = printable(name)
            if isinstance(value, Real):
                scalar = summary.Summary.Value(tag=key, simple_value=float(value))
                events.add_summary(summary.Summary(value=[scalar]), step)
            elif isinstance(value, str):
                self.writer.add_text(key, value, step)
            elif isinstance(value, Image):
                self.writer.add_image(key, value.image, step, dataformats=value.dataformats)
            elif isinstance(value, Figure):
                self.writer.add_figure(key, value.figure, step, close=value.close)
            elif isinstance(value, Video):
                clip = summary.Summary.Value(tag=key, image=_animation(value))
                events.add_summary(summary.Summary(value=[clip]), step)
            elif isinstance(value, HParam):
                for part in summary.hparams(included(value.hparam_dict, {}), value.metric_dict):
                    events.add_summary(part)
            elif hasattr(value, "shape") and (array := np.asarray(value)).dtype.kind in "biuf":
                finite = array[np.isfinite(array)]
                if finite.size:
                    self.writer.add_histogram(key, finite, step)

    def close(self) -> None:
        self._close()

    def _open(self) -> None:
        self._file = _Events(self._folder)
        self._close = weakref.finalize(self, self._file.close)

    def _events(self) -> _Events:
        if not self._close.alive:  # A script may log on after training has closed the logger.
            self._open()
        return self._file


def _animation(video: Video) -> dict[str, Any]:
    """A GIF, which is how TensorBoard holds a video. tensorboardX would need moviepy for it."""
    from PIL import Image as Picture

    clips = np.asarray(video.frames)
    if clips.dtype != np.uint8:
        clips = (clips.clip(0, 1) * 255).astype(np.uint8)
    tiles = [tile_images(list(moment)) for moment in clips.transpose(1, 0, 3, 4, 2)]
    height, width, channels = tiles[0].shape
    first, *rest = (Picture.fromarray(tile[..., 0] if channels == 1 else tile) for tile in tiles)
    data = io.BytesIO()
    first.save(data, "GIF", save_all=True, append_images=rest, duration=1000 / video.fps, loop=0)
    size = {"height": height, "width": width, "colorspace": channels}
    return size | {"encoded_image_string": data.getvalue()}
