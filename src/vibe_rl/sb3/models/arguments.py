"""The arguments of a model's constructor, and what a subclass may not override."""

import logging
from collections.abc import Mapping, Sequence
from typing import Any

import jax

from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

log = logging.getLogger("vibe_rl")

_LAST = {
    "stats_window_size": 100,
    "tensorboard_log": None,
    "policy_kwargs": None,
    "verbose": 0,
    "seed": None,
    "device": "auto",
    "_init_setup_model": True,
}
# Stable-Baselines3's `learn` calls these. Here, an override would never run.
INNER_METHODS = (
    "train", "collect_rollouts", "_setup_model", "_update_learning_rate", "_sample_action",
    "_store_transition", "_on_step",
)  # fmt: skip


def defaults_of(algorithm: str) -> dict[str, Any]:
    """In the order of the positional arguments that follow `policy` and `env`."""
    return {name: x for name, x in SB3_DEFAULTS[algorithm].items() if name not in _LAST} | _LAST


def bound(
    model: str, defaults: Mapping[str, Any], args: Sequence[Any], kwargs: Mapping[str, Any]
) -> dict[str, Any]:
    for name in kwargs.keys() - defaults.keys():
        hint = suggestion(name, defaults, listing=False)
        raise UsageError(f"{model} has no argument {name}. {hint}".strip())
    if len(args) > len(defaults):
        raise UsageError(f"{model} takes at most {len(defaults) + 2} arguments.")
    values = dict(defaults, **dict(zip(defaults, args, strict=False)), **kwargs)
    check_device(values["device"])
    return values


def check_overrides(kind: type) -> None:
    for name in INNER_METHODS:
        if hasattr(kind, name):
            raise UsageError(
                f"{kind.__name__} defines {name}, which vibe_rl.sb3 never calls. Use a callback, "
                "or register an algorithm of your own with vibe_rl.algorithms.register."
            )


def check_device(device: Any) -> None:
    requested = str(device).lower().partition(":")[0].replace("cuda", "gpu")
    if requested not in ("auto", jax.default_backend()):
        log.warning(
            "device=%.40r is not honoured: JAX has chosen the %s. The variable JAX_PLATFORMS, "
            "as cpu or cuda, chooses another.",
            device,
            jax.default_backend().upper(),
        )
