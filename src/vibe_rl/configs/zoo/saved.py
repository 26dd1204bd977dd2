"""The arguments of a model that Stable-Baselines3 saved, as far as its zip holds them as text."""

import base64
import contextlib
import pickletools
import re
from pathlib import Path
from typing import Any, NamedTuple

from vibe_rl.configs.zoo.literals import parse_literal
from vibe_rl.configs.zoo.sb3_arguments import ON_POLICY, SB3_DEFAULTS
from vibe_rl.errors import UsageError
from vibe_rl.policy.sb3_zip import read_data

_MODULES = {name: name for name in ("dqn", "qrdqn", "sac", "tqc", "crossq", "td3")}
_MODULES |= {"recurrent": "ppo_lstm", "maskable": "ppo", "common": "a2c"}
_SCHEDULES = ("learning_rate", "clip_range", "clip_range_vf")


class Falling(NamedTuple):
    """A schedule that is linear within the first `fraction` of training."""

    start: float
    end: float = 0.0
    fraction: float = 1.0

    def __call__(self, remaining: float) -> float:
        share = min((1 - remaining) / self.fraction, 1.0) if self.fraction > 0 else 1.0
        return self.start + share * (self.end - self.start)


class Saved(NamedTuple):
    algorithm: str  # DDPG is TD3 here.
    policy: str
    arguments: dict[str, Any]
    unreadable: list[str]  # The arguments that it holds only as pickles.
    data: dict[str, Any]

    @property
    def normalized(self) -> bool:
        """Whether it shows that it was trained under VecNormalize. Those with replay never do."""
        return self.algorithm in ON_POLICY and self.data.get("_last_original_obs") is not None


def saved_model(path: Path) -> Saved:
    data = read_data(path)
    policy = _pickled(data.get("policy_class")) or {}
    package, _, module = str(policy.get("__module__")).removesuffix(".policies").rpartition(".")
    if module not in _MODULES or not package.startswith(("stable_baselines3", "sb3_contrib")):
        raise UsageError(f"{path} holds a policy of its own, and only the standard ones load here.")
    algorithm = "ppo" if module == "common" and "clip_range" in data else _MODULES[module]
    arguments, unreadable = {}, []
    for name in filter(data.__contains__, SB3_DEFAULTS[algorithm]):
        try:
            arguments[name] = _value(name, data[name])
        except (LookupError, TypeError, ValueError):
            if name == "policy_kwargs":
                raise UsageError(f"Cannot read the policy_kwargs of {path}.") from None
            unreadable.append(name)
    if isinstance(options := arguments.get("policy_kwargs"), dict):
        arguments["policy_kwargs"] = {
            k: x for k, x in options.items() if k not in ("use_sde", "device", "sde_net_arch")
        }
    if isinstance(options := arguments.get("replay_buffer_kwargs"), dict):  # It adds these itself.
        arguments["replay_buffer_kwargs"] = {
            k: x for k, x in options.items() if k not in ("n_steps", "gamma")
        }
    if "Dict" in str((_pickled(data.get("observation_space")) or {}).get(":type:")):
        kind = "MultiInput"
    else:
        kind = "Cnn" if "Cnn" in str(policy.get("__init__")) else "Mlp"
    marker = "Lstm" * (algorithm == "ppo_lstm")
    return Saved(algorithm, f"{kind}{marker}Policy", arguments, unreadable, data)


def _pickled(value: Any) -> dict[str, Any] | None:
    """The attributes of a value that was pickled."""
    return value if isinstance(value, dict) and ":serialized:" in value else None


def _value(name: str, value: Any) -> Any:
    if (fields := _pickled(value)) is None:
        return value
    if name.endswith("_kwargs"):
        return {key: _literal(x) for key, x in fields.items() if not key.startswith(":")}
    if name.endswith("_class"):
        return re.findall(r"<function (\w+)\.", fields["__init__"])[0]
    if name == "train_freq":  # Listing a pickle's instructions runs none of them.
        steps = list(pickletools.genops(base64.b64decode(fields[":serialized:"])))
        unit = "episode" if any(x == "episode" for _, x, _ in steps) else "step"
        (count,) = (x for code, x, _ in steps if code.name.startswith("BININT"))
        return count, unit
    if name in _SCHEDULES:
        return _schedule(fields)
    kind = _literal(fields[":type:"]).rpartition(".")[2]
    if name != "action_noise" or not kind.startswith(("Normal", "Ornstein")):
        raise ValueError(name)
    numbers = {key: str(x).strip("[]").split() for key, x in fields.items()}
    own = ("_mu", "_sigma", "_theta", "_dt")
    return {"class": kind} | {key: list(map(float, numbers[key])) for key in own if key in numbers}


def _schedule(fields: dict[str, Any]) -> Any:
    fields = dict(re.findall(r"(\w+)=([^,)]+)", str(fields.get("value_schedule", "")))) or fields
    if "val" in fields:
        return float(fields["val"])
    if "initial_value" in fields:
        return Falling(float(fields["initial_value"]))
    return Falling(*(float(fields[name]) for name in ("start", "end", "end_fraction")))


def _literal(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    if found := re.fullmatch(r"<(?:class '([\w.<>]+)'|\w+\.(\w+): \d+)>", value):
        return found[1] or found[2]  # A class, or a member of an enum.
    with contextlib.suppress(UsageError):
        return parse_literal(re.sub(r"np\.\w+\(([^()]*)\)", r"\1", value), "the value")
    return value
