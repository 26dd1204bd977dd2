"""A config whose `is_training` is False, which asks for its heuristic's blocking at each load."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from vibe_rl.blocking import Blocking, measure_blocking
from vibe_rl.blocking.methods import IGNORED
from vibe_rl.blocking.trial import MAX_SIMULATIONS
from vibe_rl.configs.layers import placed
from vibe_rl.env import make
from vibe_rl.errors import UsageError
from vibe_rl.fusion.caveats import caveats_of
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import SimDict, log_notices
from vibe_rl.fusion.settings.simulation import Simulation, check_options, loads_of, simulation_of
from vibe_rl.options import bounded_int

log = logging.getLogger("vibe_rl")

_READ = ("const_link_weight", "erlang_stop", "erlang_step", "max_iters", "seed", "is_training")
_OF_AGENTS = {"reward", "penalty", "obs_space", "cong_cutoff"}
_OF_TRAINING = ("algo.", "runner.")
_MODELS = ("path_model", "core_model", "spectrum_model", "deploy_model")


class Heuristic(NamedTuple):
    """The arguments of `measure_blocking`. As in FUSION, each episode starts from nothing."""

    method: str
    arguments: dict[str, Any]

    def measure(self) -> list[Blocking]:
        for line in caveats_of(*(self.arguments[x] for x in ("env_id", "env_kwargs", "loads"))):
            log.warning("%s", line)
        return measure_blocking([self.method], **self.arguments)


def heuristic_of(sim_dict: SimDict, env_kwargs: Mapping[str, Any]) -> Heuristic:
    for key in filter(sim_dict.get, _MODELS):
        with placed(sim_dict.place(key)):
            raise UsageError(
                f"{key} names a trained model, and FUSION's do not load here. Train one with "
                "--is_training true, and score it with vibe-rl blocking --methods RUN. For the "
                f"heuristic alone, give --{key} none."
            )
    with placed(sim_dict.place("max_iters")):
        episodes = max(bounded_int(sim_dict["max_iters"], "max_iters", 1, MAX_SIMULATIONS), 2)
    simulation = simulation_of(sim_dict)
    own = {
        key.removeprefix("env_kwargs."): value
        for key, value in sim_dict.items()
        if key.startswith("env_kwargs.")
    }
    unread = IGNORED.keys() - {"max_steps"}  # The rates' quotas are shares of it.
    read = {key: value for key, value in simulation.options.items() if key not in unread}
    check_options(options := read | own | dict(env_kwargs))
    _, params = make(simulation.env_id, **options)
    single = str(sim_dict.get("route_method")).lower() == "shortest_path"
    log_notices(sim_dict.logged, _notices(sim_dict, simulation, single))
    arguments = {
        "env_id": simulation.env_id,
        "env_kwargs": options,
        "loads": [params.load] if "load" in {*own, *env_kwargs} else loads_of(sim_dict),
        "requests": episodes * params.max_steps,
        "simulations": episodes,
        "warmup": 0,
        "seed": sim_dict["seed"] or 0,
    }
    return Heuristic("sp_ff" if single else "ksp_ff", arguments)


def _notices(sim_dict: SimDict, simulation: Simulation, single: bool) -> list[str]:
    moot = ["feature_extractor", "route_method"] if single else ["feature_extractor"]
    dropped = {
        sim_dict.about(key, instead)
        for key in moot
        if key in sim_dict and (instead := keys.departure(key, sim_dict[key]))
    }
    notices = [line for line in simulation.notices if line not in dropped]
    read = {*simulation.keys.values(), *_READ} - _OF_AGENTS
    unused = [
        key
        for key, value in sim_dict.items()
        if (key in keys.DEFAULTS or key in keys.WITHOUT_EFFECT or key.startswith(_OF_TRAINING))
        and key not in read
        and (not isinstance(value, keys.PLAIN) or value != keys.DEFAULTS.get(key))
    ]
    if unused:
        notices.append(f"Without effect on a heuristic: {', '.join(sorted(unused))}.")
    return notices
