import json
from pathlib import Path

import pytest


@pytest.fixture
def write_run():
    """Write a run from whole rows, or from a dict of step to episode return."""

    def write(path, rows, **config):
        if isinstance(rows, dict):
            rows = [{"step": step, "episode_return": value} for step, value in rows.items()]
        root = Path(path)
        (root / "logs").mkdir(parents=True)
        (root / "logs/metrics.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        if config:
            (root / "config.json").write_text(json.dumps(config))
        return root

    return write
