"""The settings that another library's names imply, and that a run or a model keeps for life.

Earlier versions read those names with our own maths. What they began must go on with it.
"""

from collections.abc import Mapping
from typing import Any

from vibe_rl.run_dir.config_file import with_later_settings

_LASTING = ("conventions", "rescale_actions", "optimizer_eps", "learn_masks")
# Earlier versions left these at their defaults, with a warning, whatever was asked for.
_HONOURED_LATER = (
    *("critic_sizes", "ortho_init", "n_critics", "cnn_layout", "action_noise"),
    *("use_sde", "sde_sample_freq", "use_expln", "use_sde_at_warmup"),
    *("optimizer", "weight_decay", "optimizer_momentum", "optimizer_beta2"),
    *("clip_obs", "clip_reward", "normalize_eps"),
)


def lasting_settings(algo: Mapping[str, Any]) -> dict[str, Any]:
    """Under their dotted keys, from the fields of an algorithm's config."""
    return {f"algo.{name}": algo[name] for name in _LASTING if name in algo}


def approximated(begun: Mapping[str, Any], asked: Mapping[str, Any]) -> dict[str, Any]:
    """What an earlier version made of the fields `asked`, where it could not honour them."""
    names = [*_HONOURED_LATER, *["hidden_sizes"] * bool(asked.get("critic_sizes"))]
    names += ["normalize_reward", "log_std_init"] if "replay" in begun else []
    return {f"algo.{name}": begun[name] for name in names if name in begun}


def as_begun(algo: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to lay over the fields `algo`, to go on with a run whose config is `record`."""
    stored: Any = with_later_settings(record).get("algo")
    begun_natively = isinstance(stored, dict) and stored.get("conventions") == "native"
    if not begun_natively or algo.get("conventions", "native") == "native":
        return {}
    begun = {name: stored[name] for name in stored.keys() & algo.keys()}
    return lasting_settings(begun) | approximated(begun, algo)
