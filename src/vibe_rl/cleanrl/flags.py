"""CleanRL's flags and defaults. Numbers stay text until `settings.py` checks them."""

import argparse
import logging
from collections.abc import Sequence

from vibe_rl.arguments import Parser

log = logging.getLogger("vibe_rl")

_FLAGS: dict[str, tuple[object, str]] = {
    "env-id": ("speednik/Hillside-v0", "the environment; any id of vibe-rl's or Gymnasium's"),
    "exp-name": ("ppo_speednik", "part of the run folder's name"),
    "seed": (1, "seed of all the run's randomness"),
    "total-timesteps": (500_000, "the budget, summed over all environments"),
    "num-envs": (4, "environments side by side"),
    "num-steps": (128, "steps of each environment in a rollout"),
    "learning-rate": (2.5e-4, "Adam's learning rate"),
    "anneal-lr": (True, "let the learning rate fall to 0 over the budget"),
    "num-minibatches": (4, "minibatches in an epoch"),
    "update-epochs": (4, "passes over each rollout"),
    "max-grad-norm": (0.5, "largest global gradient norm"),
    "target-kl": (None, "end an update once approx_kl is above this"),
    "gamma": (0.99, "discount"),
    "gae-lambda": (0.95, "lambda of the advantage estimate"),
    "norm-adv": (True, "standardise advantages in each minibatch"),
    "clip-coef": (0.2, "how far the probability ratio may move from 1"),
    "clip-vloss": (True, "hold values within the same distance"),
    "ent-coef": (0.01, "weight of the entropy bonus"),
    "vf-coef": (0.5, "weight of the critic's loss"),
    "track": (False, "log to Weights & Biases too"),
    "wandb-project-name": ("cleanRL", "the Weights & Biases project"),
    "wandb-entity": (None, "the Weights & Biases team"),
    "capture-video": (False, "film an episode at each of five evaluations"),
    "cuda": (True, "use a GPU if JAX has one"),
    "torch-deterministic": (True, "has no effect, as torch takes no part in training"),
}


def parse_flags(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = Parser(
        prog="ppo_speednik.py",
        description="PPO with normalised observations and rewards, under CleanRL's flags.",
    )
    for name, (default, meaning) in _FLAGS.items():
        action = argparse.BooleanOptionalAction if isinstance(default, bool) else "store"
        shown = f"{meaning} (default: %(default)s)"
        parser.add_argument(f"--{name}", default=default, action=action, help=shown)
    flags = parser.parse_args(argv)
    if flags.wandb_entity == "None":  # How CleanRL's parser spells the default.
        flags.wandb_entity = None
    return flags


def explain_unused_flags(flags: argparse.Namespace) -> None:
    reasons = {"torch-deterministic": "torch takes no part in training"}
    if not flags.track:
        reasons |= dict.fromkeys(("wandb-project-name", "wandb-entity"), "--track is not given")
    for name, reason in reasons.items():
        if getattr(flags, name.replace("-", "_")) != _FLAGS[name][0]:
            log.warning("The setting of --%s has no effect: %s.", name, reason)
