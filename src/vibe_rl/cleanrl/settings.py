"""Translates CleanRL's flags into a `TrainConfig`."""

import argparse
import importlib
import re
from typing import Any

from vibe_rl.algorithms import PPOConfig
from vibe_rl.configs import TrainConfig
from vibe_rl.env.registry import registered_ids
from vibe_rl.errors import UsageError
from vibe_rl.options import checked
from vibe_rl.runner import RunnerConfig

_ALGO = {
    "num_envs": "--num-envs",
    "n_steps": "--num-steps",
    "lr": "--learning-rate",
    "n_minibatches": "--num-minibatches",
    "n_epochs": "--update-epochs",
    "max_grad_norm": "--max-grad-norm",
    "target_kl": "--target-kl",
    "gamma": "--gamma",
    "gae_lambda": "--gae-lambda",
    "clip_eps": "--clip-coef",
    "ent_coef": "--ent-coef",
    "vf_coef": "--vf-coef",
}
_RUNNER = {"total_timesteps": "--total-timesteps", "seed": "--seed"}
_SPEEDNIK = "speednik.env_registration"
_KL_MARGIN = 1.5  # Our PPO stops at this multiple of its target; CleanRL stops at the target.


def train_config(flags: argparse.Namespace) -> TrainConfig:
    algo, runner = _values(flags, PPOConfig, _ALGO), _values(flags, RunnerConfig, _RUNNER)
    if algo["target_kl"] is not None:
        algo["target_kl"] /= _KL_MARGIN
    batch = algo["num_envs"] * algo["n_steps"]
    fifth = max(runner["total_timesteps"] // 5, 1)
    return TrainConfig(
        _env_id(flags.env_id),
        PPOConfig(
            **algo,
            lr_schedule="linear" if flags.anneal_lr else "constant",
            clip_vf=algo["clip_eps"] if flags.clip_vloss else None,
            normalize_advantage=flags.norm_adv,
            normalize_obs=True,
            normalize_reward=True,
            cnn_channels=(),  # CleanRL's network is an MLP, whatever it observes.
            conventions="cleanrl",
            rescale_actions=False,
        ),
        RunnerConfig(
            **runner,
            log_interval=batch,
            eval_every=fifth,
            checkpoint_interval=fifth,
            video=flags.capture_video,
        ),
    )


def in_flags(message: str) -> str:
    """A message about the config's fields, with the flags that set them in their place."""
    flags = _ALGO | _RUNNER
    return re.sub(r"\b(?:algo|runner)\.(\w+)", lambda found: flags.get(found[1], found[0]), message)


def _values(flags: argparse.Namespace, kind: type, names: dict[str, str]) -> dict[str, Any]:
    return {
        field: checked(kind, field, getattr(flags, flag[2:].replace("-", "_")), flag)
        for field, flag in names.items()
    }


def _env_id(given: str) -> str:
    """Speednik's own environment if that game is installed, and otherwise our stage."""
    namespace, _, stage = given.partition("/")
    if namespace != "speednik":
        return given
    try:
        importlib.import_module(_SPEEDNIK)
    except Exception as error:  # Whatever is wrong with the game, ours can stand in.
        absent = isinstance(error, ModuleNotFoundError) and error.name == "speednik"
        why = "is not installed" if absent else f"does not import ({error!r:.120})"
    else:
        return f"{_SPEEDNIK}:{given}"  # With the module, so that `resume` and `eval` find it too.
    prefix = "Platformer-"
    built_in = [name.removeprefix(prefix) for name in registered_ids() if name.startswith(prefix)]
    if stage not in built_in:
        offer = ", ".join(f"speednik/{name}" for name in built_in)
        raise UsageError(
            f"speednik {why}, and vibe-rl has no stage {stage!r}. Choose from {offer}."
        )
    print(f"speednik {why}, so vibe-rl's own {prefix}{stage} is used.", flush=True)
    return prefix + stage
