"""One environment's section of a Zoo file, as settings under this library's names."""

import re
from collections.abc import Mapping
from typing import Any

from vibe_rl.configs.layers import Table, placed, plain_name, without_places
from vibe_rl.configs.zoo.literals import parse_literal
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS, ArgumentError
from vibe_rl.configs.zoo.sb3_names import translate
from vibe_rl.env.wrapper_text import wrapper_texts
from vibe_rl.errors import UsageError
from vibe_rl.nn.normalizers import CLIP
from vibe_rl.options import checked, convert, suggestion
from vibe_rl.runner.config import RunnerConfig

THEIR_DEFAULT = "Stable-Baselines3's default"
_RUNNER = {
    "n_timesteps": "total_timesteps",
    "frame_stack": "frame_stack",
    "seed": "seed",
    "n_envs": "num_envs",
}
_SCHEDULES = {"learning_rate": "algo.lr_schedule", "clip_range": "algo.clip_schedule"}
_WRAP = "Register the wrapped environment in a module of yours, and give --env-id MODULE:ID."
# These name code, which a file never gets to import.
REFUSED = {
    "vec_env_wrapper": _WRAP,
    "callback": "Pass callbacks to vibe_rl.train.",
}
_WITHOUT_EFFECT = {
    "verbose": "progress is always logged",
    "device": "JAX chooses the device",
    "stats_window_size": "every episode is logged",
    "monitor_kwargs": "the numbers in an episode's last info are always logged",
    "tensorboard_log": "runner.tensorboard logs into the run's directory",
    "noise_type": "no noise is added to actions",
    "noise_std": "no noise is added to actions",
    "_init_setup_model": "the model is always set up",
}
_OWN = ("policy", "normalize", "env_kwargs", "env_wrapper", *_RUNNER, *REFUSED, *_WITHOUT_EFFECT)
_NORMALIZE = {"norm_obs": True, "norm_reward": True}
_NORMALIZE_FIXED = {"clip_obs": CLIP, "clip_reward": CLIP, "epsilon": 1e-8, "training": True}


class Section:
    """`read` fills `settings`, `defaults` and `notices`. It logs nothing."""

    def __init__(self, document: Table, name: str, algorithm: str) -> None:
        self.algorithm, self.heading = algorithm, document.origin(name)
        self.values, self.settings = Table(document.source), Table(document.source)
        self.defaults = Table(THEIR_DEFAULT)
        self.notices: list[tuple[str, str]] = []
        written = document[name] or Table()
        if not isinstance(written, Table):
            raise UsageError(f"{self.heading}: {name:.60} must hold settings by name.")
        for key, value in written.items():
            self.values.put(plain_name(key), without_places(value), written.origin(key))

    def place(self, argument: str) -> str:
        return self.values.places.get(argument.partition(".")[0], self.heading)

    def read(self, budget: int | None) -> None:
        known, values = (*SB3_DEFAULTS[self.algorithm], *_OWN), self.values
        arguments, runner = {}, {}
        for key, value in values.items():
            with placed(self.place(key)):
                if key not in known:
                    hint = suggestion(key, known, listing=False) or "Is it for another algorithm?"
                    raise UsageError(f"{self.algorithm} has no setting {key:.60}. {hint}")
                if key not in _OWN:
                    arguments[key] = self._argument(key, value)
                elif value is None:
                    continue
                elif key in _RUNNER:
                    runner[key] = checked(RunnerConfig, _RUNNER[key], value, key)
                elif key == "normalize":
                    self._normalize(value)
                elif key == "env_kwargs":
                    for option, item in _mapping(value, key).items():
                        self._set(f"env_kwargs.{option}", item, key)
                elif key == "env_wrapper":
                    self._set("env_wrappers", wrapper_texts(value, key), key)
                elif key in _WITHOUT_EFFECT:
                    self.notices.append((key, f"{key} has no effect: {_WITHOUT_EFFECT[key]}."))
        for key in runner.keys() - {"n_envs"}:
            self._set(f"runner.{_RUNNER[key]}", runner[key], key)
        try:
            result = translate(
                self.algorithm,
                arguments,
                n_envs=runner.get("n_envs", 1),
                total_timesteps=budget or runner.get("n_timesteps", RunnerConfig.total_timesteps),
                policy=values.get("policy") or "MlpPolicy",
            )
        except ArgumentError as error:
            raise UsageError(f"{self.place(error.argument)}: {error}") from None
        self.notices += result.notices
        del result.settings["runner.total_timesteps"]
        for key, value in result.settings.items():
            argument, _, option = (result.arguments[key] or "").partition(".")
            if argument in values and (not option or option in (arguments[argument] or ())):
                self._set(key, value, argument)
            else:
                self.defaults[key] = value

    def _set(self, key: str, value: Any, argument: str) -> None:
        self.settings.put(key, value, self.place(argument))

    def _argument(self, key: str, value: Any) -> Any:
        if key.endswith("_kwargs") and value is not None:
            return _mapping(value, key)
        if not (isinstance(value, str) and value.lower().startswith("lin_")):
            return value
        if key in _SCHEDULES:
            self._set(_SCHEDULES[key], "linear", key)
        elif key == "clip_range_vf":
            self.notices.append((key, f"{key} cannot follow a schedule: it stays {value[4:]:.60}."))
        else:
            return value
        return value[4:]

    def _normalize(self, value: Any) -> None:
        if isinstance(value, Mapping) or (isinstance(value, str) and re.search(r"[({]", value)):
            options = _NORMALIZE | _mapping(value, "normalize")
        else:
            options = dict.fromkeys(_NORMALIZE, convert(value, bool, "normalize"))
        obs, reward = (convert(options.pop(key), bool, f"normalize.{key}") for key in _NORMALIZE)
        self._set("algo.normalize_obs", obs, "normalize")
        if self.algorithm in ("ppo", "a2c"):
            self._set("algo.normalize_reward", reward, "normalize")
        elif reward:
            self.notices.append(
                ("normalize", f"normalize does not scale {self.algorithm}'s rewards.")
            )
        fixed = _NORMALIZE_FIXED | {"gamma": self.values.get("gamma", 0.99), "norm_obs_keys": None}
        for key, item in options.items():
            if key not in fixed:
                hint = suggestion(str(key), [*_NORMALIZE, *fixed])
                raise UsageError(f"normalize has no option {key!s:.60}. {hint}")
            if item != fixed[key]:
                notice = f"normalize.{key} is not supported: it stays {fixed[key]}."
                self.notices.append(("normalize", notice))


def _mapping(value: Any, name: str) -> dict[Any, Any]:
    found = parse_literal(value, name) if isinstance(value, str) else value
    if not isinstance(found, dict):
        raise UsageError(f"{name} must be a dict, but is {value!r:.60}.")
    return found
