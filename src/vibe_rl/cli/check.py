"""The `check` command."""

import contextlib
from collections.abc import Sequence

from vibe_rl.arguments import Parser
from vibe_rl.configs.flags import (
    add_env_kwargs_flag,
    add_wrappers_flag,
    named_wrappers,
    parse_env_kwargs,
)
from vibe_rl.env.check import DEFAULT_SECONDS, DEFAULT_STEPS, Report, check_env
from vibe_rl.env.check.report import counted
from vibe_rl.env.recipe import Recipe
from vibe_rl.env.user_modules import users_code
from vibe_rl.errors import UsageError
from vibe_rl.text import printable


def main(args: Sequence[str], prog: str) -> int:
    parser = Parser(
        prog=prog,
        description="Play an environment at random, and report faults in its spaces, return "
        "values, masks, seeding and time limit. The exit status is 1 if there is an error.",
    )
    add = parser.add_argument
    add("env_id", metavar="ENV_ID", help="any id that train takes, such as my_env:Mine-v0")
    add_env_kwargs_flag(parser)
    add_wrappers_flag(parser)
    add("--steps", metavar="N", help=f"how many to play; by default {DEFAULT_STEPS}, "
        f"or as many as take {DEFAULT_SECONDS} seconds")  # fmt: skip
    known = parser.parse_args(args)
    steps, options = _steps(known.steps), parse_env_kwargs(known.env_kwargs)

    recipe = Recipe(known.env_id, options, named_wrappers(known.env_wrappers) or ())
    report = Report()
    try:
        with users_code():
            check_env(*recipe.make(), report, steps)
    finally:  # If the environment raised, what was found before may be the cause.
        for name, fact in report.facts.items():
            print(f"{name + ':':<14}{printable(fact)}")
        for level, place, message in report.findings.values():
            print(f"\n{level}{f' at {place}' if place else ''}: {printable(message)}")
    errors, warnings = report.count("error"), report.count("warning")
    totals = f"{counted(errors, 'error')}, {counted(warnings, 'warning')}"
    print(f"\n{printable(known.env_id)}: {totals}")
    return 1 if errors else 0


def _steps(text: str | None) -> int | None:
    if text is None:
        return None
    with contextlib.suppress(ValueError):
        if (number := float(text)) >= 1 and number.is_integer():
            return int(number)
    raise UsageError(f"--steps must be a whole number above 0, not {text!r}.")
