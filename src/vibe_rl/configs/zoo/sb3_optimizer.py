"""Stable-Baselines3's `optimizer_class` and `optimizer_kwargs` as our settings."""

from collections.abc import Mapping
from typing import Any

from vibe_rl.configs.zoo.sb3_arguments import ON_POLICY, Arguments, class_name

_CLASS, _KWARGS = "policy_kwargs.optimizer_class", "policy_kwargs.optimizer_kwargs"
_OURS = {"Adam": "adam", "AdamW": "adamw", "RMSprop": "rmsprop", "SGD": "sgd"}
_OURS["RMSpropTFLike"] = "rmsprop_tf"
_ADAM = {"eps": "optimizer_eps", "beta1": "optimizer_momentum", "beta2": "optimizer_beta2"}
_RMSPROP = {"eps": "optimizer_eps", "momentum": "optimizer_momentum", "alpha": "optimizer_beta2"}
_SETTINGS = {"adam": _ADAM, "adamw": _ADAM, "sgd": {"momentum": "optimizer_momentum"}}
_USUAL_BETAS = 0.9, 0.999


def translate_optimizer(given: Arguments) -> None:
    chosen, extras = class_name(given.values.get(_CLASS) or ""), given.values.get(_KWARGS)
    if not isinstance(extras, Mapping | None):
        raise given.refusal(_KWARGS, f"must be a dict, but is {extras!r:.60}.")
    used = "RMSprop" if given.algorithm == "a2c" and given.read("use_rms_prop", bool) else "Adam"
    if known := {name.lower(): name for name in _OURS}.get(chosen.lower()):
        used = known
    elif chosen:
        others = ", ".join(_OURS)
        given.notice(_CLASS, f"= {chosen:.60} is none of {others}: training uses {used}.")
    given.set("algo.optimizer", _OURS[used], _CLASS if known else "use_rms_prop")
    options, source = _effective(given, used, bool(chosen), extras)

    settings = _SETTINGS.get(_OURS[used], _RMSPROP) | {"weight_decay": "weight_decay"}
    if "eps" in settings:
        given.set("algo.optimizer_eps", options.pop("eps", 1e-8), source)
    if "beta1" in settings:
        betas = options.pop("betas", _USUAL_BETAS)
        if not isinstance(betas, list | tuple) or len(betas) != 2:
            raise given.refusal(_KWARGS, f"needs two betas, but has {betas!r:.60}.")
        usual = (0.5, 0.999) if given.algorithm == "crossq" else _USUAL_BETAS
        options |= {f"beta{at + 1}": betas[at] for at in range(2) if betas[at] != usual[at]}
    for name, value in options.items():
        if name in settings and (name, value) != ("momentum", 0):
            given.set(f"algo.{settings[name]}", value, source)
        elif value:
            given.notice(_KWARGS, f"has {name!s:.60}, which our {used} does not support.")


def _effective(
    given: Arguments, used: str, chosen: bool, extras: Mapping[str, Any] | None
) -> tuple[dict[str, Any], str | None]:
    """The options that the optimiser gets in Stable-Baselines3, and the argument behind them."""
    if not chosen and (used == "RMSprop" or given.algorithm == "qrdqn"):
        if used == "RMSprop":
            own = {"eps": given.read("rms_prop_eps", float)}
        else:
            own = {"eps": 0.01 / given.count("batch_size")}
        if extras and extras != own:
            given.notice(_KWARGS, f"has no effect: {given.algorithm} needs an optimizer_class too.")
        return own, "rms_prop_eps" if used == "RMSprop" and own["eps"] != 1e-5 else None
    if extras is not None:
        return dict(extras), _KWARGS
    if given.algorithm == "crossq" and used.startswith("Adam"):
        return {"betas": (0.5, 0.999)}, None
    return {"eps": 1e-5} if given.algorithm in ON_POLICY and used == "Adam" else {}, None
