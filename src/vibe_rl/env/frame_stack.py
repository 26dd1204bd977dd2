"""Shows an agent the last few observations at once, on JAX and Gymnasium environments alike.

Each array gains a first axis, oldest first, and an episode starts with its first observation
repeated. That is what `gymnasium.wrappers.FrameStackObservation` gives, so it can feed the policy.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import gymnasium
import numpy as np
from gymnasium import spaces
from gymnasium.vector import VectorEnv

from vibe_rl.env.base import Step, is_jax_env
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.host.reader import checked_reset
from vibe_rl.env.wrappers import AutoResetWrapper
from vibe_rl.errors import UsageError
from vibe_rl.spaces.layout import ARRAY_SPACES, leaves
from vibe_rl.spaces.masks import MASK_KEY, MASK_METHOD


def stack_frames(env: Any, params: Any, count: int) -> Any:
    """`env`, or what it makes if it is a factory, with `count` frames in each observation."""
    if count == 1:
        return env
    if is_jax_env(env):
        return _StackedJaxEnv(env.env if type(env) is AutoResetWrapper else env, params, count)
    if isinstance(env, gymnasium.Env):
        return _StackedEnv(env, count)
    if isinstance(env, VectorEnv):
        raise UsageError("runner.frame_stack needs an id, an environment or a factory of one.")
    if isinstance(env, GymnasiumFactory):
        if env.slides_frames:
            raise UsageError(
                f"{env.id} stacks its own frames. Leave runner.frame_stack at 1, and set "
                f"--env-kwargs stack_num={count}."
            )
        return env.inside(functools.partial(_StackedEnv, count=count))
    return _StackedFactory(env, params, count) if callable(env) else env


class _Frames:
    """The stacking itself, over NumPy or `jax.numpy`."""

    def __init__(self, space: Any, count: int) -> None:
        leaves(space)  # Refuses a space that nests without end.
        self._single, self._count = space, count
        self.space = self._stacked(space, ())

    def first(self, obs: Any, xp: Any) -> Any:
        return self._map(lambda x: xp.stack([xp.asarray(x)] * self._count), self._single, (), obs)

    def push(self, obs: Any, frames: Any, xp: Any) -> Any:
        def shift(new: Any, old: Any) -> Any:
            return xp.concatenate([old[1:], xp.asarray(new)[None]])

        return self._map(shift, self._single, (), obs, frames)

    def _map(self, function: Callable[..., Any], space: Any, path: Any, *trees: Any) -> Any:
        if _is_left_alone(space, path):
            return trees[0]
        if isinstance(space, ARRAY_SPACES):
            if np.shape(trees[0]) != space.shape:
                raise UsageError(
                    f"The environment gives an observation of shape {np.shape(trees[0])}, but its "
                    f"space has shape {space.shape}. Make the two agree."
                )
            return function(*trees)
        keys = list(space.spaces) if isinstance(space, spaces.Dict) else range(len(space))
        try:
            branches = {key: [tree[key] for tree in trees] for key in keys}
        except (KeyError, IndexError, TypeError):
            raise UsageError(f"The observation does not fit {space}: {trees[0]!r:.80}") from None
        made = {key: self._map(function, space[key], (*path, key), *branches[key]) for key in keys}
        return made if isinstance(space, spaces.Dict) else tuple(made.values())

    def _stacked(self, space: Any, path: tuple[Any, ...]) -> Any:
        def repeated(values: Any) -> np.ndarray:
            return np.stack([values] * self._count)

        if _is_left_alone(space, path):
            return space
        if isinstance(space, spaces.Dict):
            return spaces.Dict([(k, self._stacked(v, (*path, k))) for k, v in space.items()])
        if isinstance(space, spaces.Tuple):
            return spaces.Tuple(self._stacked(v, (*path, k)) for k, v in enumerate(space))
        if isinstance(space, spaces.Box):
            return spaces.Box(repeated(space.low), repeated(space.high), dtype=space.dtype.type)
        if isinstance(space, spaces.MultiBinary):
            return spaces.MultiBinary((self._count, *space.shape))
        options = space.n if isinstance(space, spaces.Discrete) else space.nvec
        return spaces.MultiDiscrete(repeated(options), space.dtype, start=repeated(space.start))


def _is_left_alone(space: Any, path: tuple[Any, ...]) -> bool:
    """Text and the like, which no agent sees, and masks whose newest frame could not be found."""
    if path == (MASK_KEY,):
        return len(space.shape or ()) != 1
    return not isinstance(space, (*ARRAY_SPACES, spaces.Dict, spaces.Tuple))


class _StackedEnv(gymnasium.Wrapper):
    def __init__(self, env: gymnasium.Env, count: int) -> None:
        super().__init__(env)
        self._stack = _Frames(env.observation_space, count)
        self.observation_space = self._stack.space
        self._frames: Any = None

    def reset(self, **options: Any) -> tuple[Any, dict[str, Any]]:
        obs, info = checked_reset(self.env.reset(**options))
        self._frames = self._stack.first(obs, np)
        return self._frames, info

    def step(self, action: Any) -> Any:
        obs, *rest = self.env.step(action)
        self._frames = self._stack.push(obs, self._frames, np)
        return self._frames, *rest


class _StackedFactory:
    def __init__(self, factory: Callable[[], Any], params: Any, count: int) -> None:
        self._factory, self._params, self._count = factory, params, count
        self._first: tuple[Any, Any] | None = None

    def __call__(self) -> Any:
        env = self._factory()
        # A factory that keeps returning one environment must still be seen to, and be refused.
        if self._first is not None and env is self._first[0]:
            return self._first[1]
        stacked = stack_frames(env, self._params, self._count)
        self._first = self._first or (env, stacked)
        return stacked

    def __reduce__(self) -> tuple[Any, ...]:
        return _StackedFactory, (self._factory, self._params, self._count)


class _StackedState(NamedTuple):
    env: Any
    frames: Any


class _StackedJaxEnv:
    def __init__(self, env: Any, params: Any, count: int) -> None:
        self._env = env
        params = env.default_params() if params is None else params
        self._stack = _Frames(env.observation_space(params), count)

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        found = getattr(self._env, name)
        if name in (MASK_METHOD, "render") and callable(found):
            return lambda state, params: found(state.env, params)
        return found

    def observation_space(self, params: Any) -> Any:
        return self._stack.space

    def reset(self, key: Any, params: Any) -> tuple[Any, _StackedState]:
        import jax.numpy as jnp  # Not at the top: a Gymnasium worker does without JAX.

        obs, state = self._env.reset(key, params)
        frames = self._stack.first(obs, jnp)
        return frames, _StackedState(state, frames)

    def step(self, key: Any, state: _StackedState, action: Any, params: Any) -> Step:
        import jax
        import jax.numpy as jnp

        obs, inner, reward, terminated, truncated, info = self._env.step(
            key, state.env, action, params
        )
        frames = self._stack.push(obs, state.frames, jnp)
        if "final_obs" in info:  # It resets itself, so `obs` may be a new episode's first.
            info = {**info, "final_obs": self._stack.push(info["final_obs"], state.frames, jnp)}
            ended = jnp.logical_or(terminated, truncated).reshape(())
            fresh = self._stack.first(obs, jnp)
            frames = jax.tree.map(lambda new, old: jnp.where(ended, new, old), fresh, frames)
        return frames, _StackedState(inner, frames), reward, terminated, truncated, info
