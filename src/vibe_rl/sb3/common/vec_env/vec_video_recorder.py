"""Films of a batch of environments, side by side."""

import importlib
import os
import subprocess
import tempfile
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from vibe_rl import extras
from vibe_rl.errors import StorageError, UsageError
from vibe_rl.files import write_atomically, writing
from vibe_rl.options import whole_number
from vibe_rl.sb3.common.printing import say
from vibe_rl.sb3.common.vec_env.base_vec_env import VecEnvObs, VecEnvStepReturn, VecEnvWrapper
from vibe_rl.sb3.common.vec_env.listed import adapted
from vibe_rl.text import printable

__all__ = ["VecVideoRecorder"]

_DEFAULT_FPS = 30
_PIXELS = {1: "gray", 3: "rgb24", 4: "rgba"}  # By the number of channels.


class VecVideoRecorder(VecEnvWrapper):
    """Films `video_length` steps from each step at whose number `record_video_trigger` is true.

    A film that is cut short is saved too: by `close`, or else when the script ends.
    """

    def __init__(
        self,
        venv: Any,
        video_folder: str | os.PathLike[str],
        record_video_trigger: Callable[[int], bool],
        video_length: int = 200,
        name_prefix: str = "rl-video",
    ) -> None:
        super().__init__(adapted(venv))
        extras.require("video", "VecVideoRecorder")
        if self.render_mode != "rgb_array":
            raise UsageError(
                'VecVideoRecorder needs environments with render_mode="rgb_array", '
                f"not {self.render_mode!r}."
            )
        if not callable(record_video_trigger):
            raise UsageError(
                "record_video_trigger must be a function of the step's number, such as "
                f"lambda step: step == 0, not {record_video_trigger!r:.60}."
            )
        self.record_video_trigger, self.name_prefix = record_video_trigger, name_prefix
        self.video_length = whole_number("video_length", video_length, 0)
        own = self.get_attr("metadata", 0)[0] if self.has_attr("metadata") else {}
        self.frames_per_sec = own.get("render_fps") or _DEFAULT_FPS
        folder = Path(video_folder).absolute()
        with writing(folder):
            folder.mkdir(parents=True, exist_ok=True)
        self.env, self.video_folder, self.step_id = self.venv, str(folder), 0
        self.recorded_frames: list[np.ndarray] = []
        self._save: Callable[[], Any] = lambda: None

    @property
    def recording(self) -> bool:
        return bool(self.recorded_frames)

    def reset(self) -> VecEnvObs:
        obs = self.venv.reset()
        self._start_if_due()
        return obs

    def step_wait(self) -> VecEnvStepReturn:
        result = self.venv.step_wait()
        self.step_id += 1
        if not self.recording:
            self._start_if_due()
            return result
        self._capture()
        if len(self.recorded_frames) > self.video_length:
            say(f"Saving video to {printable(self.video_path)}")
            self._stop()
        return result

    def close(self) -> None:
        try:
            self._stop()
        finally:
            self.venv.close()

    def _start_if_due(self) -> None:
        if not self.record_video_trigger(self.step_id):
            return
        self._stop()
        steps = f"step-{self.step_id}-to-step-{self.step_id + self.video_length}"
        self.video_name = f"{self.name_prefix}-{steps}.mp4"
        self.video_path = str(Path(self.video_folder, self.video_name))
        self._capture()
        film = Path(self.video_path), self.recorded_frames, self.frames_per_sec
        self._save = weakref.finalize(self, _encode, *film)

    def _capture(self) -> None:
        frame = np.atleast_3d(self.venv.render())
        shape = self.recorded_frames[0].shape if self.recording else None
        if frame.ndim != 3 or frame.shape[2] not in _PIXELS or frame.dtype.kind not in "iuf":
            raise UsageError(f"The environment's render gives no picture, but {frame!r:.60}.")
        if frame.dtype != np.uint8:
            is_share = frame.dtype.kind == "f" and frame.max() <= 1
            frame = (frame * 255 if is_share else frame).clip(0, 255).astype(np.uint8)
        odd = [(0, side % 2) for side in frame.shape[:2]]  # H.264 needs even sides.
        frame = np.pad(frame, [*odd, (0, 0)], "edge")
        if shape not in (None, frame.shape):
            raise UsageError(f"A film's pictures must keep the shape {shape}, not {frame.shape}.")
        self.recorded_frames.append(frame)

    def _stop(self) -> None:
        self.recorded_frames = []
        self._save()


def _encode(path: Path, frames: list[np.ndarray], fps: float) -> None:
    """Starts ffmpeg itself: imageio forks to do so, which hangs any BLAS call that JAX is in."""
    program = importlib.import_module("imageio_ffmpeg").get_ffmpeg_exe()
    height, width, channels = frames[0].shape
    source = f"-f rawvideo -pix_fmt {_PIXELS[channels]} -s {width}x{height} -r {fps} -i -"
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as raw:
        draft = Path(folder) / "film.mp4"
        raw.writelines(frame.tobytes() for frame in frames)
        raw.seek(0)
        command = [program, "-v", "error", *source.split(), "-pix_fmt", "yuv420p", str(draft)]
        # In a session of its own, so that Ctrl-C does not cut the film short.
        done = subprocess.run(command, stdin=raw, capture_output=True, start_new_session=True)
        if done.returncode:
            raise StorageError(f"Could not encode {path}: {done.stderr.decode(errors='replace')}")
        write_atomically(path, draft.read_bytes())
