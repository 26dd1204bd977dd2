"""What an agent sees of a request and of its candidate paths."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from vibe_rl.env.builtin.optical import spectrum
from vibe_rl.env.builtin.optical.candidates import Menu
from vibe_rl.env.builtin.optical.network import Network
from vibe_rl.env.builtin.optical.scoring import CONTEXT, FEATURES, busy_share
from vibe_rl.env.builtin.optical.simulator import Offer, Request, Survey, lookup
from vibe_rl.errors import UsageError
from vibe_rl.options import convert, suggestion

PATH_FEATURES = 8


@dataclasses.dataclass(frozen=True)
class View:
    """One moment of a simulation. The methods that `_KEYS` names give values from 0 to 1."""

    network: Network
    request: Request
    free: Survey
    offer: Offer
    holding_time: jax.Array  # The mean.
    congestion_cutoff: jax.Array

    @functools.cached_property
    def hops(self) -> jax.Array:
        return lookup(self.network.routes.hops, self.request.pair)

    @functools.cached_property
    def on_path(self) -> jax.Array:
        """[K, H]: which entries of a path are not padding."""
        return self.hops[:, None] > np.arange(self.network.routes.fibres.shape[2])[None]

    @functools.cached_property
    def link_use(self) -> jax.Array:
        return busy_share(self.network, self.free)

    @functools.cached_property
    def hop_use(self) -> jax.Array:
        use = lookup(self.link_use, lookup(self.network.routes.fibres, self.request.pair))
        return use * self.on_path

    def end(self, side: int) -> jax.Array:
        node = lookup(self.network.routes.ends[:, side], self.request.pair)
        return node == np.arange(len(self.network.topology.nodes))

    def congestion(self) -> jax.Array:
        return jnp.where(self.hops > 0, self.hop_use.sum(axis=1) / jnp.maximum(self.hops, 1), 1)

    def available(self) -> jax.Array:
        return spectrum.count(self.free.on_paths) * (self.hops > 0) / self.network.capacity

    def paths(self) -> jax.Array:
        """[K, PATH_FEATURES]: what taking each path would cost. Zeros where it does not fit."""
        network, (fits, start, slots), words = self.network, self.offer, self.network.words
        end, most = start + slots, network.widest * network.typical_hops
        used = self.hops * slots
        least = jnp.where(fits, used, 2**30).min()
        spare = spectrum.first(~self.free.on_paths & spectrum.from_slot(end, words)) - end
        beside = spectrum.block(start - 1, end + 1, words) & ~spectrum.block(start, end, words)
        gaps = spectrum.count(self.free.on_hops & beside[:, None]) * self.on_path
        features = [
            used / most,
            2 * (used - least) / most,
            2 * (self.hop_use**2).sum(axis=1) * slots / most,
            self.hop_use.max(axis=1),
            start / network.capacity,
            1 / (1 + spare),
            gaps.sum(axis=1) / (3 * network.typical_hops),
            self.available(),
        ]
        return jnp.stack(features, axis=1) * fits[:, None]


def _fractions(*shape: int) -> spaces.Box:
    return spaces.Box(0, 1, shape, np.float32)


def _nodes(network: Network) -> spaces.MultiBinary:
    return spaces.MultiBinary(len(network.topology.nodes))


def _path_flags(network: Network) -> spaces.MultiBinary:
    return spaces.MultiBinary(network.k_paths)


def _path_fractions(network: Network) -> spaces.Box:
    return _fractions(network.k_paths)


_KEYS: dict[str, tuple[Callable[[Network], Any], Callable[[View], Any]]] = {
    "source": (_nodes, lambda view: view.end(0)),
    "destination": (_nodes, lambda view: view.end(1)),
    "request_bandwidth": (
        lambda network: spaces.MultiBinary(len(network.rates)),
        lambda view: view.request.rate == np.arange(len(view.network.rates)),
    ),
    "holding_time": (
        lambda _: _fractions(1),
        lambda view: -jnp.expm1(-view.request.holding / view.holding_time)[None],
    ),
    "slots_needed": (_path_fractions, lambda view: view.offer.slots / view.network.widest),
    "path_lengths": (_path_fractions, lambda view: view.hops / view.network.routes.hops.max()),
    "paths_cong": (_path_fractions, View.congestion),
    "available_slots": (_path_fractions, View.available),
    "is_feasible": (_path_flags, lambda view: view.offer.fits),
    "is_congested": (_path_flags, lambda view: view.congestion() > view.congestion_cutoff),
    "action_mask": (_path_flags, lambda view: view.offer.fits),
    "link_use": (lambda network: _fractions(network.num_fibres), lambda view: view.link_use),
    "paths": (lambda network: _fractions(network.k_paths, PATH_FEATURES), View.paths),
}

_ENDS = ("source", "destination")
_OBS_5 = (*_ENDS, "request_bandwidth", "holding_time", "slots_needed", "path_lengths")
_SETS = {
    "default": (*_ENDS, "holding_time", "paths", "link_use", "action_mask"),
    "obs_1": _ENDS,
    "obs_2": (*_ENDS, "request_bandwidth"),
    "obs_3": (*_ENDS, "holding_time"),
    "obs_4": _OBS_5[:4],
    "obs_5": _OBS_5,
    "obs_6": (*_OBS_5, "paths_cong"),
    "obs_7": (*_OBS_5, "paths_cong", "available_slots"),
    "obs_8": (*_OBS_5, "paths_cong", "available_slots", "is_feasible"),
}


# With a menu of placements, these describe it, and are the default.
_OF_MENU = ("action_mask", "candidates", "context")
_OF_REQUEST = (*_OBS_5[:4], "link_use")  # The keys that say nothing of any one path.


def observation_keys(names: Any, menu: Menu | None = None) -> tuple[str, ...]:
    """The keys that a list of keys and of named sets stands for."""
    keys: set[str] = set()
    for name in map(str.lower, convert(names, tuple[str, ...], "observation")):
        if menu is not None and name in ("default", *_OF_MENU):
            keys.update(_OF_MENU if name == "default" else (name,))
            continue
        if name in _OF_MENU[1:]:
            raise UsageError(
                f"The observation {name} needs offered_paths, or the action path_slot."
            )
        if name not in _SETS and name not in _KEYS:
            raise UsageError(f"observation has no {name!r:.40}. {suggestion(name, _SETS | _KEYS)}")
        keys.update(_SETS.get(name, (name,)))
    if not keys:
        raise UsageError(f"observation is empty. {suggestion('', _SETS | _KEYS)}")
    if menu is not None and (by_path := keys - {*_OF_MENU, *_OF_REQUEST}):
        raise UsageError(
            f"The observation {min(by_path)} describes all the paths, but the actions are a menu "
            "of placements. The observation candidates describes those."
        )
    return tuple(sorted(keys))


def observation_space(network: Network, keys: tuple[str, ...], menu: Menu | None) -> spaces.Dict:
    own: dict[str, Any] = {}
    if menu is not None:
        numbers = (
            spaces.Box(-np.inf, np.inf, x, np.float32) for x in ((menu.size, FEATURES), (CONTEXT,))
        )
        own = dict(zip(_OF_MENU, (spaces.MultiBinary(menu.size), *numbers), strict=True))
    return spaces.Dict({key: own[key] if key in own else _KEYS[key][0](network) for key in keys})


def observe(
    view: View, keys: tuple[str, ...], of_menu: Sequence[jax.Array] = ()
) -> dict[str, jax.Array]:
    """`of_menu` are any menu's mask, rows and context."""
    own = {key: x for key, x in zip(_OF_MENU, of_menu, strict=False) if key in keys}
    values = {key: _KEYS[key][1](view) for key in keys if key not in own}
    return own | {
        key: x.astype(jnp.int8) if x.dtype == bool else jnp.clip(x, 0, 1).astype(jnp.float32)
        for key, x in values.items()
    }
