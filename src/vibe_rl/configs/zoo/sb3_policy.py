"""Stable-Baselines3's `policy` and `policy_kwargs` as the settings of our networks."""

from collections.abc import Mapping
from typing import Any

from vibe_rl.configs.zoo.sb3_arguments import (
    DEEP_Q,
    DETERMINISTIC,
    ON_POLICY,
    ArgumentError,
    Arguments,
    class_name,
)
from vibe_rl.nn.mlp import TORCH_ACTIVATIONS
from vibe_rl.options import suggestion

POLICIES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")

_EXTRACTORS = {
    "FlattenExtractor": "MlpPolicy",
    "NatureCNN": "CnnPolicy",
    "CombinedExtractor": "MultiInputPolicy",
}
_COMMON = (
    "net_arch", "activation_fn", "features_extractor_class", "features_extractor_kwargs",
    "normalize_images", "optimizer_class", "optimizer_kwargs",
)  # fmt: skip
_ON_POLICY = (
    "ortho_init", "log_std_init", "full_std", "use_expln", "squash_output",
    "share_features_extractor",
)  # fmt: skip
_LSTM = ("lstm_hidden_size", "n_lstm_layers", "shared_lstm", "enable_critic_lstm", "lstm_kwargs")
_CRITICS = ("n_critics", "share_features_extractor")
_SOFT = ("log_std_init", "use_expln", "clip_mean", *_CRITICS)
_BATCH_NORM = ("batch_norm", "batch_norm_momentum", "batch_norm_eps", "renorm_warmup_steps")
_OWN = {
    **{"ppo": _ON_POLICY, "a2c": _ON_POLICY, "ppo_lstm": (*_ON_POLICY, *_LSTM)},
    **{"dqn": (), "qrdqn": ("n_quantiles",), "td3": _CRITICS, "ddpg": _CRITICS},
    **{"sac": _SOFT, "tqc": (*_SOFT, "n_quantiles"), "crossq": (*_SOFT, *_BATCH_NORM)},
}
_SAME = ("ortho_init", "n_critics", "n_quantiles", "renorm_warmup_steps")


def translate_policy(given: Arguments, policy: Any) -> None:
    options = given.values["policy_kwargs"] or {}
    if not isinstance(options, Mapping):
        raise given.refusal("policy_kwargs", f"must be a dict, but is {options!r:.60}.")
    known = (*_COMMON, *_OWN[given.algorithm])
    for name in options:
        if name not in known:
            raise given.refusal(
                "policy_kwargs", f"has no option {name!s:.60}. {suggestion(str(name), known)}"
            )
    # From here on they are arguments like the others, under names such as policy_kwargs.net_arch.
    given.values |= {f"policy_kwargs.{name}": value for name, value in options.items()}
    on_policy = given.algorithm in ON_POLICY

    kind = _images(given, options, policy)
    _layers(given, options.get("net_arch"), kind)
    _activation(given, options.get("activation_fn", "Tanh" if on_policy else "ReLU"))
    uses_sde = given.result.settings.get("algo.use_sde")
    same = [*_SAME, "log_std_init"] if uses_sde or on_policy else [*_SAME]
    same += ["use_expln"] if uses_sde else []
    if given.algorithm == "qrdqn":
        given.values.setdefault("policy_kwargs.n_quantiles", 200)
    for name in same:
        if f"policy_kwargs.{name}" in given.values:
            given.copy(f"policy_kwargs.{name}", f"algo.{name}")
    if "batch_norm_momentum" in options:  # Theirs is the share of the new batch.
        name = "policy_kwargs.batch_norm_momentum"
        given.set("algo.batch_norm_momentum", 1 - given.read(name, float), name)
    if given.algorithm == "ppo_lstm":
        _lstm(given)

    # Each option's value that our networks have, and what they do. Without images there is no
    # extractor to share.
    fixed: dict[str, tuple[Any, str]] = {
        "squash_output": (False, "Box actions are clipped to their bounds"),
        "normalize_images": (True, "images are scaled by the bounds of their space"),
        "batch_norm": (True, "CrossQ's networks always have it"),
        "batch_norm_eps": (1e-3, "it stays 0.001"),
    }
    if uses_sde:
        fixed["full_std"] = True, "each entry of an action has deviations of its own"
        fixed["clip_mean"] = 2.0, "means are clipped at 2"
    if kind != "MlpPolicy":
        shared = (
            "actor and critic share one CNN" if on_policy else "actor and critics have one each"
        )
        fixed["share_features_extractor"] = on_policy, shared
    for name, (supported, instead) in fixed.items():
        if name in options and given.read(f"policy_kwargs.{name}", type(supported)) != supported:
            given.notice(f"policy_kwargs.{name}", f"= {options[name]} is not supported: {instead}.")


