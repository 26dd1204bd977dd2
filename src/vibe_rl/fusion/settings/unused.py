"""Which of a config's keys make no difference to its runs, so that the notice can name them."""

from collections.abc import Iterator, Sequence
from typing import Any

from vibe_rl.algorithms.registry import algorithm_of
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.env.builtin.optical.observations import observation_keys
from vibe_rl.fusion.settings import keys
from vibe_rl.fusion.settings.config import SimDict
from vibe_rl.fusion.settings.schedules import HELD, Schedules


def unused_keys(
    sim_dict: SimDict, config: TrainConfig, schedules: Schedules, loads: Sequence[float]
) -> Iterator[str]:
    """A key at its default asks for nothing, and is left out."""
    algo, name = config.algo, algorithm_of(config.algo).name
    used = {
        key: any(hasattr(algo, setting) for setting in settings)
        for key, settings in keys.SETTINGS.items()
    }
    for prefix in ("alpha", "epsilon"):
        setting = next((x for x in keys.SETTINGS[f"{prefix}_start"] if hasattr(algo, x)), None)
        used[f"{prefix}_update"] = setting in schedules
        used[f"{prefix}_end"] = sim_dict[f"{prefix}_end"] == _end(algo, setting, schedules)
    observed = algo.obs_keys or observation_keys(config.env_kwargs["observation"])
    used |= {
        "decay_rate": any(one.update == "exp_decay" for one in schedules.values()),
        "erlang_stop": len(loads) > 1 or sim_dict["erlang_stop"] == loads[0],
        "erlang_step": len(loads) > 1,
        "path_levels": name == "q_learning" and "is_congested" in observed,
        "cong_cutoff": "is_congested" in observed,
        "optuna_trials": sim_dict["optimize_hyperparameters"],
        "render_mode": False,
        "is_only_core_node": "traffic_nodes" in config.env_kwargs,
        "feature_extractor": name not in keys.TABULAR,  # Then it has a line of its own.
    }
    for key, value in sim_dict.items():
        if used.get(key, key not in keys.WITHOUT_EFFECT):
            continue
        if not isinstance(value, keys.PLAIN) or value != keys.DEFAULTS.get(key):
            yield key


def _end(algo: Any, setting: str | None, schedules: Schedules) -> float | None:
    """The value that `setting` tends to."""
    if setting is None:
        return None
    if setting in schedules:
        return schedules[setting].end
    if setting == "epsilon_start" and algo.epsilon_decay_steps != HELD:
        return float(algo.epsilon_end)
    return 0.0 if setting == "lr" and algo.lr_schedule != "constant" else getattr(algo, setting)
