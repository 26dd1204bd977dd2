"""Writing, reading and repairing the metrics file."""

import json
import subprocess
import sys
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.errors import StorageError, UsageError
from vibe_rl.metrics import MetricsLogger, jsonl, read_metrics, truncate_metrics
from vibe_rl.run_dir import RunDir

LOG = Path("log.jsonl")


def steps(path=LOG):
    return [row["step"] for row in read_metrics(path)]


def test_rows_are_readable_at_once_and_a_new_logger_appends():
    run = RunDir("demo")
    logger = MetricsLogger(run.log_path())
    logger.write({"step": 1, "loss": 0.5, "wall_time": 7})
    assert read_metrics(run.log_path()) == [{"step": 1, "loss": 0.5, "wall_time": 7}]
    logger.close()
    began = time.monotonic()
    with MetricsLogger(run.log_path()) as logger:
        row = {"step": 2}
        logger.write_rows([row, {"step": 3}])
        logger.write_rows([])
        assert 0 <= read_metrics(run)[1]["wall_time"] <= time.monotonic() - began + 0.001
    assert steps(run) == steps(run.logs) == [1, 2, 3]
    assert row == {"step": 2}


def test_values_become_strict_json():
    with MetricsLogger(LOG) as logger:
        logger.write({"a": jnp.float32(0.5), "b": np.int64(3), "c": np.True_, "wall_time": 0})
        logger.write({"a": np.nan, "b": -jnp.array([np.inf]), "c": {"d": np.inf}, "wall_time": 0})
    assert LOG.read_text().splitlines() == [
        '{"a": 0.5, "b": 3, "c": true, "wall_time": 0}',
        '{"a": null, "b": [null], "c": {"d": null}, "wall_time": 0}',
    ]


@pytest.mark.parametrize(
    ("value", "words"),
    [({1}, "'x' holds a set"), ("a" * 2**20, "limit"), (json.loads("[" * 32 + "]" * 32), "nested")],
    ids=["type", "size", "depth"],
)
def test_the_logger_refuses_what_the_reader_would(value, words):
    with MetricsLogger(LOG) as logger:
        logger.write({"step": 1, "deepest": json.loads("[" * 31 + "]" * 31), "b": []})
        with pytest.raises(UsageError, match=words):
            logger.write({"x": value})
    assert steps() == [1]


def test_a_file_edited_on_windows_is_read():
    LOG.write_bytes(b'\xef\xbb\xbf# caf\xe9\r\n{"step": 1, "x": NaN}\r\n\r\n  # b\r\n{"step": 2}')
    assert read_metrics(LOG) == [{"step": 1, "x": None}, {"step": 2}]
    with MetricsLogger(LOG) as logger:
        logger.write({"step": 3})
    assert steps() == [1, 2, 3]


@pytest.mark.parametrize("tail", [b'{"step": 2, "lo', b'{"a": "\xc3', b"\0\0\0"])
def test_a_torn_line_is_skipped_then_repaired(tail, caplog):
    LOG.write_bytes(b'{"step": 1}\n' + tail)
    assert steps() == [1]
    with MetricsLogger(LOG) as logger:
        logger.write({"step": 3})
    assert steps() == [1, 3]
    assert [message.split()[0] for message in caplog.messages] == ["Skipped", "Removed"]


