"""Other projects' collections of environments. Each has an extra and an adapter of its name."""

import importlib
import re
from typing import Any

from vibe_rl import extras

# An example of each one's ids.
SUITES = {
    "atari": "ALE/Pong-v5",
    "envpool": "envpool:HalfCheetah-v5",
    "gymnax": "gymnax:Breakout-MinAtar",
    "jumanji": "jumanji:Snake-v1",
    "playground": "playground:CartpoleBalance",
}
_ATARI = re.compile(r"ALE/\w+-v\d+|[A-Za-z]+NoFrameskip-v\d+")


# The entry in a run's record of an environment that its suite steps in batches.
BATCHED = "stepped in batches"


def suite_of(env_id: str) -> str | None:
    if _ATARI.fullmatch(env_id):
        return "atari"
    prefix = env_id.rpartition(":")[0]
    return prefix if prefix in SUITES.keys() - {"atari"} else None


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
