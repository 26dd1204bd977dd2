"""Finds a PettingZoo environment by its module, as in `pettingzoo:mpe2.simple_spread_v4`."""

from typing import Any

from vibe_rl.env.host.teams import TeamFactory
from vibe_rl.env.options import Constructor, unknown_option
from vibe_rl.env.user_modules import import_user_module
from vibe_rl.errors import UsageError


def make(name: str, kwargs: dict[str, Any]) -> tuple[TeamFactory, None]:
    env_id = f"pettingzoo:{name}"
    module = import_user_module(name, env_id)
    if not callable(creator := getattr(module, "parallel_env", None)):
        raise UsageError(
            f"The module {name} has no parallel_env. Name one whose agents act at once, such as "
            "pettingzoo:mpe2.simple_spread_v4."
        )
    # PettingZoo's own `parallel_env` takes any name, and passes it on to `raw_env`.
    constructor = Constructor.of(creator)
    if constructor.takes_any:
        constructor = Constructor.of(getattr(module, "raw_env", creator))
    for option in kwargs:
        if not constructor.takes(option):
            raise unknown_option(env_id, option, constructor.names)
    constructor.check_required(env_id, kwargs)
    return TeamFactory(env_id, kwargs, creator=creator), None
