"""Topologies, modulation tables and options, as people write them and as they get them wrong."""

import itertools
import json
import re
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from vibe_rl.env import make
from vibe_rl.env.builtin.optical.topology import load_topology
from vibe_rl.errors import UsageError

TRIANGLE = ((0, 1, 100.0), (0, 2, 300.5), (1, 2, 200.0))


def written(content, name="net.txt"):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return name


@pytest.mark.parametrize(
    ("name", "nodes", "links", "km"),
    [("NSFNET", 14, 22, 21_300), ("cost239", 11, 26, 30_090), ("Cost266", 37, 57, 24_979)],
)
def test_the_built_in_networks(name, nodes, links, km):
    topology = load_topology(name)
    assert (len(topology.nodes), len(topology.links)) == (nodes, links)
    assert round(sum(link[2] for link in topology.links)) == km


@pytest.mark.parametrize(
    "content",
    [
        "1 2 100\n2 3 200\n1 3 300.5",
        "0\t1\t100\t \n1\t0\t100\n1\t2\t200\n2\t0\t300.5\t\n\n",
        "\ufeffsource,target,km\r\n1,2,100\r\n2, 3, 200\r\n\r\n1,3,300.5\r\n,,\r\n",
        "# A triangle\nfrom to length (km)\n9   10  1e2  # short\n10 11 200\n9 11 300.5\n",
        'New York,Boston,100\n"boston",Albany,200\nNEW YORK,Albany,300.5\n',
        "sep=;\nvon;nach;km\nKöln;Bonn;100\nBonn;Ulm;200\nKöln;Ulm;300,5\n".encode("cp1252"),
        "A\tB\t100\rB\tC\t200\rA\tC\t300.5\r".encode("utf-16"),
    ],
)
def test_a_file_reads_however_it_was_saved(content):
    assert load_topology(written(content)).links == TRIANGLE


