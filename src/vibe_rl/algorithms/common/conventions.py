"""The small ways in which libraries differ, where their settings have the same names."""

from typing import Literal, NamedTuple

Library = Literal["native", "sb3", "cleanrl"]


class Conventions(NamedTuple):
    advantage_ddof: int = 0
    """1 for the sample deviation of advantages, which is what torch's `std` gives."""
    larger_value_error: bool = True
    """Whether `clip_vf` takes the larger of the clipped and the plain error, or the clipped one."""
    kl_by_epoch: bool = False
    """Whether `target_kl` is tested only on each epoch's last minibatch, whose step is kept."""
    trains_at_warmup_end: bool = True
    """Whether gradient steps are due at exactly `warmup_steps`, or only beyond it."""
    target_ages_in_warmup: bool = False
    """Whether the warm-up counts towards DQN's `target_update_freq`."""
    uniform_replay_cnn: bool = False
    """Whether the CNN of an agent with replay starts as in torch, and not at He's scale."""


_TORCH = Conventions(
    advantage_ddof=1,
    trains_at_warmup_end=False,
    target_ages_in_warmup=True,
    uniform_replay_cnn=True,
)

# Stored runs name these rows, so a row never changes once it is released.
CONVENTIONS: dict[Library, Conventions] = {
    "native": Conventions(),
    "sb3": _TORCH._replace(larger_value_error=False),
    "cleanrl": _TORCH._replace(kl_by_epoch=True),
}
