"""One tiny network for every test here, so that they share their compiled code."""

import os
from pathlib import Path

import pytest

CONFIG = """\
[general_settings]
holding_time = 0.2
erlang_start = 20
erlang_stop = 20
erlang_step = 10
max_iters = 4
num_requests = 16
guard_slots = 1
request_distribution = {"100": 0.75, "200": 0.25}
max_segments = 1
is_grooming_enabled = False

[topology_settings]
network = ring.txt
cores_per_link = 1

[routing_settings]
k_paths = 2

[spectrum_settings]
c_band = 12
guard_slots = 1

[snr_settings]
snr_type = None
phi = {"QPSK": 1, "16-QAM": 0.68}

[rl_settings]
path_algorithm = epsilon_greedy_bandit
obs_space = obs_3
reward = 1
penalty = -10

[runner]
plot = false
eval_episodes = 2
"""


@pytest.fixture(autouse=True)
def no_variables(monkeypatch):
    for name in list(os.environ):
        if name.startswith("FUSION_") or name == "USE_UNIFIED_ENV":
            monkeypatch.delenv(name)


@pytest.fixture
def ini(scratch_directory):
    """Writes config.ini. A key replaces its line, or else joins [rl_settings]."""
    Path("ring.txt").write_text("0\t1\t300\n1\t2\t400\t \n2\t3\t500\n3\t0\t600\n1\t0\t300\n")

    def write(more="", **keys):
        lines = CONFIG.splitlines()
        for key, value in keys.items():
            found = [at for at, line in enumerate(lines) if line.startswith(f"{key} =")]
            if not found:
                lines.insert(lines.index("[runner]") - 1, f"{key} = {value}")
            for at in found:
                lines[at] = f"{key} = {value}"
        Path("config.ini").write_text("\n".join([*lines, more]))
        return "config.ini"

    return write


@pytest.fixture
def notices(caplog):
    return lambda: [r.getMessage() for r in caplog.records if r.levelname == "WARNING"]
