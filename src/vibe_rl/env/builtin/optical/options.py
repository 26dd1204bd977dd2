"""The options of an optical environment, checked and turned into a `Network`."""

import dataclasses
import math
import os
from typing import Any, Literal

import jax

from vibe_rl.env.builtin.optical.candidates import Menu
from vibe_rl.env.builtin.optical.modulation import Modulation, by_reach, by_table
from vibe_rl.env.builtin.optical.network import Network, rate_distribution
from vibe_rl.env.builtin.optical.topology import load_topology, places_of
from vibe_rl.env.options import checked_field
from vibe_rl.errors import UsageError
from vibe_rl.options import convert, option

MAX_SLOTS_IN_ALL = 2**22
MAX_PATHS_IN_ALL = 200_000
OFFERED_PATHS = 8


_PTRNET = {"shared_fibre": True, "guard_slots": 0, "truncate_holding": False, "reaches": ()}
# The field's benchmarks, as changes to the defaults. With no reaches, a slot carries 12.5 Gb/s.
SETTINGS: dict[str, dict[str, Any]] = {
    "deeprmsa": {},
    "maskrsa": {
        **{"shared_fibre": True, "guard_slots": 0, "truncate_holding": False},
        **{"num_slots": 80, "rates": tuple(range(25, 51))},
    },
    "ptrnet40": {**_PTRNET, "num_slots": 40, "rates": (12.5,)},
    "ptrnet80": {**_PTRNET, "num_slots": 80, "rates": {12.5: 0.7, 25: 0.15, 37.5: 0.1, 50: 0.05}},
}


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class OpticalParams:
    """The options that decide no shape."""

    load: float = option(250.0, at_least=1e-6, at_most=1e9)
    start_load: float = option(0.0, at_least=0, at_most=1e9)
    holding_time: float = option(25.0, at_least=1e-6, at_most=1e9)
    reward: float = option(1.0)
    penalty: float = option(-1.0)
    spectrum_cost: float = option(0.0)
    congestion_cutoff: float = option(0.5, at_least=0, at_most=1)
    max_steps: int = option(13_000, at_least=1)
    warmup_requests: int = option(3_000, at_least=0)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ChoiceOptions:
    """What an agent chooses among, and what it knows of each choice."""

    action: str = "path"
    offered_paths: int = option(0, at_least=0, at_most=200)
    placements: int = option(32, at_least=1, at_most=1024)
    known_holding: bool = option(True)
    masks: bool = option(True)

    def __post_init__(self) -> None:
        _check_fields(self)
        action = convert(self.action, Literal["path", "path_slot"], "action")
        object.__setattr__(self, "action", action)
        if action == "path" and self.placements != ChoiceOptions.placements:
            raise UsageError("placements has no effect unless action is path_slot.")

    def menu(self, k_paths: int) -> Menu | None:
        """None where an action is simply one of the K paths."""
        if self.action == "path" and not self.offered_paths:
            if not self.known_holding:
                raise UsageError(
                    "known_holding needs offered_paths, or the action path_slot. Otherwise, leave "
                    "holding_time out of observation."
                )
            return None
        if not self.masks:
            raise UsageError("A menu holds only placements that have room, so it needs its masks.")
        paths, by_slot = min(self.offered_paths or OFFERED_PATHS, k_paths), self.action != "path"
        return Menu(paths, self.placements if by_slot else paths, by_slot)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NetworkOptions:
    """The options that do. The defaults are those of the DeepRMSA benchmark."""

    topology: Any
    k_paths: int = option(5, at_least=1, at_most=200)
    path_order: str = "km"
    shared_fibre: bool = option(False)
    cores: int = option(1, at_least=1, at_most=100)
    num_slots: int = option(100, at_least=1, at_most=10_000)
    guard_slots: int = option(1, at_least=0, at_most=100)
    rates: Any = tuple(range(25, 101))
    slot_width: float = option(12.5, at_least=0.001)
    reaches: Any = (2500, 1250, 625)
    modulation: Any = None
    mod_assumption: str = "DEFAULT"
    traffic_nodes: Any = None

    def __post_init__(self) -> None:
        _check_fields(self)

    def network(self) -> Network:
        probabilities = rate_distribution(self.rates)
        network = Network(
            topology=(topology := load_topology(self.topology)),
            k_paths=self.k_paths,
            path_order=convert(self.path_order, Literal["km", "hops"], "path_order"),
            shared_fibre=self.shared_fibre,
            cores=self.cores,
            num_slots=self.num_slots,
            guard_slots=self.guard_slots,
            rates=tuple(probabilities),
            probabilities=tuple(probabilities.values()),
            modulation=self._modulation(list(probabilities)),
            traffic_nodes=()
            if self.traffic_nodes is None
            else places_of(topology, self.traffic_nodes),
        )
        _check_size(network)
        return network

    def _modulation(self, rates: list[float]) -> Modulation:
        reaches = convert(self.reaches, tuple[float, ...], "reaches")
        if any(km <= 0 for km in reaches):
            raise UsageError(f"reaches are lengths in km, above 0, but are {self.reaches!r:.60}.")
        assumption = convert(self.mod_assumption, str, "mod_assumption")
        defaults = NetworkOptions.slot_width, NetworkOptions.reaches
        has_table = self.modulation is not None
        if has_table and (self.slot_width, reaches) != defaults:
            raise UsageError(
                "modulation gives the slots of every request, so slot_width and reaches would have "
                "no effect. Leave them out, or leave out modulation."
            )
        built_in = not has_table or str(self.modulation).upper() == "DEFAULT"
        if built_in and assumption.upper() != "DEFAULT":
            raise UsageError(
                f"mod_assumption is {assumption!r:.60}, which names a part of a modulation file. "
                "Give that file as modulation."
            )
        if not has_table:
            return by_reach(rates, self.slot_width, reaches)
        if not isinstance(self.modulation, str | os.PathLike | dict):
            raise UsageError(
                f"modulation is DEFAULT, a file or a dict, not {self.modulation!r:.60}."
            )
        return by_table(rates, self.modulation, assumption)


def _check_fields(options: Any) -> None:
    for field in dataclasses.fields(options):
        value = checked_field("the optical network", field, getattr(options, field.name))
        object.__setattr__(options, field.name, value)


def _check_size(network: Network) -> None:
    if (slots := network.num_fibres * network.capacity) > MAX_SLOTS_IN_ALL:
        raise UsageError(
            f"The network has {slots:,} slots in all, and the limit is {MAX_SLOTS_IN_ALL:,}. "
            "Lower num_slots or cores."
        )
    if (paths := math.perm(len(network.topology.nodes), 2) * network.k_paths) > MAX_PATHS_IN_ALL:
        raise UsageError(
            f"The network has {paths:,} paths in all, and the limit is {MAX_PATHS_IN_ALL:,}. "
            "Lower k_paths."
        )
    classes, demands = network.demands
    if not demands[classes.min()].any():
        raise UsageError(
            "No request can ever be served: each is out of reach, or needs more than num_slots, "
            f"which is {network.num_slots}."
        )
