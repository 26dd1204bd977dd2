"""One environment's section of a Zoo file, as settings under this library's names."""

import re
from collections.abc import Mapping
from typing import Any

from vibe_rl.configs.layers import Table, placed, plain_name, without_places
from vibe_rl.configs.zoo.atari import atari_options, is_atari
from vibe_rl.configs.zoo.literals import parse_literal
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS, ArgumentError
from vibe_rl.configs.zoo.sb3_names import translate
from vibe_rl.env.wrapper_text import wrapper_texts
from vibe_rl.errors import UsageError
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
    "action_noise": "a file names noise by noise_type and noise_std",
    "_init_setup_model": "the model is always set up",
}
_OWN: tuple[str, ...] = (
    "policy",
    "normalize",
    "env_kwargs",
    "env_wrapper",
    "noise_type",
    "noise_std",
    *_RUNNER,
)
_OWN += (*REFUSED, *_WITHOUT_EFFECT)
_NOISES = {"normal": "gaussian", "ornstein-uhlenbeck": "ou"}
_NORMALIZE = {"norm_obs": True, "norm_reward": True}
_NORMALIZE_SETTINGS = {"clip_obs": "clip_obs", "clip_reward": "clip_reward"}
_NORMALIZE_SETTINGS |= {"epsilon": "normalize_eps", "gamma": "normalize_gamma"}
_NORMALIZE_FIXED = {"training": True, "norm_obs_keys": None}


class Translated(Table):
    """Settings that were written under Stable-Baselines3's names."""


class Section:
    """`read` fills `settings`, `defaults` and `notices`. It logs nothing."""

    def __init__(self, document: Table, name: str, algorithm: str, env_id: str = "") -> None:
        self.algorithm, self.heading = algorithm, document.origin(name)
        self.values, self.settings = Table(document.source), Translated(document.source)
        self.defaults = Table(THEIR_DEFAULT)
        self.notices: list[tuple[str, str]] = []
        written = document[name] or Table()
        if not isinstance(written, Table):
            raise UsageError(f"{self.heading}: {name:.60} must hold settings by name.")
        for key, value in written.items():
            self.values.put(plain_name(key), without_places(value), written.origin(key))
        if algorithm == "ppo" and "lstm" in str(self.values.get("policy")).lower():
            self.algorithm = "ppo_lstm"
        game = env_id or name  # With a module's name in front, it has no preprocessing.
        self._on_atari = game.lower() == "atari" or (is_atari(game) and ":" not in game)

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
                elif key in _WITHOUT_EFFECT:
                    self.notices.append((key, f"{key} has no effect: {_WITHOUT_EFFECT[key]}."))
        if values.get("env_wrapper") is not None:
            with placed(self.place("env_wrapper")):
                self._wrappers(wrapper_texts(values["env_wrapper"], "env_wrapper"), runner)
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
        self._noise(values.get("noise_type"), values.get("noise_std"))

    def _wrappers(self, wrappers: tuple[str, ...], runner: dict[str, Any]) -> None:
        options = atari_options(wrappers, runner.get("frame_stack", 1)) if self._on_atari else None
        if options is not None:
            runner.pop("frame_stack", None)
        else:
            self._set("env_wrappers", wrappers, "env_wrapper")
            raw = self._on_atari and any(".atari_wrappers." in text for text in wrappers)
            options = {"obs_type": "rgb"} if raw else {}
        for name, value in options.items():
            if f"env_kwargs.{name}" not in self.settings:
                self._set(f"env_kwargs.{name}", value, "env_wrapper")

    def _noise(self, kind: Any, deviation: Any) -> None:
        if kind is None or "action_noise" not in SB3_DEFAULTS[self.algorithm]:
            for key, value in (("noise_type", kind), ("noise_std", deviation)):
                if value is not None:
                    self.notices.append(
                        (key, f"{key} has no effect: no noise is added to actions.")
                    )
            return
        with placed(self.place("noise_type")):
            if (name := str(kind).strip().lower()) not in _NOISES:
                raise UsageError(f"There is no noise_type {name:.60}. {suggestion(name, _NOISES)}")
        self._set("algo.action_noise", _NOISES[name], "noise_type")
        if deviation is not None:
            self._set("algo.action_noise_std", deviation, "noise_std")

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
        self._set("algo.normalize_reward", reward, "normalize")
        for key, item in options.items():
            if key in _NORMALIZE_SETTINGS:
                self._set(f"algo.{_NORMALIZE_SETTINGS[key]}", item, "normalize")
            elif key not in _NORMALIZE_FIXED:
                hint = suggestion(str(key), [*_NORMALIZE, *_NORMALIZE_SETTINGS, *_NORMALIZE_FIXED])
                raise UsageError(f"normalize has no option {key!s:.60}. {hint}")
            elif item != _NORMALIZE_FIXED[key]:
                notice = f"normalize.{key} is not supported: it stays {_NORMALIZE_FIXED[key]}."
                self.notices.append(("normalize", notice))


def _mapping(value: Any, name: str) -> dict[Any, Any]:
    found = parse_literal(value, name) if isinstance(value, str) else value
    if not isinstance(found, dict):
        raise UsageError(f"{name} must be a dict, but is {value!r:.60}.")
    return found
