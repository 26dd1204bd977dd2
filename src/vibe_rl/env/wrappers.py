"""Wrappers for JAX environments."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from vibe_rl.env.base import Step

if TYPE_CHECKING:
    import jax

__all__ = ["AutoResetWrapper"]


class AutoResetWrapper:
    """Starts a new episode in the step that ends the old one.

    That step returns the new episode's observation and state, with the old episode's reward and
    flags. On every step, `info["final_obs"]` is the observation from before any reset, and
    `info["final_action_mask"]` is its mask if the environment has `action_masks`. The state is the
    wrapped environment's own, and so are all other attributes.
    """

    def __init__(self, env: Any) -> None:
        self.env: Any = env.env if type(env) is AutoResetWrapper else env

    def __getattr__(self, name: str) -> Any:
        # Copying and unpickling probe an instance that has no `env` yet.
        if name == "env" or name.startswith("__"):
            raise AttributeError(name)
        return getattr(self.env, name)

    def __repr__(self) -> str:
        return f"AutoResetWrapper({self.env!r})"

    def step(self, key: jax.Array, state: Any, action: Any, params: Any) -> Step:
        """Step the wrapped environment, and reset it if the episode ended."""
        import jax
        import jax.numpy as jnp

        # Unlike one `split`, this lets the compiler drop the key that an environment ignores.
        step_key, reset_key = jax.random.fold_in(key, 0), jax.random.fold_in(key, 1)
        obs, state, reward, terminated, truncated, info = self.env.step(
            step_key, state, action, params
        )
        # If an inner layer has reset already, its `final_obs` is the true one.
        info = {"final_obs": obs, **info}
        if hasattr(self.env, "action_masks") and "final_action_mask" not in info:
            info["final_action_mask"] = self.env.action_masks(state, params)
        done = jnp.logical_or(terminated, truncated)
        fresh_obs, fresh_state = self.env.reset(reset_key, params)
        obs, state = jax.tree.map(
            lambda fresh, current: jnp.where(done, fresh, current),
            (fresh_obs, fresh_state),
            (obs, state),
        )
        return obs, state, reward, terminated, truncated, info
