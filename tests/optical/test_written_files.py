"""Numbers and columns in topology and modulation files, as any spreadsheet saves them."""

import json
import re
from pathlib import Path

import pytest

from vibe_rl.env.builtin.optical.modulation import by_table
from vibe_rl.env.builtin.optical.topology import load_topology
from vibe_rl.errors import UsageError


def links(text):
    Path("net.txt").write_text(text, encoding="utf-8")
    return load_topology("net.txt").links


def lengths(separator, *written):
    rows = (separator.join((str(at), str(at + 1), km)) for at, km in enumerate(written))
    return [km for _, _, km in links("\n".join(rows))]


@pytest.mark.parametrize(
    ("separator", "unsure", "other"),
    [
        (";", "1.200", "61,5"),
        ("\t", "1.200", "61,5"),
        (" ", "1.200", "0,125"),
        (";", "1.200", "2.400"),
        (" ", "1.200", "800"),
        ("\t", "1,200", "61.5"),
        (";", "1,200", "800"),
    ],
)
def test_a_length_that_may_be_thousands_is_refused_and_both_fixes_work(separator, unsure, other):
    with pytest.raises(UsageError, match=rf"net.txt:1: .*'{unsure}' is ambiguous") as refusal:
        lengths(separator, unsure, other)
    whole, small = re.search(r"Write (\S+) or (\S+), ", str(refusal.value)).groups()
    other = other.replace("2.400", "2400")
    assert [lengths(separator, km, other)[0] for km in (whole, small)] == [1200, 1.2]


@pytest.mark.parametrize(
    ("separator", "written", "expected"),
    [
        (" ", ["1.200", "61.5"], [1.2, 61.5]),
        (";", ["1.200", "123.456"], [1.2, 123.456]),
        (" ", ["1.200", "2.400"], [1.2, 2.4]),
        (",", ["1.200", "800"], [1.2, 800]),
        (";", ["12,345", "61,5"], [12.345, 61.5]),
        (";", ["0,125", "1234,567"], [0.125, 1234.567]),
        (";", ["1\xa0200", "6 050,25", "1'050.5"], [1200, 6050.25, 1050.5]),
    ],
)
def test_other_lengths_can_settle_it(separator, written, expected, caplog):
    assert lengths(separator, *written) == expected
    assert not caplog.text


def test_among_short_whole_lengths_it_is_a_decimal_with_a_warning(caplog):
    assert lengths(" ", "1.375", "4") == [1.375, 4]
    assert "Write 1375 or 1.3750" in caplog.text
    assert load_topology([[1, 2, 1.375], [2, 3, 800]]).links[0][2] == 1.375


@pytest.mark.parametrize("written", ["6.050,25", "6,050.25"])
def test_a_mark_between_thousands_is_refused(written):
    with pytest.raises(UsageError, match="no mark between thousands"):
        lengths(";", written)


@pytest.mark.parametrize(
    "text",
    [
        "km,from,to\n5,1,2\n7,2,3\n",
        ",Source,Target,Length (km),notes\n0,1,2,5,\n1,2,3,7,new\n",
        "Our network\nAs of May\n\nfrom;to;km\n1;2;5\n2;3;7\n",
        "1E+00 2 5\n2.0e+00 \uff13 7\n",
    ],
)
def test_columns_are_found_by_their_headings_and_nodes_by_their_value(text):
    assert links(text) == ((0, 1, 5), (1, 2, 7))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("1 2 5\n#REF! 3 7\n", "net.txt:2: a link is"),
        ("from,to,km\n1,2,1,200\n", "net.txt:2: a link is"),
        pytest.param("1 2 5\n" * 150_000, "more than 10,000 lines", id="long"),
    ],
)
def test_no_link_is_dropped_or_cut_short(text, message):
    with pytest.raises(UsageError, match=message):
        links(text)


def test_a_modulation_files_numbers_follow_the_same_rule():
    def read(reach, rate="12.5"):
        formats = {"A": {"max_length": "?", "slots_needed": 4}}
        formats["B"] = {"max_length": 916, "slots_needed": 2}
        Path("m.json").write_text(json.dumps({"DEFAULT": {rate: formats}}).replace('"?"', reach))
        return by_table([12.5], "m.json", "DEFAULT").formats[0]

    assert read("5540.5") == read('"5 540,5"', "12,5") == ((5540.5, 4), (916, 2))
    for reach in ("5.540", '"5.540"', '"5,540"'):
        with pytest.raises(UsageError, match=r"m.json: 12.5.A.max_length: .* is ambiguous"):
            read(reach)
    with pytest.raises(UsageError, match=r"a rate .*'1,000' is ambiguous"):
        read("5540", "1,000")
