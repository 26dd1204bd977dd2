"""The `list` command."""

from collections.abc import Sequence

from vibe_rl.algorithms.registry import ALGORITHMS
from vibe_rl.arguments import Parser
from vibe_rl.configs.presets import all_presets, summaries
from vibe_rl.env.registry import registered_ids
from vibe_rl.env.suites import SUITES
from vibe_rl.extras import is_installed
from vibe_rl.text import printable


def main(args: Sequence[str], prog: str) -> None:
    Parser(prog=prog, description="Show the presets, algorithms and environments.").parse_args(args)
    print("presets:")
    budgets = {name: config.runner.total_timesteps for name, (_, config) in all_presets().items()}
    for name, summary in summaries().items():
        budget = f" ({budgets[name]:,} steps)" if name in budgets else ""
        print(printable(f"  {name:<23}{summary}{budget}"))
    print("\nalgorithms:")
    for algorithm in ALGORITHMS.values():
        summary = f"{algorithm.summary} ({algorithm.agent.actions} actions)"
        print(printable(f"  {algorithm.name:<23}{summary}"))
    print("\nenvironments, built in and compiled:")
    for env_id in registered_ids():
        print(f"  {printable(env_id)}")
    print("\nsuites, with an example of their ids:")
    for suite, example in SUITES.items():
        lacking = "" if is_installed(suite) else f" (needs pip install '.[{suite}]')"
        print(f"  {suite:<23}{example}{lacking}")
    print("\nAny other id is looked up in Gymnasium, as is module:Id.")
