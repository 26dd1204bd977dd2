"""The simulator as an environment: a step is one request, and an action one of its paths."""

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
from vibe_rl.env.builtin.optical import observations, simulator
from vibe_rl.env.builtin.optical.options import NetworkOptions, OpticalParams
from vibe_rl.env.builtin.optical.simulator import Offer, Request
from vibe_rl.env.options import checked_value


class OpticalState(NamedTuple):
    time_left: jax.Array
    request: Request  # The one that waits for an action.
    offer: Offer
    time: jax.Array  # Requests so far.
    tally: jax.Array  # [2, rates]: the requests since the warm-up, and those that were blocked.


class Optical:
    """Environments with the same options are equal, so that they share compiled code."""

    render_fps = 10
    default_topology: ClassVar[str]
    defaults: ClassVar[OpticalParams]

    def __init__(
        self, *, observation: Any = "default", truncate_holding: bool = True, **options: Any
    ) -> None:
        self.keys = observations.observation_keys(observation)
        self.truncate = checked_value(
            self.default_topology, "truncate_holding", truncate_holding, bool
        )
        self.network = NetworkOptions(**{"topology": self.default_topology, **options}).network()
        self._identity = self.default_topology, self.keys, self.truncate, self.network
        self._hash = hash(self._identity)

    # `make` reads the options' names here.
    __signature__ = inspect.Signature(
        [
            inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None)
            for name in ("observation", "truncate_holding", *NetworkOptions.__dataclass_fields__)
        ]
    )

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Optical) and self._identity == other._identity

    def __hash__(self) -> int:
        return self._hash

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
        return observations.observation_space(self.network, self.keys)

    def action_space(self, params: OpticalParams) -> spaces.Discrete:
        return spaces.Discrete(self.network.k_paths)

    def action_masks(self, state: OpticalState, params: OpticalParams) -> jax.Array:
        return state.offer.fits

    def reset(self, key: jax.Array, params: OpticalParams) -> tuple[Any, OpticalState]:
        time_left, request = simulator.empty(self.network), self._draw(key, params)
        obs, offer = self._present(time_left, request, params)
        tally = jnp.zeros((2, len(self.network.rates)), jnp.int32)
        return obs, OpticalState(time_left, request, offer, jnp.int32(0), tally)

    def step(
        self, key: jax.Array, state: OpticalState, action: ArrayLike, params: OpticalParams
    ) -> Step:
        network, path = self.network, jnp.asarray(action, jnp.int32)
        served, request = state.offer.fits[path], self._draw(key, params)
        time_left = simulator.advance(
            network, state.time_left, state.request, state.offer, path, request.gap
        )
        obs, offer = self._present(time_left, request, params)

        used = self.spectrum_used(state)[path]
        reward = jnp.where(served, params.reward - params.spectrum_cost * used, params.penalty)
        counts = state.time >= jnp.minimum(params.warmup_requests, params.max_steps // 2)
        rate = (state.request.rate == np.arange(len(network.rates))) & counts
        tally = state.tally + jnp.stack([rate, rate & ~served])
        state = OpticalState(time_left, request, offer, state.time + 1, tally)
        ended = jnp.bool(False), state.time >= params.max_steps
        return obs, state, jnp.float32(reward), *ended, self._info(tally, params)

    def spectrum_used(self, state: OpticalState) -> jax.Array:
        """Hops times slots, for the waiting request on each path."""
        return simulator.lookup(self.network.routes.hops, state.request.pair) * state.offer.slots

    def render(self, state: OpticalState, params: OpticalParams) -> np.ndarray:
        """A picture of every fibre's spectrum, as uint8 `[H, W, 3]`."""
        from vibe_rl.env.builtin.optical.picture import draw_spectrum

        return draw_spectrum(self.network, jax.device_get(state), params)

    def _draw(self, key: jax.Array, params: Any) -> Request:
        return simulator.draw_request(
            self.network, key, params.load, params.holding_time, self.truncate
        )

    @functools.partial(jax.jit, static_argnums=0)  # Slow to trace, and a run asks a dozen times.
    def _present(self, time_left: jax.Array, request: Request, params: Any) -> tuple[Any, Offer]:
        free = simulator.survey(self.network, time_left, request)
        offer = simulator.first_fit(self.network, free, request)
        view = observations.View(
            self.network, request, free, offer, params.holding_time, params.congestion_cutoff
        )
        return observations.observe(view, self.keys), offer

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
