"""Stage files, as people write them and get them wrong."""

import contextlib
import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.cli import main
from vibe_rl.env.builtin.platformer.stage import SHAPES, Segment, Stage
from vibe_rl.env.builtin.platformer.stage_file import read_stage
from vibe_rl.env.builtin.platformer.terrain import Column, stage_atlas
from vibe_rl.errors import UsageError

HEAD = 'name = "Mine"\ntime_limit = 450\n'
CLEAN = HEAD + 'segments = [\n{type = "gap", length = 6},\n{type = "step", height = -2},\n]\n'
MINE = Stage("Mine", 450, "meadow", (Segment("gap", 6), Segment("step", height=-2)))
TABLES = '[[segments]]\ntype = "gap"\nlength = 6\n\n[[segments]]\ntype = "step"\nheight = -2'


def parse_stage(data):
    Path("stage.toml").write_bytes(data)
    return read_stage("stage.toml")


def second(segment):
    return f'{HEAD}segments = [{{type = "flat", length = 4}}, {segment}]'


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.encode(),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n").encode(),
        CLEAN.replace("\n", "\r").encode(),
        CLEAN.replace("\n", "  # a note\n\n\t").encode(),
        CLEAN.replace(" ", "\xa0").encode(),
        CLEAN.upper().replace("MINE", "Mine").encode(),
        CLEAN.replace("time_limit", "time-limit").replace("6", "6.0").encode(),
        f"format_version = 1\n{HEAD}{TABLES}".encode(),
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(data):
    assert parse_stage(data) == MINE


def test_segments_become_these_columns():
    columns = Column(*stage_atlas(MINE).columns[0].T)
    assert columns.floor[23:31].tolist() == [0, *[-64] * 6, -32]
    assert np.flatnonzero(columns.right_wall > -1e5).tolist() == [23]
    assert np.flatnonzero(columns.left_wall > -1e5).tolist() == [30]
    assert stage_atlas(MINE).finish == 32 * 16


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (second('{type = "gpa", length = 3}'), "segment 2 has the unknown type 'gpa'"),
        (second('{type = "tunel", length = 3}'), "Did you mean tunnel"),
        (second("{length = 3}"), "segment 2 has no type"),
        (second('{type = "gap"}'), r"segment 2 \(gap\) lacks the field length"),
        (second('{type = "hill", length = 9}'), r"segment 2 \(hill\) lacks the field height"),
        (second('{type = "gap", lenght = 3}'), r"2 \(gap\) takes no field 'lenght'. Did you mean"),
        (second('{type = "gap", length = 3, Length = 4}'), "segment 2 gives 'length' twice"),
        (second('{type = "gap", length = 3, rings = 2}'), r"rings of segment 2 \(gap\)"),
        (second('{type = "hill", length = 9, height = 3}'), "segment 2 .* a length of 10 or more"),
        (second('"gap"'), "segment 2 must be a table"),
        *(
            (second(f'{{type = "gap", length = {length}}}'), r"length of segment 2 \(gap\) .* 256")
            for length in ["0", "-4", "1e9", "2.5", "nan", "inf", "true", '"6"', "0x" + "f" * 5000]
        ),
        (second('{type = "flat", length = 256},' * 16), r"segment 17 \(flat\) .* 4,096 columns"),
        (second('{type = "enemy", length = 3},' * 65), r"segment 66 \(enemy\) .* 64 enemies"),
        (second('{type = "step", height = -32},' * 9), r"segment 10 \(step\) .* below its start"),
        (second('{type = "spring"},' * 1000), "1 to 1,000 tables"),
        (HEAD + "segments = []", "1 to 1,000 tables"),
        (HEAD + TABLES.replace("segments", "segment"), "Did you mean segments"),
        ("", "the stage lacks the field name"),
        (CLEAN.replace("450", "0"), "time_limit"),
        (CLEAN.replace('"Mine"', "7"), "name must be text"),
        ('theme = "ice"\n' + CLEAN, "unknown theme 'ice'"),
        ("format_version = 2\nnovelty = 1\n" + CLEAN, "format_version is 2"),
        (CLEAN.replace("=", ":"), "not valid TOML.*line 1"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a." * 50_000 + "a = 1", "line 1 has more than 200 dots"),
        (CLEAN + "#" * 300_000, "larger than 262,144 bytes"),
    ],
    ids=lambda value: value[-40:],
)
def test_a_mistake_is_refused_by_name(text, message):
    with pytest.raises(UsageError, match=message):
        parse_stage(text.encode())


def test_what_is_not_a_text_file_is_refused():
    os.mkfifo("pipe")
    Path("latin.toml").write_bytes(CLEAN.replace("Mine", "Côte").encode("latin-1"))
    for path, message in [
        ("absent.toml", "absent.toml: No such file"),
        (".", "not a file"),
        ("pipe", "not a file"),
        ("latin.toml", "latin.toml: the text is not UTF-8"),
        (3, "path of a TOML file"),
    ]:
        with pytest.raises(UsageError, match=message):
            read_stage(path)


def test_the_command_refuses_a_bad_stage_and_leaves_nothing(capsys):
    Path("bad.toml").write_text(second('{type = "lava", length = 3}'))
    assert main(["train", "hillside_ppo", "--env-kwargs", "stage=bad.toml"]) == 2
    assert "bad.toml: segment 2 has the unknown type 'lava'" in capsys.readouterr().err
    assert not Path("runs").exists()


VALUES = st.integers(-40, 300) | st.booleans() | st.sampled_from(["x", 1.5, [1], ""])
FIELDS = st.fixed_dictionaries(
    {"type": st.sampled_from(list(SHAPES))},
    optional={"length": st.integers(1, 40) | VALUES, "height": st.integers(-9, 9) | VALUES},
)


@given(st.lists(FIELDS, min_size=1, max_size=30))
def test_any_segment_is_refused_by_number_or_builds(tables):
    for table in tables:
        fields = ", ".join(f"{key} = {json.dumps(value)}" for key, value in table.items())
        try:
            stage = parse_stage(second(f"{{{fields}}}").encode())
        except UsageError as error:
            assert "segment 2" in str(error)
        else:
            columns = Column(*stage_atlas(stage).columns[0].T)
            assert np.isfinite(columns).all()
            assert table["type"] == "pipe" or np.abs(columns.slope).max() <= 1


@given(st.integers(0, len(CLEAN)), st.integers(0, 9), st.binary(max_size=6))
def test_a_damaged_file_is_refused_or_is_a_stage(at, cut, junk):
    data = CLEAN.encode()
    with contextlib.suppress(UsageError):
        assert stage_atlas(parse_stage(data[:at] + junk + data[at + cut :])).finish > 0


def test_the_manual_has_a_stage_that_reads_and_a_row_for_each_type():
    page = (Path(__file__).parents[2] / "docs" / "platformer.md").read_text()
    assert parse_stage(page.split("```toml")[1].split("```")[0].encode()).name == "First steps"
    assert all(f"| `{kind}` |" in page for kind in SHAPES)
