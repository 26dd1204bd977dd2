"""A comparison as text, Markdown, CSV or JSON. In each, names and settings stay plain text."""

import csv
import dataclasses
import io
import json
import math
import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from rich.cells import cell_len

from vibe_rl.experiments.comparison import Comparison, Group
from vibe_rl.experiments.statistics import RESAMPLES
from vibe_rl.plotting.bootstrap import CONFIDENCE
from vibe_rl.plotting.groups import format_setting
from vibe_rl.text import printable

FORMAT_VERSION = 1

Table = list[list[str]]  # The first row is the heading.


def as_text(comparison: Comparison) -> str:
    parts = (f"{printable(title)}\n{text_table(table)}" for title, table in _tables(comparison))
    return "\n".join(parts)


def as_markdown(comparison: Comparison) -> str:
    lines = []
    for title, table in _tables(comparison):
        heading, *rows = (f"| {' | '.join(map(_escaped, row))} |" for row in table)
        lines += [_escaped(title), "", heading, "|---" * len(table[0]) + "|", *rows, ""]
    lines += [f"> {_escaped(warning)}\n" for warning in comparison.warnings]
    return "\n".join(lines).rstrip() + "\n"


def as_csv(comparison: Comparison) -> str:
    """A row for each group, with the probability that the best on its environment beats it."""
    keys, ends = _setting_keys(comparison), ("", "_low", "_high")
    numbers = [name + end for name in ("mean", "iqm", "p_best_improves") for end in ends]
    rows: list[list[Any]] = [
        ["group", "metric", "seeds", "steps", *numbers, *keys, "runs", "format_version"]
    ]
    for group in comparison.groups:
        probability = next(
            (i.probability for i in comparison.improvements if i.over == group.name), None
        )
        row = [group.name, comparison.metric, len(group.scores), _steps(group)]
        for estimate in (group.mean, group.iqm, probability):
            row += dataclasses.astuple(estimate) if estimate else [None] * len(ends)
        row += [group.settings.get(key, "") for key in keys]
        rows.append([*row, "; ".join(str(score.path) for score in group.scores), FORMAT_VERSION])
    return csv_text(rows)


def as_json(comparison: Comparison) -> str:
    record = {
        "format_version": FORMAT_VERSION,
        "metric": comparison.metric,
        "lower_is_better": comparison.lower_is_better,
        "confidence": CONFIDENCE,
        "resamples": RESAMPLES,
        "groups": [dataclasses.asdict(group) for group in comparison.groups],
        "improvements": [dataclasses.asdict(pair) for pair in comparison.improvements],
        "warnings": comparison.warnings,
    }
    return json.dumps(record, indent=2, default=str) + "\n"


FORMATS: dict[str, Callable[[Comparison], str]] = {
    "text": as_text,
    "markdown": as_markdown,
    "csv": as_csv,
    "json": as_json,
}


def text_table(table: Table) -> str:
    table = [[printable(cell) for cell in row] for row in table]
    widths = [max(map(cell_len, column)) for column in zip(*table, strict=True)]

    def line(row: list[str]) -> str:
        cells = zip(row, widths, strict=True)
        return "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in cells).rstrip()

    return "".join(f"{line(row)}\n" for row in table)


def csv_text(rows: Sequence[Sequence[Any]]) -> str:
    def cell(value: Any) -> Any:
        if value is None or type(value) in (int, float):
            return value
        text = printable(format_setting(value))
        # A spreadsheet would run it as a formula, unless an apostrophe comes first.
        return f"'{text}" if text.lstrip().startswith(("=", "+", "-", "@")) else text

    file = io.StringIO()
    csv.writer(file, lineterminator="\n").writerows(map(cell, row) for row in rows)
    return file.getvalue()


def number_layout(values: Sequence[float]) -> str:
    """One number of decimals for all, enough for three digits of the smallest and at least two."""
    smallest = min((abs(value) for value in values if value), default=1)
    return f".{min(max(2, 2 - math.floor(math.log10(smallest))), 8)}f"


def _tables(comparison: Comparison) -> Iterator[tuple[str, Table]]:
    groups, interval = comparison.groups, f"[{CONFIDENCE:.0%} interval]"
    layout = number_layout([group.mean.value for group in groups])
    scores = [["group", "seeds", "steps", f"mean {interval}", f"IQM {interval}"]]
    for group in groups:
        estimates = format(group.mean, layout), format(group.iqm, layout)
        scores.append([group.name, str(len(group.scores)), f"{_steps(group):,}", *estimates])
    yield f"Final {comparison.metric}" + ", lower is better" * comparison.lower_is_better, scores

    if keys := _setting_keys(comparison):
        table = [["group", *keys]]
        for group in groups:
            own = group.settings
            table.append(
                [group.name, *(format_setting(own[key]) if key in own else "-" for key in keys)]
            )
        if len(keys) > len(groups):  # The longer side goes down the page.
            table[0][0] = "setting"
            table = [list(column) for column in zip(*table, strict=True)]
        yield "Settings that differ", table
    if pairs := comparison.improvements:
        rows = [[pair.group, pair.over, format(pair.probability, ".2f")] for pair in pairs]
        yield "Probability of improvement", [["group", "over", f"chance {interval}"], *rows]


def _setting_keys(comparison: Comparison) -> list[str]:
    return list(dict.fromkeys(key for group in comparison.groups for key in group.settings))


def _steps(group: Group) -> int:
    return max(score.step for score in group.scores)


def _escaped(text: str) -> str:
    # Left alone: an underscore inside a word, and a bracket that opens a number, as intervals do.
    markup = r"[\\`*|<>&~$#@]|\[(?![-0-9])|(?<=\])[(\[:]|(?<![^\W_])_|_(?![^\W_])"
    return re.sub(markup, r"\\\g<0>", printable(text))