@given(
    lengths=st.lists(st.integers(1, 9999), min_size=1, max_size=8),
    separator=st.sampled_from([" ", "   ", "\t", ",", ", ", ";"]),
    ending=st.sampled_from(["\n", "\r\n", " \n", "\n\n"]),
    prefix=st.sampled_from(["", "node", "Ü_"]),
    header=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_any_chain_of_links_reads_back(
    tmp_path_factory, lengths, separator, ending, prefix, header, encoding
):
    rows = [(f"{prefix}{at}", f"{prefix}{at + 1}", str(km)) for at, km in enumerate(lengths)]
    text = "".join(separator.join(row) + ending for row in [("a", "b", "km")] * header + rows)
    path = written(text.encode(encoding), tmp_path_factory.getbasetemp() / "chain.csv")
    assert load_topology(path).links == tuple((at, at + 1, km) for at, km in enumerate(lengths))


@given(st.text('12 ,;\t\n"#-.ae\0²', max_size=30))
def test_any_text_is_a_topology_or_a_clear_error(tmp_path_factory, text):
    path = written(text, tmp_path_factory.getbasetemp() / "any.txt")
    try:
        assert load_topology(path).links
    except UsageError as error:
        assert "any.txt" in str(error)


def test_where_the_directions_disagree_the_first_counts(caplog):
    assert load_topology(written("0 1 700\n1 0 600\n", "odd.txt")).links == ((0, 1, 700),)
    assert "odd.txt:2" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("1 2 5\n2 3 5\n\n7 8 5\n", "net.txt:4: the network is disconnected.*'7'"),
        ("1 2 5\n2 3 -5\n", "net.txt:2: a length is a positive number.*'-5'"),
        ("1 2 0\n", "net.txt:1: a length"),
        ("1 2 nan\n", "net.txt:1: a length"),
        ("1\t2\t1,050\n", "net.txt:1: a length has no mark between thousands"),
        ("a b 1oo\nb c 100\n", "net.txt:1: a length.*'1oo'"),
        ("1 2 5\n2 2 5\n", "net.txt:2: a self-loop"),
        ("1 2 5\n1 2 6\n", "net.txt:2: this link has another length at net.txt:1"),
        ("1 2 5\n2 3\n", "net.txt:2: a link is two nodes and a length"),
        ("# Nothing\n", "net.txt has no links"),
        pytest.param("".join(f"{n} {n + 1} 5\n" for n in range(100)), "101 nodes", id="nodes"),
        pytest.param("#" * 2**21, "larger than 1,048,576 bytes", id="bytes"),
    ],
)
def test_a_faulty_topology_is_refused_with_its_line(content, message):
    with pytest.raises(UsageError, match=message):
        make("Optical-NSFNET-v0", topology=written(content))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"topology": "NSFNETT"}, "topology is 'NSFNETT'.* Did you mean NSFNET?"),
        ({"topology": "."}, "not a file"),
        ({"topology": [[1, 2, 3], [2, 2, 3]]}, "topology, link 2: a self-loop"),
        ({"rates": {"25": 0.5, "50": 0.4}}, "probabilities in rates must sum to 1, but sum to 0.9"),
        ({"rates": {"25": 1.5, "50": -0.5}}, "rates gives the rate 50 the probability -0.5"),
        ({"rates": []}, "rates needs from 1"),
        ({"modulation": "DEFAULT"}, "no entry for 26 Gb/s"),
        ({"modulation": "absent.json"}, "Cannot read the modulation file absent.json"),
        ({"modulation": {"A": {}}}, "no mod_assumption 'DEFAULT'. It has A"),
        ({"modulation": {"DEFAULT": {"25": {"Q": {"max_length": 9}}}}}, "25.Q.slots_needed"),
        ({"mod_assumption": "MINE"}, "mod_assumption is 'MINE'.*Give that file"),
        ({"modulation": "DEFAULT", "mod_assumption": "MINE"}, "mod_assumption is 'MINE'"),
        ({"modulation": "DEFAULT", "slot_width": 25}, "slot_width and reaches would have no"),
        ({"num_slots": 1}, "No request can ever be served"),
        ({"num_slots": 10_000, "cores": 100}, "44,000,000 slots in all"),
        ({"k_paths": 0}, "k_paths .* at least 1"),
        ({"path_order": "random"}, "path_order must be one of km, hops"),
        ({"load": -1}, "load .* at least"),
        ({"observation": "obs_9"}, "observation has no 'obs_9'"),
        ({"k_path": 3}, "no option 'k_path'. Did you mean k_paths?"),
    ],
)
def test_a_faulty_option_is_refused_by_name(options, message):
    with pytest.raises(UsageError, match=message):
        make("Optical-NSFNET-v0", **options)


def test_a_modulation_file_reads_however_it_was_saved():
    table = {"Mine": {"100": {"QPSK": {"Max_Length": 9000, "slots_needed": "4"}}}}
    text = json.dumps(table, indent=1).replace("\n", "\r\n")
    options = {"modulation": written(text.encode("utf-8-sig"), "m.json"), "rates": [100]}
    assert make("Optical-NSFNET-v0", mod_assumption="MINE", **options)[0].network.widest == 5
    written(text.replace('"4"', "four"), "m.json")
    with pytest.raises(UsageError, match=re.escape("m.json:6: this is not JSON")):
        make("Optical-NSFNET-v0", **options)


def test_fusions_observations_grow_as_documented():
    keys = [set(make("Optical-NSFNET-v0", observation=f"obs_{n}")[0].keys) for n in range(1, 9)]
    assert keys[0] == {"source", "destination"}
    assert [sorted(new - old) for old, new in itertools.pairwise(keys)] == [
        ["request_bandwidth"],
        ["holding_time"],
        ["request_bandwidth"],
        ["path_lengths", "slots_needed"],
        ["paths_cong"],
        ["available_slots"],
        ["is_feasible"],
    ]
    assert "request_bandwidth" not in keys[2]
