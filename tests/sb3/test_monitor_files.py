"""Monitor files that an editor or a spreadsheet has saved again."""

from pathlib import Path

import pytest

from vibe_rl.sb3.common.monitor import LoadMonitorResultsError, ResultsWriter, read_columns

START = '#{"t_start": 17.5, "env_id": "A-v0"}\n'
TABLE = "r,l,t,won\n-2.5,3,0.25,True\n4.0,1200,1.5,False\n"
EXPECTED = {"index": [0, 1], "r": [-2.5, 4], "l": [3, 1200], "t": [0.25, 1.5], "won": [True, False]}


def read(text):
    Path("monitor.csv").write_text(text, newline="")
    return {name: column.tolist() for name, column in read_columns(".").items()}


@pytest.mark.parametrize(
    "text",
    [
        START + TABLE.rstrip(),
        START + TABLE + "7.0,2",
        (START + TABLE).replace("\n", "\r"),
        START + TABLE.replace(",", ";").replace(".", ",").replace("True", "TRUE"),
        START + TABLE.replace(",", "\t").replace("r\tl\tt", "R\tL\tT "),
        START + TABLE.replace(",", ", ").replace("\n", ",\n \n,,,\n"),
        '"#{""t_start"": 17.5"," ""env_id"": ""A-v0""}",,\n' + TABLE.replace("1200", "1200.0"),
    ],
)
def test_it_reads_however_it_was_saved(text):
    assert read(text) == EXPECTED


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TABLE, "first line has no t_start"),
        (START + "r,t\n1,2\n", "line 2 does not name the column l"),
        (START + TABLE.replace("4.0", "n/a"), "line 4 has 'n/a' for r"),
        (START + TABLE.replace("4.0", ""), "line 4 has '' for r"),
        (START + TABLE.replace("1200", "1.5"), "line 4 has '1.5' for l"),
        (START + TABLE.replace("1200", "1,200"), "line 4 has 5 values for 4 columns"),
        (START + "r;l;t\n1.200;3;0,25\n", "monitor.csv:3: .*'1.200' is ambiguous"),
    ],
)
def test_a_mistake_is_named_with_its_line(text, message):
    with pytest.raises(LoadMonitorResultsError, match=message):
        read(text)


def test_rows_are_added_with_the_files_own_separator():
    read(START + "r;l;t\n1,5;3;0,25\n")
    ResultsWriter(".", override_existing=False).write_row({"r": 2.5, "l": 4, "t": 0.5})
    assert read_columns(".")["r"].tolist() == [1.5, 2.5]
