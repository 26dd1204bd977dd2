"""Why every load and every algorithm may come out with the same blocking."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from vibe_rl.env import make


def caveats_of(env_id: str, options: Mapping[str, Any], loads: Sequence[float]) -> Iterator[str]:
    env, params = make(env_id, **options)
    if share := env.network.never_served:
        yield (
            f"{100 * share:.3g}% of requests are blocked whatever the agent does: on each of their "
            "paths they are beyond every format's reach, or wider than c_band."
        )
    load = max(loads)
    if params.max_steps < (arrivals := load * env.network.cores):
        yield (
            f"An episode ends before the network is loaded: num_requests is {params.max_steps:,}, "
            f"and at {load:g} Erlang {arrivals:,.0f} arrive in one holding time. Raise "
            "num_requests to several times that."
        )
