"""The second process that draws a command's curve."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from vibe_rl.plotting.plot import plot_training
from vibe_rl.workers import cores

pytestmark = pytest.mark.skipif(cores() == 1, reason="One core has no painter.")

SCRIPT = """
import sys
from pathlib import Path
import psutil
from vibe_rl.plotting.painter import paint, painter_standing_by

with painter_standing_by():
    (painter,) = psutil.Process().children()
    {meanwhile}
    paint(Path("run"), Path("painted.png"))
assert not painter.is_running()
print("matplotlib" in sys.modules)
"""


def painted(meanwhile="pass", key="episode_return"):
    Path("run/logs").mkdir(parents=True)
    rows = (json.dumps({"step": step, key: step**0.5}) for step in range(50))
    Path("run/logs/metrics.jsonl").write_text("\n".join(rows) + "\n")
    script = SCRIPT.format(meanwhile=meanwhile)
    return subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)


@pytest.mark.parametrize(
    ("meanwhile", "drew_it_itself"), [("pass", "False"), ("painter.kill()", "True")]
)
def test_the_picture_is_the_same_whoever_draws_it(meanwhile, drew_it_itself):
    result = painted(meanwhile)
    assert (result.stdout.strip(), result.stderr) == (drew_it_itself, "")
    plot_training("run", Path("direct.png"))
    assert Path("painted.png").read_bytes() == Path("direct.png").read_bytes()


def test_a_style_that_the_users_code_has_set_is_kept():
    result = painted("import vibe_rl.plotting; vibe_rl.plotting.set_palette(['red'])")
    assert result.stdout.strip() == "True"
    plot_training("run", Path("usual.png"))
    assert Path("painted.png").read_bytes() != Path("usual.png").read_bytes()


def test_an_error_is_raised_in_the_command():
    assert "UsageError: No row of" in painted(key="loss").stderr
