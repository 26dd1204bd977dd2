"""The settings that another library's names imply, and that a run or a model keeps for life.

Earlier versions read those names with our own maths. What they began must go on with it.
"""

from collections.abc import Mapping
from typing import Any

from vibe_rl.run_dir.config_file import with_later_settings

_LASTING = ("conventions", "rescale_actions", "optimizer_eps", "learn_masks")


def lasting_settings(algo: Mapping[str, Any]) -> dict[str, Any]:
    """Under their dotted keys, from the fields of an algorithm's config."""
    return {f"algo.{name}": algo[name] for name in _LASTING if name in algo}


def as_begun(algo: Mapping[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """The settings to lay over the fields `algo`, to go on with a run whose config is `record`."""
    stored: Any = with_later_settings(record).get("algo")
    begun_natively = isinstance(stored, dict) and stored.get("conventions") == "native"
    if not begun_natively or algo.get("conventions", "native") == "native":
        return {}
    return lasting_settings({name: stored[name] for name in stored.keys() & algo.keys()})
