"""Draws the README's chart of speed ratios."""

import statistics

from matplotlib.figure import Figure


def draw(ratios: dict[str, list[float]], path: str) -> None:
    """A bar for each median, and a line from the lowest round to the highest."""
    figure = Figure(figsize=(7, 0.8 + 0.32 * len(ratios)), dpi=110, layout="constrained")
    axes = figure.add_subplot()
    for row, values in enumerate(ratios.values()):
        axes.barh(row, statistics.median(values), 0.65, color="#0077BB")
        axes.plot([min(values), max(values)], [row, row], color="#222222", linewidth=1)
        label = f"{statistics.median(values):.1f}\N{MULTIPLICATION SIGN}"
        axes.annotate(label, (max(values), row), (5, 0), textcoords="offset points", va="center")
    axes.axvline(1, color="#EE7733", linewidth=1.5)
    axes.set_yticks(range(len(ratios)), list(ratios))
    axes.set_xlabel("Steps a second, over the peer's")
    axes.margins(x=0.1)
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path)
