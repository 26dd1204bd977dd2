"""A `sim_dict` as the options of the optical environment. No option names a file."""

import math
import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from vibe_rl.configs.layers import Table, placed
from vibe_rl.env.builtin.optical.modulation import by_table, read_assumption
from vibe_rl.env.builtin.optical.network import rate_distribution
from vibe_rl.env.builtin.optical.observations import observation_keys
from vibe_rl.env.builtin.optical.topology import MAX_BYTES, load_topology
from vibe_rl.env.file_options import option_text
from vibe_rl.errors import UsageError
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import SimDict
from vibe_rl.options import convert, suggestion

# FUSION's names for the files in its data/raw.
_FILES = {
    "nsfnet": "nsf_network.txt",
    "usnet": "us_network.txt",
    "pan-european": "europe_network.txt",
    "usbackbone60": "USB6014.txt",
    "spainbackbone30": "SPNB3014.txt",
    "geant": "geant.txt",
    "toy_network": "toy_network.txt",
    "metro_net": "metro_net.txt",
    "dt_network": "dt_network.txt",
}
_RENAMED = {
    "cores_per_link": "cores",
    "c_band": "num_slots",
    "guard_slots": "guard_slots",
    "k_paths": "k_paths",
    "erlang_start": "load",
    "holding_time": "holding_time",
    "num_requests": "max_steps",
    "reward": "reward",
    "penalty": "penalty",
    "cong_cutoff": "congestion_cutoff",
}
_CONVENTIONS = {
    "shared_fibre": True,
    "truncate_holding": False,
    "warmup_requests": 0,
    "rate_quotas": True,
}
_CORE_NODES = {
    "usbackbone60": "USB6014_core_nodes.txt",
    "spainbackbone30": "SPNB3014_core_nodes.txt",
}
_BUILT_IN = ("NSFNET", "COST239", "COST266")  # FUSION's USNet is another than ours.


class Simulation(NamedTuple):
    env_id: str
    options: dict[str, Any]  # At the first load.
    keys: dict[str, str]  # FUSION's key behind each option that has one.
    notices: list[str]

    def as_layer(self, sim_dict: SimDict) -> Table:
        layer = Table("FUSION's convention")
        layer["env_id"] = self.env_id
        for option, value in self.options.items():
            key = self.keys.get(option)
            layer.put(f"env_kwargs.{option}", value, key and (sim_dict.place(key) or key))
        return layer


def simulation_of(sim_dict: SimDict) -> Simulation:
    notices = [*sim_dict.notices]
    has_network = sim_dict["path_algorithm"].lower() not in keys.TABULAR
    for key, value in sim_dict.items():
        instead = keys.departure(key, value)
        if instead and (has_network or key != "feature_extractor"):
            notices.append(sim_dict.about(key, instead))
    derived = {
        ("topology", "network"): _links(sim_dict),
        ("path_order", "path_ordering"): _path_order(sim_dict, notices),
        ("rates", keys.RATES): {str(k): v for k, v in sim_dict[keys.RATES].items()},
        ("modulation", "mod_assumption_path"): _modulation(sim_dict, notices),
        ("mod_assumption", "mod_assumption"): sim_dict["mod_assumption"].upper(),
        ("observation", "obs_space"): _observation(sim_dict, notices),
    } | {(option, key): sim_dict[key] for key, option in _RENAMED.items()}
    if nodes := _core_nodes(sim_dict):
        derived["traffic_nodes", "is_only_core_node"] = nodes
    options = {option: value for (option, _), value in derived.items()} | _CONVENTIONS
    name = sim_dict["network"].upper()
    env_id = f"Optical-{name if name in _BUILT_IN else 'NSFNET'}-v0"
    return Simulation(env_id, options, dict(derived.keys()), notices)


def check_options(options: Mapping[str, Any]) -> None:
    if "setting" in options:
        raise UsageError("The option setting would have no effect: a FUSION config sets all of it.")


def loads_of(sim_dict: SimDict) -> list[float]:
    """From `erlang_start` to `erlang_stop`, which is included."""
    start, stop, step = (sim_dict[f"erlang_{end}"] for end in ("start", "stop", "step"))
    if stop is None or stop == start:
        return [start]
    if stop < start:
        # Raising the start alone, by a flag or in a script, asks for that one load.
        if sim_dict.origins["erlang_start"].rank > sim_dict.origins["erlang_stop"].rank:
            return [start]
        with placed(sim_dict.place("erlang_stop")):
            raise UsageError(f"erlang_stop is {stop:g}, which is below erlang_start, {start:g}.")
    steps = (stop - start) / step + 1e-9 if step else math.inf
    if steps >= keys.MAX_RUNS:
        with placed(sim_dict.place("erlang_step") or sim_dict.place("erlang_stop")):
            raise UsageError(
                f"erlang_step is {step}, but must lead from {start:g} to {stop:g} in at most "
                f"{keys.MAX_RUNS:,} loads."
            )
    return list(dict.fromkeys(float(f"{start + n * step:.12g}") for n in range(int(steps) + 1)))


