"""Results as text."""

from collections.abc import Sequence

from vibe_rl.blocking.capacity import Capacity
from vibe_rl.blocking.measurement import Blocking
from vibe_rl.text import printable


def blocking_table(results: Sequence[Blocking]) -> str:
    results = [result._replace(method=printable(result.method)) for result in results]
    width = max(len("method"), *(len(result.method) for result in results))
    lines = [
        f"{'method':<{width}} {'load':>8} {'blocking':>9} {'95% interval':>19} {'requests':>13}"
    ]
    for method, load, blocking, low, high, requests in results:
        span = f"{low:.3%} to {high:.3%}"
        lines.append(f"{method:<{width}} {load:>8g} {blocking:>9.3%} {span:>19} {requests:>13,}")
    return "\n".join(lines)


def capacity_lines(results: Sequence[Capacity]) -> str:
    return "\n".join(
        f"{printable(method)} blocks {blocking:.3%} at {load:.4g} Erlang "
        f"(95% interval {low:.4g} to {high:.4g})"
        for method, blocking, load, low, high, _ in results
    )
