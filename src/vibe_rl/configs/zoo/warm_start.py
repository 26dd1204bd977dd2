"""The settings that a run takes from the Stable-Baselines3 model which it starts from."""

import logging
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

from vibe_rl.configs.layers import Table, placed
from vibe_rl.configs.zoo.saved import Falling, Saved, saved_model
from vibe_rl.configs.zoo.sb3_arguments import native_name
from vibe_rl.configs.zoo.sb3_names import translate
from vibe_rl.policy.sb3_zip import is_sb3_zip
from vibe_rl.runner.warm_start import OF_NETWORKS

log = logging.getLogger("vibe_rl")

_SCHEDULES = {"learning_rate": "algo.lr_schedule", "clip_range": "algo.clip_schedule"}
_NOISES = {"NormalActionNoise": "gaussian", "OrnsteinUhlenbeckActionNoise": "ou"}
_ALWAYS_OFF = ("normalize_obs", "normalize_reward", "dueling", "shared_backbone")


def sb3_source(layers: Sequence[Table], init_from: Any) -> tuple[str, Saved] | None:
    """What `init_from` or else `runner.init_from` names, if it is Stable-Baselines3's."""
    named = [layer["runner.init_from"] for layer in layers if "runner.init_from" in layer]
    named += [] if init_from is None else [init_from]
    if not (named and isinstance(named[-1], str | Path) and is_sb3_zip(named[-1])):
        return None
    return str(named[-1]), saved_model(Path(named[-1]))


def source_layer(path: str, saved: Saved, algorithm: str, known: Collection[str]) -> Table:
    """All of its settings but the budget or, for another `algorithm`, those of its networks."""
    arguments, layer = dict(saved.arguments), Table(path)
    settings: dict[str, Any] = {f"algo.{name}": False for name in _ALWAYS_OFF}
    settings["algo.lr_schedule"] = settings["algo.clip_schedule"] = "constant"
    unmet = list(saved.unreadable)
    for name, value in saved.arguments.items():
        if isinstance(value, Falling):
            arguments[name] = value.start
            if name in _SCHEDULES and value == Falling(value.start):
                settings[_SCHEDULES[name]] = "linear"
            else:
                unmet.append(name)
    with placed(path):
        n_envs = saved.data.get("n_envs", 1)
        found = translate(
            saved.algorithm, arguments, n_envs=n_envs, total_timesteps=1, policy=saved.policy
        )
    settings |= found.settings
    if noise := arguments.get("action_noise"):
        settings["algo.action_noise"] = _NOISES.get(noise["class"])
        settings["algo.action_noise_std"] = max(noise["_sigma"])
        unmet += ["action_noise"] * (any(noise["_mu"]) or len(set(noise["_sigma"])) > 1)
    same = algorithm.replace("ddpg", "td3") == native_name(saved.algorithm)
    for key, value in settings.items():
        wanted = same or key.removeprefix("algo.") in OF_NETWORKS
        if (
            wanted
            and key in known
            and key not in ("runner.total_timesteps", "algo.epsilon_decay_steps")
        ):
            layer[key] = value
    if same and unmet:
        log.warning("%s: its %s cannot be taken over exactly.", path, " and ".join(unmet))
    for _, notice in found.notices if same else ():
        log.warning("%s: %s", path, notice)
    if saved.normalized:
        log.warning("%s was trained under VecNormalize, whose statistics it does not hold.", path)
    return layer
