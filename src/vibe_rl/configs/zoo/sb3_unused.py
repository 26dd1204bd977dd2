"""Stable-Baselines3's arguments that count only together with something that this model lacks."""

from typing import Any

from vibe_rl.configs.zoo.sb3_arguments import ON_POLICY, SOFT, Arguments

# With their defaults. SAC's deviation is an output of its network, unless it uses gSDE.
_OF_SDE = {
    "sde_sample_freq": -1,
    "use_sde_at_warmup": False,
    "policy_kwargs.full_std": True,
    "policy_kwargs.use_expln": False,
    "policy_kwargs.clip_mean": 2.0,
}
_OF_SACS_SDE = {"policy_kwargs.log_std_init": -3}


def notice_unused(given: Arguments) -> None:
    """Add a notice for each of them that is not at its default. The translation must be done."""
    settings = given.result.settings

    def notice(defaults: dict[str, Any], reason: str) -> None:
        for name, default in defaults.items():
            if given.values.get(name) not in (None, default):
                given.notice(name, f"has no effect: {reason}.")

    sde = _OF_SDE | (_OF_SACS_SDE if given.algorithm in SOFT else {})
    if not settings.get("algo.use_sde"):
        notice(sde, "it is an option of use_sde")
    if settings.get("algo.optimizer") != "rmsprop":
        notice({"rms_prop_eps": 1e-5}, "the optimiser is not RMSprop")
    elif given.values.get("policy_kwargs.optimizer_class"):
        notice({"rms_prop_eps": 1e-5}, "policy_kwargs names the optimiser")
    if not settings["algo.cnn_channels"]:
        shared = given.algorithm in ON_POLICY
        notice({"policy_kwargs.share_features_extractor": shared}, "MlpPolicy has none to share")
    extras = given.values.get("policy_kwargs.features_extractor_kwargs") or {}
    if extras.get("normalized_image"):
        given.notice(
            "policy_kwargs.features_extractor_kwargs",
            "has normalized_image, which has no effect: the space says what is an image.",
        )
