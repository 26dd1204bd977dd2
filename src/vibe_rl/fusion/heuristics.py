"""A config whose `is_training` is False, which asks for its heuristic's blocking at each load."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from vibe_rl.blocking import Blocking, measure_blocking
from vibe_rl.blocking.methods import IGNORED
from vibe_rl.configs.layers import placed
from vibe_rl.errors import UsageError
from vibe_rl.fusion.caveats import caveats_of
from vibe_rl.fusion.settings.config import SimDict, log_notices
from vibe_rl.fusion.settings.simulation import loads_of, simulation_of

log = logging.getLogger("vibe_rl")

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
    simulation = simulation_of(sim_dict)
    single = str(sim_dict.get("route_method")).lower() == "shortest_path"
    moot = (" feature_extractor = ", *[" route_method = "] * single)
    notices = [line for line in simulation.notices if not any(key in line for key in moot)]
    log_notices(sim_dict.logged, notices)
    own = {key[11:]: x for key, x in sim_dict.items() if key.startswith("env_kwargs.")}
    read = {
        key: x for key, x in simulation.options.items() if key not in IGNORED.keys() - {"max_steps"}
    }
    options, episodes = read | own | dict(env_kwargs), max(sim_dict["max_iters"], 2)
    arguments = {
        "env_id": simulation.env_id,
        "env_kwargs": options,
        "loads": [options["load"]] if "load" in {*own, *env_kwargs} else loads_of(sim_dict),
        "requests": episodes * options["max_steps"],
        "simulations": episodes,
        "warmup": 0,
        "seed": sim_dict["seed"] or 0,
    }
    return Heuristic("sp_ff" if single else "ksp_ff", arguments)
