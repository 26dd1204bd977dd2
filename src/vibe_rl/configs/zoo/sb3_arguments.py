"""The arguments of Stable-Baselines3's constructors, and the record of translating them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from vibe_rl.algorithms.registry import algorithm_named
from vibe_rl.errors import UsageError
from vibe_rl.options import checked, convert, suggestion
from vibe_rl.runner.config import RunnerConfig

_SDE = {"use_sde": False, "sde_sample_freq": -1}
_ROLLOUT = {"rollout_buffer_class": None, "rollout_buffer_kwargs": None}
_REPLAY = {
    "replay_buffer_class": None,
    "replay_buffer_kwargs": None,
    "optimize_memory_usage": False,
    "n_steps": 1,
}
_DQN = {
    "learning_rate": 1e-4,
    "buffer_size": 1_000_000,
    "learning_starts": 100,
    "batch_size": 32,
    "tau": 1.0,
    "gamma": 0.99,
    "train_freq": 4,
    "gradient_steps": 1,
    **_REPLAY,
    "target_update_interval": 10_000,
    "exploration_fraction": 0.1,
    "exploration_initial_eps": 1.0,
    "exploration_final_eps": 0.05,
    "max_grad_norm": 10,
}
_PPO = {
    "learning_rate": 3e-4,
    "n_steps": 2048,
    "batch_size": 64,
    "n_epochs": 10,
    "gamma": 0.99,
    "gae_lambda": 0.95,
    "clip_range": 0.2,
    "clip_range_vf": None,
    "normalize_advantage": True,
    "ent_coef": 0.0,
    "vf_coef": 0.5,
    "max_grad_norm": 0.5,
    **_SDE,
}
_CONTINUOUS = {
    "learning_rate": 1e-3,
    "buffer_size": 1_000_000,
    "learning_starts": 100,
    "batch_size": 256,
    "tau": 0.005,
    "gamma": 0.99,
    "train_freq": 1,
    "gradient_steps": 1,
    "action_noise": None,
    **_REPLAY,
}
_SAC = {
    **_CONTINUOUS,
    "learning_rate": 3e-4,
    "ent_coef": "auto",
    "target_update_interval": 1,
    "target_entropy": "auto",
}
_SOFT_SDE = {**_SDE, "use_sde_at_warmup": False}

# In the order of the positional arguments that follow `policy` and `env`.
_OWN_DEFAULTS: dict[str, dict[str, Any]] = {
    "ppo": {**_PPO, **_ROLLOUT, "target_kl": None},
    "ppo_lstm": {**_PPO, "n_steps": 128, "batch_size": 128, "target_kl": None},
    "a2c": {
        "learning_rate": 7e-4,
        "n_steps": 5,
        "gamma": 0.99,
        "gae_lambda": 1.0,
        "ent_coef": 0.0,
        "vf_coef": 0.5,
        "max_grad_norm": 0.5,
        "rms_prop_eps": 1e-5,
        "use_rms_prop": True,
        **_SDE,
        **_ROLLOUT,
        "normalize_advantage": False,
    },
    "dqn": _DQN,
    "qrdqn": {
        **_DQN,
        "learning_rate": 5e-5,
        "exploration_fraction": 0.005,
        "exploration_final_eps": 0.01,
        "max_grad_norm": None,
    },
    "sac": {**_SAC, **_SOFT_SDE},
    "tqc": {**_SAC, "top_quantiles_to_drop_per_net": 2, **_SOFT_SDE},
    "crossq": {
        **{name: value for name, value in _CONTINUOUS.items() if name != "tau"},
        **{"ent_coef": "auto", "target_entropy": "auto", "policy_delay": 3, **_SOFT_SDE},
    },
    "td3": {**_CONTINUOUS, "policy_delay": 2, "target_policy_noise": 0.2, "target_noise_clip": 0.5},
    "ddpg": _CONTINUOUS,
}
SB3_DEFAULTS = {name: own | {"policy_kwargs": None} for name, own in _OWN_DEFAULTS.items()}
ON_POLICY, DEEP_Q = ("ppo", "ppo_lstm", "a2c"), ("dqn", "qrdqn")
SOFT, DETERMINISTIC = ("sac", "tqc", "crossq"), ("td3", "ddpg")


def native_name(algorithm: str) -> str:
    return algorithm.removesuffix("_lstm")


def class_name(thing: Any) -> str:
    """`ReLU` for the class, for "ReLU" and for "nn.ReLU"."""
    return str(getattr(thing, "__name__", thing)).strip().rpartition(".")[2]


class ArgumentError(UsageError):
    """A mistake in one argument, which a file's reader can then place."""

    def __init__(self, message: str, argument: str = "") -> None:
        super().__init__(message)
        self.argument = argument


class Translation(NamedTuple):
    settings: dict[str, Any]
    arguments: dict[str, str | None]  # The argument behind each setting, if there is one.
    notices: list[tuple[str, str]]  # An argument, and a sentence on how training departs from it.


class Arguments:
    """One call's arguments over the defaults. Messages use the caller's names, not ours."""

    def __init__(self, algorithm: str, given: Mapping[str, Any]) -> None:
        defaults = SB3_DEFAULTS[algorithm]
        for name in given:
            if name not in defaults:
                hint = suggestion(str(name), defaults)
                raise ArgumentError(f"{algorithm} has no argument {name!s:.60}. {hint}", name)
        self.algorithm = algorithm
        self.values = {**defaults, **given}
        self.result = Translation({}, {}, [])

    def read(self, name: str, kind: Any) -> Any:
        try:
            return convert(self.values[name], kind, name)
        except UsageError as error:
            raise ArgumentError(str(error), name) from None

    def count(self, name: str) -> int:
        if (number := self.read(name, int)) < 1:
            raise self.refusal(name, f"must be at least 1, but is {number}.")
        return number

    def copy(self, name: str, key: str) -> None:
        self._store(key, self.values[name], name, name)

    def set(self, key: str, value: Any, name: str | None) -> None:
        """`value` was worked out from the argument `name`."""
        self._store(key, value, name, f"{key}, from {name},")

    def notice(self, name: str, rest: str) -> None:
        self.result.notices.append((name, f"{name} {rest}"))

    def refusal(self, name: str, rest: str) -> ArgumentError:
        return ArgumentError(f"{name} {rest}", name)

    def _store(self, key: str, value: Any, name: str | None, label: str) -> None:
        section, field = key.split(".")
        config = algorithm_named(native_name(self.algorithm)).config
        owner = config if section == "algo" else RunnerConfig
        try:
            self.result.settings[key] = checked(owner, field, value, label)
        except UsageError as error:
            raise ArgumentError(str(error), name or "") from None
        self.result.arguments[key] = name
