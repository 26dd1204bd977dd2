"""The `blocking` command."""

import json
from collections.abc import Sequence
from typing import Any

from vibe_rl.arguments import Parser
from vibe_rl.blocking import find_load, measure_blocking, plot_blocking
from vibe_rl.blocking.measurement import DEFAULT_REQUESTS, RUNS
from vibe_rl.blocking.tables import blocking_table, capacity_lines
from vibe_rl.configs.flags import add_encoder_flag, named_encoder, parse_env_kwargs
from vibe_rl.env.builtin.optical.baselines import BASELINES, DEFAULT_BASELINES
from vibe_rl.errors import UsageError
from vibe_rl.options import convert
from vibe_rl.plotting import PlotConfig
from vibe_rl.plotting.plot import output_path
from vibe_rl.text import printable

_COMMON = "env_id", "requests", "warmup", "seed", "simulations"


def main(args: Sequence[str], prog: str) -> None:
    parser = Parser(
        prog=prog,
        description="Measure the share of requests that an optical network blocks. Every method "
        "sees the same traffic, and the intervals have 95% confidence.",
    )
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--methods", metavar="METHOD", **several,
        help=f"runs, policy files and the baselines {', '.join(BASELINES)} "
        f"(default: {' '.join(DEFAULT_BASELINES)})")  # fmt: skip
    add("--env-id", metavar="ID", help="the network (default: the first run's, or else NSFNET)")
    add("--env-kwargs", metavar="KEY=VALUE", help="options for the network", **several)
    add("--loads", metavar="ERLANG", help="(default: the network's own load)", **several)
    add("--find-load", metavar="BLOCKING",
        help="find the load that has this blocking, as in 0.1%% or 0.001")  # fmt: skip
    add("--simulations", metavar="N", default=RUNS,
        help=f"how many independent ones share the requests (default: {RUNS})")  # fmt: skip
    add("--requests", metavar="N", default=DEFAULT_REQUESTS,
        help=f"how many to measure for each result (default: {DEFAULT_REQUESTS:,})")  # fmt: skip
    add("--warmup", metavar="N", help="requests before measuring (default: enough to fill it)")
    add("--seed", metavar="N", default=0, help="chooses the traffic")
    add("--plot", metavar="FILE", nargs="?", const="blocking.png",
        help="also draw blocking against load (default: blocking.png)")  # fmt: skip
    add("--json", action="store_true", help="print the results as JSON, in fractions")
    add_encoder_flag(parser)
    known = parser.parse_args(args)

    picture = None if known.plot is None else output_path(known.plot, PlotConfig())
    if known.find_load is not None and (known.loads or picture):
        raise UsageError(
            "--find-load chooses its own loads, so it takes neither --loads nor --plot."
        )
    methods = known.methods or DEFAULT_BASELINES
    common = {name: getattr(known, name) for name in _COMMON}
    common |= {
        "env_kwargs": parse_env_kwargs(known.env_kwargs),
        "encoder": named_encoder(known.encoder),
    }
    if known.find_load is not None:
        number = known.find_load.strip().removesuffix("%")
        share = convert(number, float, "--find-load") / (100 if "%" in known.find_load else 1)
        found = find_load(methods, blocking=share, **common)
        print(json.dumps([one._asdict() for one in found]) if known.json else capacity_lines(found))
        return
    loads = convert(" ".join(known.loads), tuple[float, ...], "--loads")
    results = measure_blocking(methods, loads=loads, **common)
    print(
        json.dumps([result._asdict() for result in results])
        if known.json
        else blocking_table(results)
    )
    if picture is not None:
        plot_blocking(results, picture)
        if not known.json:
            print(f"plot: {printable(picture)}")
