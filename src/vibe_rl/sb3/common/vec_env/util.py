"""Observations as flat dicts, for scripts that write a VecEnv of their own."""

from typing import Any

from gymnasium import spaces

from vibe_rl.sb3.common.preprocessing import check_for_nested_spaces, parts_of

__all__ = ["dict_to_obs", "obs_space_info"]


def obs_space_info(obs_space: Any) -> tuple[list[Any], dict[Any, Any], dict[Any, Any]]:
    """The keys of a space's parts, and their shapes and dtypes. A single part has the key None."""
    check_for_nested_spaces(obs_space)
    parts = parts_of(obs_space) or {None: obs_space}
    shapes = {key: part.shape for key, part in parts.items()}
    return list(parts), shapes, {key: part.dtype for key, part in parts.items()}


def dict_to_obs(obs_space: Any, obs_dict: dict[Any, Any]) -> Any:
    """From arrays under the keys of `obs_space_info`."""
    if isinstance(obs_space, spaces.Tuple):
        return tuple(obs_dict[at] for at in range(len(obs_space)))
    return obs_dict if isinstance(obs_space, spaces.Dict) else obs_dict[None]
