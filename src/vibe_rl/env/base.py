"""The contract of a JAX environment."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

import gymnasium

if TYPE_CHECKING:
    import jax


Step: TypeAlias = "tuple[Any, Any, jax.Array, jax.Array, jax.Array, dict[str, Any]]"
"""`(obs, state, reward, terminated, truncated, info)`."""

_METHODS = ("default_params", "observation_space", "action_space", "reset", "step")


class Environment(Protocol):
    """One instance of an environment, as pure functions. A class need not inherit from this.

    The library batches with `vmap` and starts new episodes, so an environment does neither.
    """

    def default_params(self) -> Any:
        """The settings that every other method receives as `params`."""

    def observation_space(self, params: Any, /) -> gymnasium.Space[Any]:
        """The space of one observation."""

    def action_space(self, params: Any, /) -> gymnasium.Space[Any]:
        """The space of one action."""

    def reset(self, key: jax.Array, params: Any, /) -> tuple[Any, Any]:
        """Start an episode and return `(obs, state)`."""

    def step(self, key: jax.Array, state: Any, action: Any, params: Any, /) -> Step:
        """Return `(obs, state, reward, terminated, truncated, info)`.

        `terminated` means that no reward can follow, and `truncated` that a limit cut the episode
        short; both may be true. The state keeps the structure, shapes and dtypes that `reset` gave.
        """


def missing_methods(obj: object) -> list[str]:
    """The methods of `Environment` that `obj` lacks."""
    return [name for name in _METHODS if not callable(getattr(obj, name, None))]


def is_jax_env(obj: object) -> bool:
    """Whether `obj` is an instance, not a class, with the methods of `Environment`."""
    if isinstance(obj, type | gymnasium.Env | gymnasium.vector.VectorEnv):
        return False
    return not missing_methods(obj)
