"""Zoo's `AtariWrapper`, as the options of the Atari games that come with that preprocessing."""

from collections.abc import Sequence
from typing import Any

from vibe_rl.env.wrapper_text import parse

_OPTIONS = {
    "noop_max": ("noop_max",),
    "frame_skip": ("frameskip",),
    "screen_size": ("img_height", "img_width"),
    "terminal_on_life_loss": ("terminal_on_life_loss",),
    "clip_reward": ("clip_rewards",),
    "action_repeat_probability": ("repeat_action_probability",),
}


def is_atari(env_id: str) -> bool:
    return env_id.startswith("ALE/") or "NoFrameskip" in env_id


def atari_options(wrappers: Sequence[str], frame_stack: int) -> dict[str, Any] | None:
    """The options that do the work of `wrappers` and of the stack, if there are such."""
    calls = [call for text in wrappers for call in parse(text, "env_wrapper")]
    if len(calls) != 1 or not calls[0].path.endswith(".atari_wrappers.AtariWrapper"):
        return None
    if calls[0].args or not calls[0].kwargs.keys() <= _OPTIONS.keys():
        return None
    own = {ours: value for name, value in calls[0].kwargs.items() for ours in _OPTIONS[name]}
    return own | {"stack_num": frame_stack}
