"""The `blocking` command."""

import json
from collections.abc import Sequence
from typing import Any

from vibe_rl.arguments import Parser
from vibe_rl.blocking import Blocking, measure_blocking, plot_blocking
from vibe_rl.blocking.measurement import DEFAULT_REQUESTS
from vibe_rl.configs.flags import add_encoder_flag, named_encoder, parse_env_kwargs
from vibe_rl.env.builtin.optical.baselines import BASELINES
from vibe_rl.options import convert
from vibe_rl.plotting import PlotConfig
from vibe_rl.plotting.plot import output_path
from vibe_rl.text import printable


def main(args: Sequence[str], prog: str) -> None:
    parser = Parser(
        prog=prog,
        description="Measure the share of requests that an optical network blocks. Every method "
        "sees the same traffic, and the intervals have 95% confidence.",
    )
    add = parser.add_argument
    several: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--methods", metavar="METHOD", **several,
        help=f"runs, policy files and baselines (default: {' '.join(BASELINES)})")  # fmt: skip
    add("--env-id", metavar="ID", help="the network (default: the first run's, or else NSFNET)")
    add("--env-kwargs", metavar="KEY=VALUE", help="options for the network", **several)
    add("--loads", metavar="ERLANG", help="(default: the network's own load)", **several)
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
    results = measure_blocking(
        known.methods or tuple(BASELINES),
        env_id=known.env_id,
        loads=convert(" ".join(known.loads), tuple[float, ...], "--loads"),
        env_kwargs=parse_env_kwargs(known.env_kwargs),
        requests=known.requests,
        warmup=known.warmup,
        seed=known.seed,
        encoder=named_encoder(known.encoder),
    )
    print(json.dumps([result._asdict() for result in results]) if known.json else _table(results))
    if picture is not None:
        plot_blocking(results, picture)
        if not known.json:
            print(f"plot: {printable(picture)}")


def _table(results: Sequence[Blocking]) -> str:
    results = [result._replace(method=printable(result.method)) for result in results]
    width = max(len("method"), *(len(result.method) for result in results))
    lines = [
        f"{'method':<{width}} {'load':>8} {'blocking':>9} {'95% interval':>19} {'requests':>13}"
    ]
    for method, load, blocking, low, high, requests in results:
        span = f"{low:.3%} to {high:.3%}"
        lines.append(f"{method:<{width}} {load:>8g} {blocking:>9.3%} {span:>19} {requests:>13,}")
    return "\n".join(lines)
