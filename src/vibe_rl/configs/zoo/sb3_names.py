"""Stable-Baselines3's hyperparameters as our settings, for Zoo files and `vibe_rl.sb3` alike."""

import logging
from collections.abc import Mapping
from typing import Any, NamedTuple

from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS, Arguments, Translation
from vibe_rl.configs.zoo.sb3_policy import translate_policy
from vibe_rl.configs.zoo.sb3_unused import notice_unused
from vibe_rl.errors import UsageError

log = logging.getLogger("vibe_rl")

RENAMED = {
    "learning_rate": "algo.lr",
    "clip_range": "algo.clip_eps",
    "clip_range_vf": "algo.clip_vf",
    "buffer_size": "runner.buffer_size",
    "learning_starts": "runner.warmup_steps",
    "exploration_initial_eps": "algo.epsilon_start",
    "exploration_final_eps": "algo.epsilon_end",
}
_SAME = (
    "gamma", "gae_lambda", "n_epochs", "normalize_advantage", "max_grad_norm", "target_kl",
)  # fmt: skip
# With any value but the default, these would be another algorithm.
_REFUSED = (
    "rollout_buffer_class", "rollout_buffer_kwargs", "replay_buffer_class", "replay_buffer_kwargs",
)  # fmt: skip


class _Run(NamedTuple):
    n_envs: int
    total_timesteps: int


def from_sb3(
    algorithm: str,
    arguments: Mapping[str, Any],
    *,
    n_envs: int,
    total_timesteps: int,
    policy: str = "MlpPolicy",
) -> dict[str, Any]:
    """Dotted settings that, over the plain config classes, train as Stable-Baselines3 would.

    Whatever will differ is logged as a warning, or refused.
    """
    result = translate(
        algorithm, arguments, n_envs=n_envs, total_timesteps=total_timesteps, policy=policy
    )
    for _, notice in result.notices:
        log.warning("%s", notice)
    return result.settings


def translate(
    algorithm: str,
    arguments: Mapping[str, Any],
    *,
    n_envs: int,
    total_timesteps: int,
    policy: str = "MlpPolicy",
) -> Translation:
    """What `from_sb3` works out, with each setting's argument, and its warnings unlogged."""
    if algorithm not in SB3_DEFAULTS:
        raise UsageError(
            f"Stable-Baselines3's names are known for {', '.join(SB3_DEFAULTS)}, not {algorithm}."
        )
    given, run = Arguments(algorithm, arguments), _Run(n_envs, total_timesteps)
    given.set("runner.total_timesteps", total_timesteps, "n_timesteps")
    given.set("algo.conventions", "sb3", None)
    for name in _REFUSED:
        if given.values.get(name):
            raise given.refusal(name, "is not supported. Remove it to use the built-in buffer.")
    for name, key in (RENAMED | {name: f"algo.{name}" for name in _SAME}).items():
        if name in given.values and (algorithm, name) != ("sac", "learning_rate"):
            given.copy(name, key)
    if algorithm in ("ppo", "a2c"):
        _on_policy(given, run)
    else:
        _off_policy(given, run)
        (_sac if algorithm == "sac" else _dqn)(given, run)
    if "use_sde" in given.values and given.read("use_sde", bool):
        given.notice(
            "use_sde",
            "is not supported, nor are its options: training uses ordinary Gaussian noise.",
        )
    translate_policy(given, policy)
    notice_unused(given)
    return given.result


def _on_policy(given: Arguments, run: _Run) -> None:
    given.set("algo.num_envs", run.n_envs, "n_envs")
    given.set("algo.rescale_actions", False, None)
    given.copy("ent_coef", "algo.ent_coef")
    given.copy("n_steps", "algo.n_steps")
    # Their critic's loss is the squared error, and ours is half of it.
    given.set("algo.vf_coef", 2 * given.read("vf_coef", float), "vf_coef")
    if given.algorithm == "a2c":
        rmsprop = given.read("use_rms_prop", bool)
        given.set("algo.optimizer", "rmsprop" if rmsprop else "adam", "use_rms_prop")
        return
    rollout, size = given.count("n_steps") * run.n_envs, given.count("batch_size")
    minibatches = -(-rollout // size)  # As many gradient steps as theirs, whose last one is short.
    given.set("algo.n_minibatches", minibatches, "batch_size")
    if minibatches > 1 and rollout % size:
        given.notice(
            "batch_size",
            f"{size} does not divide the rollout of {rollout} steps: an epoch has {minibatches} "
            f"minibatches of {rollout // minibatches}.",
        )


def _off_policy(given: Arguments, run: _Run) -> None:
    given.set("runner.num_envs", run.n_envs, "n_envs")
    given.copy("batch_size", "algo.batch_size")
    given.copy("n_steps", "algo.n_step")
    every = given.values["train_freq"]
    if isinstance(every, list | tuple):
        unit = str(getattr(every[-1], "value", every[-1])).lower() if len(every) == 2 else None
        if unit != "step":
            raise given.refusal(
                "train_freq", f"is {every!r:.60}, but only steps can be counted. Give a number."
            )
        given.values["train_freq"] = every[0]
    steps = given.count("train_freq") * run.n_envs  # One of their steps moves every environment.
    given.set("algo.train_freq", steps, "train_freq")
    matched = given.read("gradient_steps", int) == -1
    burst = steps if matched else given.count("gradient_steps")
    given.set("algo.gradient_steps", burst, "gradient_steps")
    if given.read("optimize_memory_usage", bool):
        given.notice("optimize_memory_usage", "has no effect: replay always stores an image once.")


def _dqn(given: Arguments, run: _Run) -> None:
    given.set("algo.double_q", False, None)
    if given.read("tau", float) != 1:
        raise given.refusal("tau", "must be 1: the target network is copied whole. Remove it.")
    vector_steps = max(given.count("target_update_interval") // run.n_envs, 1)
    given.set("algo.target_update_freq", vector_steps * run.n_envs, "target_update_interval")
    steps = round(given.read("exploration_fraction", float) * run.total_timesteps)
    given.set("algo.epsilon_decay_steps", steps, "exploration_fraction")


def _sac(given: Arguments, run: _Run) -> None:
    for part in ("actor", "critic", "alpha"):
        given.copy("learning_rate", f"algo.{part}_lr")
    if given.values["action_noise"] is not None:
        given.notice("action_noise", "is not supported: SAC explores by its own noise alone.")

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

    # Their count of gradient steps starts again with each burst.
    burst, tau = given.result.settings["algo.gradient_steps"], given.read("tau", float)
    moves = -(-burst // given.count("target_update_interval"))
    if moves != burst and 0 < tau < 1:
        tau = 1 - (1 - tau) ** (moves / burst)
    if moves != burst:
        given.notice(
            "target_update_interval",
            f"is not supported: the targets move at every gradient step, by a tau of {tau:.3g}.",
        )
    given.set("algo.tau", tau, "tau")
