"""Log lines on standard error."""

import io
import logging
import re
from contextlib import redirect_stderr

import numpy as np

from vibe_rl.metrics import log_step_progress, setup_logging


def test_one_line_goes_to_the_current_stderr():
    setup_logging()
    setup_logging()
    with redirect_stderr(io.StringIO()) as stream:
        log_step_progress(250, 2000, metrics={"loss": np.float32(0.3), "score": 12.0, "sps": 2e4})
    assert re.fullmatch(
        r"I \d{4}-\d\d-\d\d \d\d:\d\d:\d\d\.\d{3} \[vibe_rl\] "
        r"step 250/2000 \(12\.5%\) \| loss=0\.3 score=12 sps=20000\n",
        stream.getvalue(),
    )


def test_levels_are_single_letters(capsys):
    setup_logging(logging.DEBUG)
    for level in (10, 20, 30, 40, 50):
        logging.getLogger("vibe_rl.part").log(level, "hello")
    log_step_progress(0, 0)
    lines = capsys.readouterr().err.splitlines()
    assert "".join(line[0] for line in lines) == "DIWECI"
    assert lines[-1].endswith("step 0/0 (100.0%)")
