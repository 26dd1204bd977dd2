"""Films one episode."""

import contextlib
import functools
import itertools
import os
import subprocess
import sys
import tempfile
import warnings
from collections.abc import Generator, Iterator
from pathlib import Path
from typing import Any

import gymnasium
import jax
import numpy as np

from vibe_rl.algorithms.base import Agent
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.host.pools import LocalPool
from vibe_rl.errors import StorageError, UsageError
from vibe_rl.extras import require
from vibe_rl.files import write_atomically
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.evaluator import act_and_carry
from vibe_rl.seeding import Stream, stream_key, stream_seeds
from vibe_rl.spaces.layout import each_array
from vibe_rl.spaces.nested_actions import member
from vibe_rl.types import PyTree

MAX_FRAMES = 2_000
_DEFAULT_FPS = 30
_HEADLESS = {"egl": "it needs the library libEGL", "osmesa": "it needs libOSMesa"}
_MUJOCO_TRIAL = """
import mujoco
from gymnasium.envs.mujoco.mujoco_rendering import OffScreenViewer
model = mujoco.MjModel.from_xml_string("<mujoco><worldbody><geom size='1'/></worldbody></mujoco>")
OffScreenViewer(model, mujoco.MjData(model), 8, 8).close()
"""


class VideoRecorder:
    """Construction checks that the environment can draw itself."""

    def __init__(
        self, env: JaxEnv | HostEnv, agent: Agent, seed: int, *, stochastic: bool = False
    ) -> None:
        require("video", "Video")
        self._env, self._agent, self._seed = env, agent, seed
        self._decode = agent.action_decoder
        self._act = jax.jit(functools.partial(act_and_carry, agent))
        self._key = stream_key(seed, Stream.SAMPLE) if stochastic else None
        if isinstance(env, JaxEnv):
            if not hasattr(env.env, "render"):
                raise UsageError("Video needs the environment's method render(state, params).")
            self._fps = getattr(env.env, "render_fps", _DEFAULT_FPS)
            self._reset, self._step = jax.jit(env.reset), jax.jit(env.step)
            return
        modes = env.first.metadata.get("render_modes", ())
        by_id = isinstance(env.factory, GymnasiumFactory) and "rgb_array" in modes
        if isinstance(env.first, gymnasium.vector.VectorEnv) or not (
            by_id or env.first.render_mode == "rgb_array"
        ):
            raise UsageError('Video needs a single environment with the render mode "rgb_array".')
        self._fps = env.first.metadata.get("render_fps") or _DEFAULT_FPS
        _try_drawing(env)

    def record(self, policy: PyTree, path: Path) -> None:
        import imageio.v2 as imageio

        env = self._env
        frames = self._draw(env, policy) if isinstance(env, JaxEnv) else self._film(env, policy)
        # JAX warns of any fork, but this one becomes ffmpeg at once.
        warnings.filterwarnings("ignore", r"os\.fork\(\) was called", module="subprocess")
        options: dict[str, Any] = {"macro_block_size": 2, "ffmpeg_log_level": "error"}
        with tempfile.TemporaryDirectory() as folder, contextlib.closing(frames):
            draft = Path(folder) / "episode.mp4"
            try:
                with imageio.get_writer(draft, fps=self._fps, **options) as writer:
                    for frame in itertools.islice(frames, MAX_FRAMES):
                        writer.append_data(_even(np.asarray(frame)))  # type: ignore[attr-defined]
            except OSError as error:
                raise StorageError(f"Could not encode {path}: {error}") from error
            write_atomically(path, draft.read_bytes())

    def _draw(self, env: JaxEnv, policy: PyTree) -> Generator[Any]:
        key = stream_key(self._seed, Stream.EVALUATE)
        (obs, state), memory = self._reset(key), self._agent.blank_memory(1)
        yield env.env.render(jax.device_get(state), env.params)
        for time in itertools.count():
            batch = each_array(lambda x: np.asarray(x)[None], obs)
            action, memory = self._action(policy, memory, batch)
            new = self._step(jax.random.fold_in(key, time), state, action)
            obs, state = new.obs, new.state
            yield env.env.render(jax.device_get(state), env.params)
            if new.terminated or new.truncated:
                return

    def _film(self, source: HostEnv, policy: PyTree) -> Generator[Any]:
        with _drawing_env(source) as env:
            reader, memory = source.reader, self._agent.blank_memory(1)
            batch = LocalPool([env], reader).reset(stream_seeds(self._seed, Stream.EVALUATE, 1))
            yield env.render()
            while True:
                action, memory = self._action(policy, memory, batch)
                obs, _, terminated, truncated, info = env.step(action)
                yield env.render()
                if terminated or truncated:
                    return
                batch = reader.blank(1)
                reader.write(batch, 0, obs, info, env)

    def _action(self, policy: PyTree, memory: Any, batch: PyTree) -> tuple[Any, Any]:
        obs = self._agent.task.layout.for_device(batch)
        actions, memory, self._key = self._act(policy, memory, self._key, obs)
        return member(self._decode(np.asarray(actions)), 0), memory


def _try_drawing(source: HostEnv) -> None:
    """Draw one frame, so that what is missing shows before any training and not after it."""
    if hasattr(source.first.unwrapped, "mujoco_renderer"):
        _check_opengl()
    try:
        with _drawing_env(source) as trial:
            trial.reset(seed=0)
            trial.render()
    except gymnasium.error.DependencyNotInstalled as error:
        raise UsageError(f"Video needs a package that is missing: {error}") from None
    except Exception as error:
        # An environment that is not Gymnasium's own may call MuJoCo's renderer itself.
        if type(error).__module__.partition(".")[0] in ("mujoco", "OpenGL"):
            _check_opengl()
        raise


def _check_opengl() -> None:
    """In a process of its own, because without a display MuJoCo may abort the one that asks."""
    trial = subprocess.run([sys.executable, "-P", "-c", _MUJOCO_TRIAL], capture_output=True)
    if trial.returncode == 0:
        return
    backend = os.environ.get("MUJOCO_GL")
    cures = [f"MUJOCO_GL={name} ({needs})" for name, needs in _HEADLESS.items() if name != backend]
    raise UsageError(
        f"Video needs OpenGL, which MuJoCo could not start with MUJOCO_GL "
        f"{'not set' if backend is None else f'set to {backend!r}'}. On a machine without a "
        f"display, set the environment variable {' or '.join(cures)}."
    )


@contextlib.contextmanager
def _drawing_env(source: HostEnv) -> Iterator[Any]:
    if source.factory is None:
        yield source.first
        return
    options = {"render_mode": "rgb_array"} if isinstance(source.factory, GymnasiumFactory) else {}
    with source.factory(**options) as env:
        yield env


def _even(frame: np.ndarray) -> np.ndarray:
    """H.264 needs even sides."""
    height, width = frame.shape[:2]
    return np.pad(frame, [(0, height % 2), (0, width % 2), *[(0, 0)] * (frame.ndim - 2)], "edge")
