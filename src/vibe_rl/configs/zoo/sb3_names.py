"""Stable-Baselines3's hyperparameters as our settings, for Zoo files and `vibe_rl.sb3` alike."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from vibe_rl.configs.zoo.sb3_arguments import (
    ON_POLICY,
    SB3_DEFAULTS,
    Arguments,
    Translation,
    class_name,
)
from vibe_rl.configs.zoo.sb3_optimizer import translate_optimizer
from vibe_rl.configs.zoo.sb3_policy import translate_policy
from vibe_rl.configs.zoo.sb3_replay import translate_replay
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
    "use_sde",
)  # fmt: skip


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
    given = Arguments(algorithm, arguments)
    given.set("runner.total_timesteps", total_timesteps, "n_timesteps")
    given.set("algo.conventions", "sb3", None)
    for name, key in (RENAMED | {name: f"algo.{name}" for name in _SAME}).items():
        if name in given.values and name != "learning_rate":
            given.copy(name, key)
    if algorithm in ON_POLICY:
        _on_policy(given, n_envs)
    else:
        translate_replay(given, n_envs, total_timesteps)
    translate_policy(given, policy)
    translate_optimizer(given)
    notice_unused(given)
    return given.result


def _on_policy(given: Arguments, n_envs: int) -> None:
    kind = class_name(given.values.get("rollout_buffer_class") or "RolloutBuffer")
    for name in ("rollout_buffer_class", "rollout_buffer_kwargs"):
        plain = name.endswith("class") and re.fullmatch("(Maskable)?(Dict)?RolloutBuffer", kind)
        if given.values.get(name) and not plain:
            raise given.refusal(name, "is not supported. Remove it to use the built-in buffer.")
    given.set("algo.num_envs", n_envs, "n_envs")
    given.set("algo.rescale_actions", False, None)
    given.copy("learning_rate", "algo.lr")
    given.copy("ent_coef", "algo.ent_coef")
    given.copy("n_steps", "algo.n_steps")
    steps = given.count("n_steps")
    # Their critic's loss is the squared error, and ours is half of it.
    given.set("algo.vf_coef", 2 * given.read("vf_coef", float), "vf_coef")
    if given.read("use_sde", bool) and 0 < given.read("sde_sample_freq", int) < steps:
        given.copy("sde_sample_freq", "algo.sde_sample_freq")
    if given.algorithm == "a2c":
        return
    rollout, size = steps * n_envs, given.count("batch_size")
    minibatches = -(-rollout // size)  # As many gradient steps as theirs, whose last one is short.
    given.set("algo.n_minibatches", minibatches, "batch_size")
    if given.algorithm == "ppo_lstm":
        given.set("algo.sequence_length", min(steps, size), "batch_size")
    if minibatches > 1 and rollout % size:
        given.notice(
            "batch_size",
            f"{size} does not divide the rollout of {rollout} steps: an epoch has {minibatches} "
            f"minibatches of {rollout // minibatches}.",
        )
