"""The simulator as an environment: a step is one request, and an action a way to serve it."""

import dataclasses
import functools
import inspect
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces
from jax.typing import ArrayLike

from vibe_rl.env.base import Step
from vibe_rl.env.builtin.optical import candidates, observations, scoring, simulator
from vibe_rl.env.builtin.optical.options import (
    SETTINGS,
    ChoiceOptions,
    NetworkOptions,
    OpticalParams,
)
from vibe_rl.env.builtin.optical.simulator import Offer, Request
from vibe_rl.env.options import checked_value
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

_OF_ENV = "observation", "setting", "truncate_holding", "rate_quotas"
_OF_CHOICE = tuple(ChoiceOptions.__dataclass_fields__)


class OpticalState(NamedTuple):
    time_left: jax.Array
    request: Request  # The one that waits for an action.
    offer: Offer
    time: jax.Array  # Requests so far.
    tally: jax.Array  # [2, rates]: the requests since the warm-up, and those that were blocked.
    placements: candidates.Placements | None = None  # The actions, where there is a menu of them.
    mean_use: jax.Array | None = None  # With a menu, each fibre's busy share in the long run.
    quotas: jax.Array | None = None  # With `rate_quotas`, the requests that each rate has left.


class Optical:
    """Environments with the same options are equal, so that they share compiled code."""

    render_fps = 10
    default_topology: ClassVar[str]
    defaults: ClassVar[OpticalParams]

    def __init__(
        self, *, observation: Any = "default", setting: Any = "deeprmsa", **options: Any
    ) -> None:
        if (name := str(setting).lower()) not in SETTINGS:
            raise UsageError(f"There is no setting {name!r:.40}. {suggestion(name, SETTINGS)}")
        named = dict(SETTINGS[name])
        if options.get("modulation") is not None:  # A table takes the place of the reaches.
            named.pop("reaches", None)
        options = {"topology": self.default_topology, **named, **options}
        truncate = options.pop("truncate_holding", True)
        self.truncate = checked_value(self.default_topology, "truncate_holding", truncate, bool)
        quotas = options.pop("rate_quotas", False)
        self.rate_quotas = checked_value(self.default_topology, "rate_quotas", quotas, bool)
        self.choice = ChoiceOptions(**{x: options.pop(x) for x in _OF_CHOICE if x in options})
        self.network = NetworkOptions(**options).network()
        self.menu = self.choice.menu(self.network.k_paths)
        self.keys = observations.observation_keys(observation, self.menu)
        if "holding_time" in self.keys and not self.choice.known_holding:
            raise UsageError("The observation has holding_time, but known_holding is false.")
        self._identity = (
            self.default_topology,
            self.keys,
            self.truncate,
            self.rate_quotas,
            self.network,
            self.choice,
        )
        self._hash = hash(self._identity)

    # `make` reads the options' names here.
    __signature__ = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
            for name in (*_OF_ENV, *NetworkOptions.__dataclass_fields__, *_OF_CHOICE)
        ]
    )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Optical) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash

    @property
    def weights(self) -> Any:
        """Those of `scored_fit`."""
        return np.array(scoring.WEIGHTS[self.choice.action, self.choice.known_holding], np.float32)

    def default_params(self) -> OpticalParams:
        return self.defaults

    def curriculum(self, params: OpticalParams, progress: jax.Array) -> OpticalParams:
        """The load rises from `start_load` over the first half of training."""
        if not params.start_load:
            return params
        remaining = jnp.maximum(1 - 2 * progress, 0)
        load: Any = params.load + (params.start_load - params.load) * remaining
        return dataclasses.replace(params, load=load)

    def observation_space(self, params: OpticalParams) -> spaces.Dict:
        return observations.observation_space(self.network, self.keys, self.menu)

    def action_space(self, params: OpticalParams) -> spaces.Discrete:
        return spaces.Discrete(self.menu.size if self.menu else self.network.k_paths)

    def action_masks(self, state: OpticalState, params: OpticalParams) -> jax.Array:
        return self.serving(state) | (not self.choice.masks)

    def serving(self, state: OpticalState) -> jax.Array:
        """The actions that would serve the waiting request."""
        return state.offer.fits if state.placements is None else state.placements.valid

    def reset(self, key: jax.Array, params: OpticalParams) -> tuple[Any, OpticalState]:
        quotas = jnp.zeros(len(self.network.rates), jnp.int32) if self.rate_quotas else None
        time_left, time = simulator.empty(self.network), jnp.int32(0)
        request, quotas = self._draw(key, quotas, params)
        mean_use = self.menu and jnp.zeros(self.network.num_fibres, jnp.float32)
        obs, offer, menu, mean_use = self._present(time_left, request, mean_use, time, params)
        tally = jnp.zeros((2, len(self.network.rates)), jnp.int32)
        return obs, OpticalState(time_left, request, offer, time, tally, menu, mean_use, quotas)

    def step(
        self, key: jax.Array, state: OpticalState, action: ArrayLike, params: OpticalParams
    ) -> Step:
        network, path, offer = self.network, jnp.asarray(action, jnp.int32), state.offer
        if state.placements is not None:
            valid, path, start = (x[path] for x in state.placements)
            offer = Offer(offer.fits & valid, jnp.full_like(offer.start, start), offer.slots)
        served, (request, quotas) = offer.fits[path], self._draw(key, state.quotas, params)
        time_left = simulator.advance(
            network, state.time_left, state.request, offer, path, request.gap
        )
        time = state.time + 1
        if self.menu:
            time_left = simulator.settled(time_left)
        obs, offer, menu, mean_use = self._present(time_left, request, state.mean_use, time, params)

        used = self.spectrum_used(state)[path]
        reward = jnp.where(served, params.reward - params.spectrum_cost * used, params.penalty)
        counts = state.time >= jnp.minimum(params.warmup_requests, params.max_steps // 2)
        rate = (state.request.rate == np.arange(len(network.rates))) & counts
        tally = state.tally + jnp.stack([rate, rate & ~served])
        state = OpticalState(time_left, request, offer, time, tally, menu, mean_use, quotas)
        ended = jnp.bool(False), state.time >= params.max_steps
        return obs, state, jnp.float32(reward), *ended, self._info(tally, params)

    def spectrum_used(self, state: OpticalState) -> jax.Array:
        """Hops times slots, for the waiting request on each path."""
        return simulator.lookup(self.network.routes.hops, state.request.pair) * state.offer.slots

    def render(self, state: OpticalState, params: OpticalParams) -> np.ndarray:
        """A picture of every fibre's spectrum, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.optical.picture import draw_spectrum

        return draw_spectrum(self.network, jax.device_get(state), params)

    def _draw(self, key: jax.Array, quotas: Any, params: Any) -> tuple[Request, Any]:
        """The next request, and any quotas after it."""
        traffic = self.network, key, params.load, params.holding_time, self.truncate
        if quotas is None:
            return simulator.draw_request(*traffic), None
        quotas = simulator.quotas(self.network, quotas, params.max_steps)
        request = simulator.draw_request(*traffic, quotas > 0)
        return request, quotas.at[request.rate].add(-1)

    @functools.partial(jax.jit, static_argnums=0)  # Slow to trace, and a run asks a dozen times.
    def _present(
        self, time_left: jax.Array, request: Request, mean_use: Any, time: jax.Array, params: Any
    ) -> tuple[Any, ...]:
        """The observation, the offer and, with a menu, its placements and the mean use."""
        free = simulator.survey(self.network, time_left, request)
        offer = simulator.first_fit(self.network, free, request)
        view = observations.View(
            self.network, request, free, offer, params.holding_time, params.congestion_cutoff
        )
        if self.menu is None:
            return self._observed(view), offer, None, None
        mean_use = scoring.moved_mean(mean_use, view.link_use, time)
        placements, paths, which = candidates.placements(self.network, free, offer, self.menu)
        costs = scoring.Costs(
            *(self.network, request, free, offer, placements, paths, which, time_left, mean_use),
            holding_time=params.holding_time,
            known_holding=self.choice.known_holding,
        )
        of_menu = placements.valid.astype(jnp.int8), *costs.features(self.weights)
        return self._observed(view, of_menu), offer, placements, mean_use

    def _observed(self, view: observations.View, of_menu: Any = ()) -> dict[str, jax.Array]:
        obs = observations.observe(view, self.keys, of_menu)
        if "action_mask" in obs and not self.choice.masks:
            obs["action_mask"] = jnp.ones_like(obs["action_mask"])
        return obs

    def _info(self, tally: jax.Array, params: OpticalParams) -> dict[str, jax.Array]:
        rates = np.array(self.network.rates, np.float32)
        counts, traffic = tally.sum(axis=1), (tally * rates[None]).sum(axis=1)
        return {
            "blocking": jnp.float32(counts[1] / jnp.maximum(counts[0], 1)),
            "bandwidth_blocking": jnp.float32(traffic[1] / jnp.maximum(traffic[0], rates[0])),
            "load": jnp.float32(params.load),
        }


class Nsfnet(Optical):
    default_topology, defaults = "NSFNET", OpticalParams(load=250.0, holding_time=25.0)


class Cost239(Optical):
    default_topology, defaults = "COST239", OpticalParams(load=600.0, holding_time=30.0)


class Cost266(Optical):
    default_topology, defaults = "COST266", OpticalParams(load=300.0, holding_time=25.0)


class Usnet(Optical):
    default_topology, defaults = "USNET", OpticalParams(load=400.0, holding_time=25.0)


class Jpn48(Optical):
    default_topology, defaults = "JPN48", OpticalParams(load=300.0, holding_time=25.0)