def _links(sim_dict: SimDict) -> list[list[Any]]:
    name = sim_dict["network"]
    raw = _FILES.get(name.lower())
    path = sim_dict.find("network") or (raw and sim_dict.find("network", f"data/raw/{raw}"))
    with placed(sim_dict.place("network")):
        if not path and name.upper() not in _BUILT_IN:
            hint = suggestion(name, ["nsfnet", "cost239", "cost266"], listing=False)
            hint = f"FUSION has it in data/raw/{raw}, which was not found." if raw else hint
            raise UsageError(
                f"network is {name!r:.200}, which is neither a file nor built in. {hint} Give a "
                "topology file, or NSFNet, COST239 or COST266.".replace(".  ", ". ")
            )
        topology = load_topology(path or name, first_counts=True)
    nodes: list[Any] = [int(n) if n.isdecimal() and len(n) < 16 else n for n in topology.nodes]
    links = [[nodes[one], nodes[other], km] for one, other, km in topology.links]
    if not path and name.upper() == "NSFNET":  # FUSION's counts from 0, and rounds down.
        links = [[one - 1, other - 1, km // 100 * 100] for one, other, km in links]
    return [[*link[:2], 1.0] for link in links] if sim_dict["const_link_weight"] else links


def _core_nodes(sim_dict: SimDict) -> list[str]:
    """Despite the key's name, False is what limits the traffic to them."""
    key, name = "is_only_core_node", _CORE_NODES.get(sim_dict["network"].lower())
    if name is None or sim_dict.get(key) is None:
        return []
    with placed(sim_dict.place(key)):
        if convert(sim_dict[key], bool, key):
            return []
        if not (path := sim_dict.find("network", f"data/raw/{name}")):
            raise UsageError(
                f"{key} is False, which needs FUSION's data/raw/{name}. It was not found."
            )
        text = option_text(path, "list of core nodes", MAX_BYTES, cp1252=True)
    return [found[0] for line in text.splitlines() if (found := re.findall(r"[^\s,;]+", line))]


def _path_order(sim_dict: SimDict, notices: list[str]) -> str:
    order = (sim_dict["path_ordering"] or "km").lower()
    if order not in ("hops", "km", "length", "distance"):
        notices.append(sim_dict.about("path_ordering", "paths are ranked by km"))
    return "hops" if order == "hops" else "km"


def _modulation(sim_dict: SimDict, notices: list[str]) -> Any:
    key, assumption = "mod_assumption_path", sim_dict["mod_assumption"]
    rates = list(rate_distribution(sim_dict[keys.RATES]))
    if path := sim_dict[key] and sim_dict.find(key):
        with placed(sim_dict.place(key)):
            by_table(rates, path, assumption)  # Here, while a message can name the file.
        # Only what is read: the file may hold more, and numbers that JSON has no room for.
        used_fields = ("max_length", "slots_needed")
        table = {
            rate: {
                name: {field: x for field, x in entry.items() if field.lower() in used_fields}
                for name, entry in formats.items()
            }
            for rate, formats in read_assumption(path, assumption).items()
        }
        return {assumption.upper(): table}
    if assumption.upper() != "DEFAULT":
        with placed(sim_dict.place(key) or sim_dict.place("mod_assumption")):
            raise UsageError(
                f"{key} is {sim_dict[key]!r:.200}, which is not a file, and mod_assumption "
                f"{assumption!r:.60} needs one. Only DEFAULT is built in."
            )
    if sim_dict[key]:
        instead = "the file is missing, so the built-in DEFAULT modulation table is used"
        notices.append(sim_dict.about(key, instead))
    with placed(sim_dict.place(keys.RATES)):
        by_table(rates, "DEFAULT", assumption)
    return "DEFAULT"


def _observation(sim_dict: SimDict, notices: list[str]) -> str:
    name = str(sim_dict["obs_space"]).lower()
    if name.endswith("_graph"):
        name = name.removesuffix("_graph")
        notices.append(sim_dict.about("obs_space", f"there is no graph network, so it is {name}"))
    with placed(sim_dict.place("obs_space")):
        try:
            observation_keys(name)
        except UsageError:
            raise UsageError(f"obs_space is {name!r:.60}. Choose from obs_1 to obs_8.") from None
    return name
