"""How to recognise FUSION's configs and runs without importing `vibe_rl.fusion`."""

from vibe_rl.configs.layers import plain_name

SCHEDULES_FILE = "schedules.json"  # In a run whose settings move by episode.
PLAN_FILE = "fusion_runs.json"  # In the parent of several runs.
_SECTIONS = ("general", "topology", "spectrum", "routing", "snr", "rl", "ml", "file")


def is_fusion(document: dict[str, object]) -> bool:
    return not {f"{name}_settings" for name in _SECTIONS}.isdisjoint(map(plain_name, document))
