"""Other projects' collections of environments. Each has an extra and an adapter of its name."""

import importlib
import importlib.machinery
import re
import sys
from pathlib import Path
from typing import Any

import gymnasium

from vibe_rl import extras

# An example of each one's ids.
SUITES = {
    "atari": "ALE/Pong-v5",
    "envpool": "envpool:HalfCheetah-v5",
    "gymnax": "gymnax:Breakout-MinAtar",
    "jumanji": "jumanji:Snake-v1",
    "pettingzoo": "pettingzoo:mpe2.simple_spread_v4",
    "playground": "playground:CartpoleBalance",
}
_ATARI = re.compile(r"ALE/\w+-v\d+|[A-Za-z]+NoFrameskip-v\d+")


# The entry in a run's record of an environment that its suite steps in batches.
BATCHED = "stepped in batches"


def suite_of(env_id: str) -> str | None:
    """None for an id or a module of the user's own, even one that is named like a suite's."""
    if _ATARI.fullmatch(env_id):
        entry = getattr(gymnasium.registry.get(env_id), "entry_point", "ale_py.")
        return "atari" if str(entry).startswith("ale_py.") else None
    prefix = env_id.rpartition(":")[0]
    if prefix not in SUITES.keys() - {"atari"}:
        return None
    # Playground's own module has another name, so any module of this name is the user's.
    places = [str(Path.cwd()), *(sys.path if prefix == "playground" else ())]
    own = importlib.machinery.PathFinder.find_spec(prefix, places)
    return None if own and own.origin and prefix != "gymnax" else prefix


def stored_id(env_id: Any, environment: Any) -> Any:
    """The id that gives a stored run its environment, from its id and its record of that.

    To the first release, Atari's ids and EnvPool's named Gymnasium's plain environments.
    """
    suite = suite_of(env_id) if isinstance(env_id, str) else None
    if suite not in ("atari", "envpool") or (
        isinstance(environment, dict) and BATCHED in environment
    ):
        return env_id
    return f"ale_py:{env_id}" if suite == "atari" else env_id.replace("envpool:", "gymnasium:")


def make_from(suite: str, env_id: str, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    extras.require(suite, env_id)
    adapter = importlib.import_module(f"vibe_rl.env.adapters.{suite}")
    return adapter.make(env_id.rpartition(":")[2], kwargs)
