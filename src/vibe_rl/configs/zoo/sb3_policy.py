"""Stable-Baselines3's `policy` and `policy_kwargs` as the settings of our networks."""

from collections.abc import Mapping
from typing import Any

from vibe_rl.configs.zoo.sb3_arguments import ArgumentError, Arguments
from vibe_rl.options import suggestion

POLICIES = ("MlpPolicy", "CnnPolicy", "MultiInputPolicy")

_TORCH_EPS = 1e-8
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
_OWN = {
    "ppo": _ON_POLICY,
    "a2c": _ON_POLICY,
    "dqn": (),
    "qrdqn": ("n_quantiles",),
    "sac": ("log_std_init", "use_expln", "clip_mean", "n_critics", "share_features_extractor"),
}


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
    on_policy = given.algorithm in ("ppo", "a2c")

    kind = _images(given, options, policy)
    _layers(given, options.get("net_arch"), kind)
    activation = _name(options.get("activation_fn", "Tanh" if on_policy else "ReLU"))
    if activation.lower() not in ("tanh", "relu", "silu"):
        raise given.refusal(
            "policy_kwargs.activation_fn",
            f"is {activation:.60}, which is not supported. Use Tanh, ReLU or SiLU.",
        )
    given.set("algo.activation", activation.lower(), "policy_kwargs.activation_fn")
    if on_policy and "log_std_init" in options:
        given.copy("policy_kwargs.log_std_init", "algo.log_std_init")
    if given.algorithm == "qrdqn":
        given.values.setdefault("policy_kwargs.n_quantiles", 200)
        given.copy("policy_kwargs.n_quantiles", "algo.n_quantiles")
    _optimizer(given, options)

    # Each option's value that our networks have, and what they do. Without images there is no
    # extractor to share. The options of use_sde come under its own notice.
    fixed: dict[str, tuple[Any, str]] = {
        "ortho_init": (True, "the first weights are orthogonal"),
        "squash_output": (False, "Box actions are clipped to their bounds"),
        "n_critics": (2, "there are two critics"),
        "normalize_images": (True, "images are scaled by the bounds of their space"),
    }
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
    kind = {name.lower(): name for name in POLICIES}.get(_name(policy).lower())
    if kind is None:
        raise given.refusal(
            "policy", f"is {_name(policy):.60}, which is not supported. Use {', '.join(POLICIES)}."
        )
    if extractor := options.get("features_extractor_class"):
        if _name(extractor) not in _EXTRACTORS:
            raise given.refusal(
                "policy_kwargs.features_extractor_class",
                f"is {_name(extractor):.60}, but PyTorch modules cannot run here. Remove it, or "
                "write it in Equinox and pass it to vibe_rl.train as encoder.",
            )
        kind = _EXTRACTORS[_name(extractor)]
    given.set("algo.cnn_channels", () if kind == "MlpPolicy" else (32, 64, 64), "policy")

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


def _layers(given: Arguments, layers: Any, kind: str) -> None:
    name, key = "policy_kwargs.net_arch", "algo.hidden_sizes"
    if layers is None:
        plain = () if kind == "CnnPolicy" else (64, 64)
        layers = (256, 256) if given.algorithm == "sac" else plain
    if isinstance(layers, list | tuple) and len(layers) == 1 and isinstance(layers[0], Mapping):
        layers = layers[0]  # The spelling before Stable-Baselines3 1.8.
    if not isinstance(layers, Mapping):
        given.set(key, layers, name)
        return
    parts = {"ppo": ("pi", "vf"), "a2c": ("pi", "vf"), "sac": ("pi", "qf")}.get(given.algorithm, ())
    if not layers or not set(layers) <= set(parts):
        forms = "a list of widths" + (f", or a dict of {' and '.join(parts)}" if parts else "")
        raise ArgumentError(f"{name} must be {forms}, but is {layers!r:.60}.", name)
    found = []
    for part in parts:
        given.set(key, layers.get(part, ()), name)
        found.append(given.result.settings[key])
    given.set(key, larger := max(found, key=sum), name)
    if found[0] != found[1]:
        given.notice(name, f"cannot differ between actor and critic: both get {list(larger)}.")


def _optimizer(given: Arguments, options: Mapping[str, Any]) -> None:
    chosen = _name(options.get("optimizer_class") or "")
    if given.algorithm == "a2c" and chosen.lower().startswith(("adam", "rmsprop")):
        kind = "adam" if chosen.lower().startswith("adam") else "rmsprop"
        given.set("algo.optimizer", kind, "policy_kwargs.optimizer_class")
    used = "RMSprop" if given.result.settings.get("algo.optimizer") == "rmsprop" else "Adam"
    if chosen and chosen.lower() != used.lower():
        given.notice(
            "policy_kwargs.optimizer_class",
            f"= {chosen:.60} is not supported: training uses {used}.",
        )
    extras = options.get("optimizer_kwargs")
    eps = _epsilon(given, chosen.lower(), used, extras)
    own = used == "RMSprop" and eps == given.read("rms_prop_eps", float) != 1e-5
    given.set("algo.optimizer_eps", eps, "rms_prop_eps" if own else None)
    if extras and extras != {"eps": eps}:
        given.notice(
            "policy_kwargs.optimizer_kwargs",
            f"is not supported: {used} keeps an epsilon of {eps}, and has no weight decay.",
        )


def _epsilon(given: Arguments, chosen: str, used: str, extras: Any) -> float:
    """A model has an epsilon of its own, which a script loses if it sets up the optimiser."""
    if given.algorithm in ("dqn", "sac"):
        return _TORCH_EPS
    if given.algorithm == "qrdqn":
        own, kept = 0.01 / given.count("batch_size"), not chosen
    elif used == "RMSprop":
        own, kept = given.read("rms_prop_eps", float), not chosen
    else:
        own, kept = 1e-5, extras is None
    asked = extras.get("eps", _TORCH_EPS) if isinstance(extras, Mapping) else _TORCH_EPS
    return own if kept or asked != _TORCH_EPS else _TORCH_EPS


def _name(thing: Any) -> str:
    """`ReLU` for the class, for "ReLU" and for "nn.ReLU"."""
    return str(getattr(thing, "__name__", thing)).strip().rpartition(".")[2]