def _images(given: Arguments, options: Mapping[str, Any], policy: Any) -> str:
    """Set how images are read, and return the kind of policy that reads them so."""
    marker = "LstmPolicy" if given.algorithm == "ppo_lstm" else "Policy"
    known = {name.replace("Policy", marker): name for name in POLICIES}
    kind = {name.lower(): plain for name, plain in known.items()}.get(class_name(policy).lower())
    if kind is None:
        raise given.refusal(
            "policy",
            f"is {class_name(policy):.60}, which is not supported. Use {', '.join(known)}.",
        )
    if extractor := options.get("features_extractor_class"):
        if class_name(extractor) not in _EXTRACTORS:
            raise given.refusal(
                "policy_kwargs.features_extractor_class",
                f"is {class_name(extractor):.60}, but PyTorch modules cannot run here. Remove it, "
                "or write it in Equinox and pass it to vibe_rl.train as encoder.",
            )
        kind = _EXTRACTORS[class_name(extractor)]
    given.set("algo.cnn_channels", () if kind == "MlpPolicy" else (32, 64, 64), "policy")
    if kind != "MlpPolicy":
        given.set("algo.cnn_layout", "nature", "policy")

    name, extras = (
        "policy_kwargs.features_extractor_kwargs",
        options.get("features_extractor_kwargs"),
    )
    width = {"CnnPolicy": "features_dim", "MultiInputPolicy": "cnn_output_dim"}.get(kind)
    if extras and not (isinstance(extras, Mapping) and set(extras) <= {width, "normalized_image"}):
        raise given.refusal(name, f"is {extras!r:.60}, but {kind} takes {width or 'none'}.")
    if extras and width in extras:
        given.set("algo.cnn_features", extras[width], name)
    elif width:
        given.set("algo.cnn_features", 512 if kind == "CnnPolicy" else 256, "policy")
    return kind


def _activation(given: Arguments, chosen: Any) -> None:
    name = "policy_kwargs.activation_fn"
    known = {theirs.lower(): ours for ours, theirs in TORCH_ACTIVATIONS.items()}
    if (ours := known.get(class_name(chosen).lower())) is None:
        others = ", ".join(TORCH_ACTIVATIONS.values())
        raise given.refusal(
            name, f"is {class_name(chosen):.60}, which is not supported. Use {others}."
        )
    given.set("algo.activation", ours, name)


def _layers(given: Arguments, layers: Any, kind: str) -> None:
    name, key, algorithm = "policy_kwargs.net_arch", "algo.hidden_sizes", given.algorithm
    if layers is None and algorithm == "crossq":
        layers = {"pi": (256, 256), "qf": (1024, 1024)}
    elif layers is None and algorithm in (*ON_POLICY, *DEEP_Q):
        layers = () if kind == "CnnPolicy" else (64, 64)
    elif layers is None:
        layers = (400, 300) if algorithm in DETERMINISTIC and kind != "CnnPolicy" else (256, 256)
    if isinstance(layers, list | tuple) and len(layers) == 1 and isinstance(layers[0], Mapping):
        layers = layers[0]  # The spelling before Stable-Baselines3 1.8.
    if not isinstance(layers, Mapping):
        given.set(key, layers, name)
        return
    parts = [] if algorithm in DEEP_Q else ["pi", "vf" if algorithm in ON_POLICY else "qf"]
    if not parts or not set(layers) <= set(parts):
        forms = "a list of widths" + (f", or a dict of {' and '.join(parts)}" if parts else "")
        raise ArgumentError(f"{name} must be {forms}, but is {layers!r:.60}.", name)
    given.set(key, layers.get(parts[1], ()), name)
    critic = given.result.settings[key]
    given.set(key, layers.get("pi", ()), name)
    if critic != given.result.settings[key]:
        given.set("algo.critic_sizes", critic or (0,), name)


def _lstm(given: Arguments) -> None:
    defaults = dict(zip(_LSTM, (256, 1, False, True, None), strict=True))
    given.values = {f"policy_kwargs.{name}": x for name, x in defaults.items()} | given.values
    given.set("algo.recurrent", True, "policy")
    given.set("algo.recurrent_cell", "lstm", "policy")
    given.copy("policy_kwargs.lstm_hidden_size", "algo.memory_size")
    given.copy("policy_kwargs.n_lstm_layers", "algo.lstm_layers")
    shared, own = "policy_kwargs.shared_lstm", "policy_kwargs.enable_critic_lstm"
    if given.read(shared, bool) and given.read(own, bool):
        raise given.refusal(shared, "needs enable_critic_lstm=False.")
    kind = "own" if given.read(own, bool) else "shared" if given.read(shared, bool) else "absent"
    given.set("algo.critic_lstm", kind, own)
    if given.values["policy_kwargs.lstm_kwargs"]:
        given.notice("policy_kwargs.lstm_kwargs", "is not supported: the LSTM is a plain one.")
