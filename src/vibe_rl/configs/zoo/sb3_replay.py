"""The arguments of Stable-Baselines3's models that learn from replay, as our settings."""

from collections.abc import Mapping

from vibe_rl.configs.zoo.sb3_arguments import DEEP_Q, SOFT, Arguments, class_name

_PLAIN_BUFFERS = ("ReplayBuffer", "DictReplayBuffer", "NStepReplayBuffer")
# The value of each option that our buffers have, and what they do.
_FIXED_OPTIONS = {
    "handle_timeout_termination": (True, "a time limit is never learned as an end"),
    "copy_info_dict": (False, "compute_reward gets an empty info"),
}


def translate_replay(given: Arguments, n_envs: int, total_timesteps: int) -> None:
    given.set("runner.num_envs", n_envs, "n_envs")
    given.copy("batch_size", "algo.batch_size")
    given.copy("n_steps", "algo.n_step")
    _bursts(given, n_envs)
    _buffer(given)
    if given.algorithm in DEEP_Q:
        _deep_q(given, n_envs, total_timesteps)
        return
    for part in ("actor", "critic"):
        given.copy("learning_rate", f"algo.{part}_lr")
    given.set("algo.action_noise", None, None)  # A model calls the script's own object.
    for name in {"tau", "policy_delay", "target_policy_noise", "target_noise_clip"} & {
        *given.values
    }:
        given.copy(name, f"algo.{name}")
    if given.algorithm in SOFT:
        _temperature(given)
        _held_noise(given, n_envs)
    if "target_update_interval" in given.values:
        _slower_targets(given)
    if given.algorithm == "tqc":
        given.copy("top_quantiles_to_drop_per_net", "algo.top_quantiles_to_drop")


def _bursts(given: Arguments, n_envs: int) -> None:
    every, unit = given.values["train_freq"], "step"
    if isinstance(every, list | tuple):
        unit = str(getattr(every[-1], "value", every[-1])).lower() if len(every) == 2 else ""
        if unit not in ("step", "episode"):
            forms = "a number, or a number and then 'step' or 'episode'"
            raise given.refusal("train_freq", f"must be {forms}, but is {every!r:.60}.")
        given.values["train_freq"] = every[0]
    # One of their steps moves every environment.
    count = given.count("train_freq") * (n_envs if unit == "step" else 1)
    given.set("algo.train_freq", count, "train_freq")
    given.set("algo.train_freq_unit", unit, "train_freq")
    matched = given.read("gradient_steps", int) == -1
    burst = (count if unit == "step" else -1) if matched else given.count("gradient_steps")
    given.set("algo.gradient_steps", burst, "gradient_steps")


def _buffer(given: Arguments) -> None:
    kind = class_name(given.values["replay_buffer_class"] or _PLAIN_BUFFERS[0])
    name, options = "replay_buffer_kwargs", given.values["replay_buffer_kwargs"] or {}
    if kind not in (*_PLAIN_BUFFERS, "HerReplayBuffer"):
        raise given.refusal(
            "replay_buffer_class",
            f"is {kind:.60}, which is not supported. Use HerReplayBuffer, or remove it.",
        )
    if not isinstance(options, Mapping):
        raise given.refusal(name, f"must be a dict, but is {options!r:.60}.")
    own = {"n_sampled_goal": 4, "goal_selection_strategy": "future"} if kind[:3] == "Her" else {}
    for option in options.keys() - own.keys() - _FIXED_OPTIONS.keys():
        raise given.refusal(name, f"has {option!s:.60}, which {kind} does not take here.")
    given.values |= {f"{name}.{option}": x for option, x in (own | dict(options)).items()}
    for option, (supported, instead) in _FIXED_OPTIONS.items():
        if option in options and given.read(f"{name}.{option}", bool) != supported:
            given.notice(f"{name}.{option}", f"= {options[option]} is not supported: {instead}.")
    if own:
        given.set("algo.replay", "hindsight", "replay_buffer_class")
        strategy = given.values[source := f"{name}.goal_selection_strategy"]
        given.values[source] = class_name(getattr(strategy, "name", strategy))
        given.copy(source, "algo.goal_strategy")
        if (goals := given.read(source := f"{name}.n_sampled_goal", float)) < 0:
            raise given.refusal(source, f"must be at least 0, but is {goals:g}.")
        given.set("algo.hindsight_share", goals / (goals + 1), source)
    if given.read("optimize_memory_usage", bool):
        given.notice("optimize_memory_usage", "has no effect: replay always stores an image once.")


def _deep_q(given: Arguments, n_envs: int, total_timesteps: int) -> None:
    given.copy("learning_rate", "algo.lr")
    given.set("algo.double_q", False, None)
    steps = round(given.read("exploration_fraction", float) * total_timesteps)
    given.set("algo.epsilon_decay_steps", steps, "exploration_fraction")
    period = max(given.count("target_update_interval") // n_envs, 1) * n_envs
    given.set("algo.target_update_freq", period, "target_update_interval")
    if given.read("tau", float) == 1:
        return
    given.copy("tau", "algo.tau")
    settings = given.result.settings
    if settings["algo.train_freq_unit"] == "episode":
        given.notice("tau", "moves the target at most once between two bursts of training.")
    elif (moves := settings["algo.train_freq"] / period) > 1:
        # The network stands still between two bursts, so one longer move equals all of theirs.
        given.set("algo.tau", 1 - (1 - settings["algo.tau"]) ** moves, "tau")


def _temperature(given: Arguments) -> None:
    given.copy("learning_rate", "algo.alpha_lr")
    weight = given.values["ent_coef"]
    tuned = isinstance(weight, str) and weight.lower().partition("_")[0] == "auto"
    if tuned:
        given.values["ent_coef"] = weight.partition("_")[2] or 1.0
    given.set("algo.autotune_alpha", tuned, "ent_coef")
    # The temperature is kept as a logarithm, so a fixed 0 becomes too small to count.
    alpha = given.read("ent_coef", float)
    given.set("algo.init_alpha", alpha if tuned else alpha or 1e-30, "ent_coef")
    if str(given.values["target_entropy"]).lower() == "auto":
        given.values["target_entropy"] = None
    given.copy("target_entropy", "algo.target_entropy")


def _held_noise(given: Arguments, n_envs: int) -> None:
    """Theirs is drawn anew after each burst too."""
    settings = given.result.settings
    if not settings["algo.use_sde"]:
        return
    given.copy("use_sde_at_warmup", "algo.use_sde_at_warmup")
    hold = given.read("sde_sample_freq", int)
    if settings["algo.train_freq_unit"] == "episode":
        given.set("algo.sde_sample_freq", hold := hold if hold > 0 else 64, "sde_sample_freq")
        late = (
            f"keeps its noise for {hold} steps, and an episode's burst waits for the last of them."
        )
        given.notice("use_sde", late)
    elif 0 < hold < settings["algo.train_freq"] // n_envs:
        given.set("algo.sde_sample_freq", hold, "sde_sample_freq")


def _slower_targets(given: Arguments) -> None:
    """Their count of gradient steps starts again with each burst."""
    interval, tau = given.count("target_update_interval"), given.result.settings["algo.tau"]
    burst = given.result.settings["algo.gradient_steps"]
    share = 1 / interval if burst == -1 else -(-burst // interval) / burst
    if share < 1:
        given.set("algo.tau", tau := 1 - (1 - tau) ** share, "tau")
        given.notice(
            "target_update_interval",
            f"is not supported: the targets move at every gradient step, by a tau of {tau:.3g}.",
        )
