"""Presents a built-in JAX environment as a Gymnasium environment."""

import functools
from collections.abc import Callable
from typing import Any

import gymnasium
import jax
import numpy as np

from vibe_rl.env.registry import make_built_in
from vibe_rl.errors import UsageError


class GymnasiumAdapter(gymnasium.Env[Any, Any]):
    """The built-in environment `env_id`, with the `options` that `vibe_rl.env.make` takes."""

    metadata = {"render_modes": ["rgb_array"], "render_fps": 30}  # noqa: RUF012

    def __init__(self, env_id: str, render_mode: str | None = None, **options: Any) -> None:
        if render_mode not in (None, "rgb_array"):
            raise UsageError(f"{env_id} has no render_mode {render_mode!r}. Use 'rgb_array'.")
        self._env, self._params = make_built_in(env_id, **options)
        self._state: Any = None
        self._key: Any = None
        self.max_steps: int = self._params.max_steps
        self.render_mode = render_mode
        self.metadata = {**self.metadata, "render_fps": self._env.render_fps}
        self.observation_space = self._env.observation_space(self._params)
        self.action_space = self._env.action_space(self._params)
        self._mask: np.ndarray | None = None

    @property
    def action_masks(self) -> Callable[[], np.ndarray]:
        """A method only where the environment has masks, because callers test for it."""
        if not hasattr(self._env, "action_masks"):
            raise AttributeError("action_masks")
        return lambda: np.ones(self.action_space.n, bool) if self._mask is None else self._mask  # type: ignore[attr-defined]

    @property
    def compute_reward(self) -> Callable[..., np.ndarray]:
        """A method only of a goal environment, as is the next. Both take batches too."""
        return self._of_goals(self._env.compute_reward)

    @property
    def compute_terminated(self) -> Callable[..., np.ndarray]:
        return self._of_goals(self._env.compute_terminated)

    def _of_goals(self, method: Callable[..., Any]) -> Callable[..., np.ndarray]:
        return lambda achieved, desired, info: method(achieved, desired, self._params)

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        episode_seed = self.np_random.integers(2**32, dtype=np.uint32)
        self._key, obs, self._state, info = _reset(self._env, self._params, episode_seed)
        return jax.tree.map(np.array, obs), self._on_host(info)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        self._require_reset("step")
        # JAX would clamp an index that is out of range, and so hide the mistake.
        discrete = isinstance(self.action_space, gymnasium.spaces.Discrete)
        if discrete and not self.action_space.contains(np.asarray(action)):
            raise UsageError(f"The action {action!r} is not in {self.action_space}.")
        action = np.asarray(action, self.action_space.dtype)
        self._key, (obs, self._state, reward, terminated, truncated, info) = _step(
            self._env, self._params, self._key, self._state, action
        )
        info = self._on_host(info)
        return jax.tree.map(np.array, obs), float(reward), bool(terminated), bool(truncated), info

    def render(self) -> Any:
        if self.render_mode is None:
            return None
        self._require_reset("render")
        return self._env.render(self._state, self._params)

    def _on_host(self, info: dict[str, Any]) -> dict[str, Any]:
        info = {name: np.array(value)[()] for name, value in info.items()}
        self._mask = info.get("action_mask")
        return info

    def _require_reset(self, method: str) -> None:
        if self._state is None:
            raise gymnasium.error.ResetNeeded(f"Call reset before {method}.")


# Environments and params compare by value, so all instances of one kind share the compiled code.
@functools.partial(jax.jit, static_argnums=(0, 1))
def _reset(env: Any, params: Any, seed: jax.Array) -> tuple[Any, ...]:
    key, reset_key = jax.random.split(jax.random.PRNGKey(seed))
    obs, state = env.reset(reset_key, params)
    return key, obs, state, _mask_info(env, params, state)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _step(env: Any, params: Any, key: jax.Array, state: Any, action: jax.Array) -> Any:
    key, step_key = jax.random.split(key)
    obs, state, *outcome, info = env.step(step_key, state, action, params)
    return key, (obs, state, *outcome, info | _mask_info(env, params, state))


def _mask_info(env: Any, params: Any, state: Any) -> dict[str, jax.Array]:
    return {"action_mask": env.action_masks(state, params)} if hasattr(env, "action_masks") else {}
