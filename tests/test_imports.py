"""What imports what. import-linter checks the layers, and the cycles among siblings."""

import graphlib
import subprocess
import sys
from pathlib import Path

import grimp
import pytest

PLAIN_COMMANDS = """
import sys
from vibe_rl.cli import main

for line in sys.argv[1:]:
    assert main(line.split()) == 0, line
    assert not [name for name in sys.modules if name.startswith("vibe_rl.fusion")], line
"""
CONFIG = """
algorithm: ucb_bandit
env_id: GridWorld-v0
runner: {total_timesteps: 64, eval_every: 0, eval_episodes: 1, plot: false}
"""


def test_no_module_is_in_an_import_cycle():
    """This also sees a cycle through a package's own `__init__.py`."""
    graph = grimp.build_graph("vibe_rl", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    graphlib.TopologicalSorter(imports).prepare()


@pytest.mark.slow
def test_plain_commands_import_nothing_of_fusion():
    Path("plain.yaml").write_text(CONFIG)
    lines = [
        "train ucb_bandit --env-id GridWorld-v0 --print-config",
        "train --config plain.yaml --run-dir a",
        "train --config a --run-dir b",
        "resume a --runner.total_timesteps 128",
        "tune --config plain.yaml --trials 1 --seeds 1 --test-seeds 1 --workers 1 --no-prune",
    ]
    program = [sys.executable, "-c", PLAIN_COMMANDS, *lines]
    done = subprocess.run(program, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
