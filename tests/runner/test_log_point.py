"""What a callback does to its log point takes effect, or raises."""

import copy
import json

import pytest
from gymnasium.spaces import Box

from toys import small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.sac import SAC
from vibe_rl.errors import UsageError
from vibe_rl.runner.callbacks import LogPoint, Requests


@pytest.fixture
def point():
    agent = SAC(small("sac"), Task(Box(0, 1), Box(0, 1)))
    return LogPoint({"step": 8}, [], 16, agent, lambda: None, Requests({}))


@pytest.mark.parametrize("name", ["total_steps", "tau", "stop", "config", "metrics"])
def test_an_assignment_is_refused(point, name):
    with pytest.raises(UsageError, match=rf"point\.{name} would have no effect.*point\.set"):
        setattr(point, name, 1)


def test_the_row_refuses_changes_but_its_copies_take_them(point):
    with pytest.raises(UsageError, match=r"point\.log"):
        point.metrics["mine"] = 1
    with pytest.raises(UsageError, match=r"point\.log"):
        point.metrics.update(mine=1)
    for row in (point.metrics.copy(), copy.deepcopy(point.metrics), point.metrics | {}):
        row["mine"] = 1
    assert json.dumps(point.metrics) == '{"step": 8}'


def test_a_setting_that_only_the_start_reads_is_refused(point):
    with pytest.raises(UsageError, match="init_alpha, which only a run's start reads"):
        point.set(init_alpha=0.1)