@pytest.mark.parametrize(
    ("line", "words"),
    [
        (b'{"step": \n', "invalid JSON"),
        (b"not a row", "invalid JSON"),
        (b'{"a": 1}\r{"a": 2}', "invalid JSON"),
        (b"[1]\n", "not an object"),
        (b'{"a": 1, "a": 2}\n', "'a' appears twice"),
        (b'{"a": "\xff"}\n', "not UTF-8"),
        (b'{"a": "' + b"x" * 2**20, "longer than"),
        (b'{"a": ' + b"[" * 32 + b"]" * 32 + b"}\n", "nested"),
        (b"[" * 200_000 + b"\n", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_other_damage_names_the_line(line, words):
    LOG.write_bytes(b'{"step": 1}\n\n' + line)
    with pytest.raises(UsageError, match=rf"log\.jsonl, line 3: .*{words}"):
        read_metrics(LOG)


@pytest.mark.parametrize(
    ("lines", "words"),
    [
        (b'{"a": 1, "a": 2}\n', "'a' appears twice"),
        (b'{"a": 1}, 2\n', "invalid JSON"),
        (b'{"a": 1\n"b": 2}, {"c": 3}\n', "invalid JSON"),
        (b'{"a": [1\n{"b": 2}]}, 3\n', "invalid JSON"),
        (b'{"a": "x\n{"}, {}\n', "invalid JSON"),
        (b'{"a": "\xff"}\n', "not UTF-8"),
        (b'{"a": "' + b"x" * (2**20 - 9) + b'"}\n', "longer than"),
        (b'{"a": ' * 33 + b"1" + b"}" * 33 + b"\n", "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_damage_among_many_sound_rows_names_the_line(lines, words):
    sound = b'{"step": 1, "episode_return": 2.5}\r\n' * 4000
    LOG.write_bytes(sound + lines + sound)
    with pytest.raises(UsageError, match=rf"log\.jsonl, line 4001: .*{words}"):
        read_metrics(LOG)


@pytest.mark.parametrize("size", [1, 13, 30, 1000])
def test_the_rows_do_not_depend_on_where_blocks_end(size, monkeypatch, caplog):
    monkeypatch.setattr(jsonl, "_BLOCK_BYTES", size)
    lines = b'{"step": 1}\r\n{"x": NaN}\n{}\n\n# a\n{"at": "1:2"}\n{"y": [{}]}\n{"step": 2}\n{"st'
    LOG.write_bytes(b"\xef\xbb\xbf" + lines)
    rows = [{"step": 1}, {"x": None}, {}, {"at": "1:2"}, {"y": [{}]}, {"step": 2}]
    assert (read_metrics(LOG), jsonl.last_row(LOG)) == (rows, rows[-1])
    assert caplog.messages == ["Skipped line 9 of log.jsonl, which is incomplete."]


@pytest.mark.parametrize(
    ("data", "row"), [(b"", {}), (b'{"a": 1}', {}), (b'{"a": 1}\n', {"a": 1}), (b"[1]\n", {})]
)
def test_the_last_row_is_a_whole_one(data, row):
    assert jsonl.last_row(LOG) == {}
    LOG.write_bytes(data)
    assert jsonl.last_row(LOG) == row


def test_unusable_paths_are_named():
    with pytest.raises(UsageError, match=r"logs/metrics\.jsonl"):
        read_metrics(".")
    LOG.touch()
    with pytest.raises(StorageError, match=r"log\.jsonl/inside"):
        MetricsLogger(LOG / "inside")


def test_truncating_returns_to_a_sync(caplog):
    with MetricsLogger(LOG) as logger:
        logger.write({"step": 1})
        size = logger.sync()
        logger.write({"step": 2})
    truncate_metrics(LOG, size)
    assert (steps(), LOG.stat().st_size, caplog.messages) == ([1], size, [])


def test_truncating_a_short_or_missing_file_warns(caplog):
    truncate_metrics(LOG, 100)
    LOG.write_bytes(b'{"step": 1}\n{"st')
    truncate_metrics(LOG, 100)
    assert LOG.read_bytes() == b'{"step": 1}\n'
    assert ["should hold 100 bytes" in message for message in caplog.messages] == [True, True]


def test_a_full_disk_leaves_whole_rows():
    code = """
import resource
from vibe_rl.errors import StorageError
from vibe_rl.metrics import MetricsLogger
resource.setrlimit(resource.RLIMIT_FSIZE, (200, 200))
with MetricsLogger("log.jsonl") as logger:
    logger.write({"step": 1})
    try:
        logger.write_rows([{"step": 2}] * 100)
    except StorageError as error:
        print(error)
    logger.write({"step": 3})
"""
    result = subprocess.run([sys.executable, "-Bc", code], capture_output=True, text=True)
    assert result.stdout == "Could not write log.jsonl: File too large.\n", result.stderr
    assert steps() == [1, 3]


values = st.none() | st.integers() | st.text() | st.floats(allow_nan=False, allow_infinity=False)


@given(st.lists(st.dictionaries(st.text(), values, max_size=3), max_size=4), st.integers(0, 300))
def test_a_file_cut_anywhere_gives_its_whole_rows(rows, cut):
    rows = [row | {"wall_time": 0} for row in rows]
    LOG.unlink(missing_ok=True)
    with MetricsLogger(LOG) as logger:
        logger.write_rows(rows)
    data = LOG.read_bytes()
    assert read_metrics(LOG) == rows
    LOG.write_bytes(data[:cut])
    assert read_metrics(LOG) == rows[: data[: cut + 1].count(b"\n")]


@given(st.binary() | st.text('{}[]":,1a#\r\n ').map(str.encode))
def test_any_bytes_give_rows_or_a_clear_error(data):
    LOG.write_bytes(data)
    try:
        assert all(isinstance(row, dict) for row in read_metrics(LOG))
    except UsageError as error:
        assert "log.jsonl, line " in str(error)
