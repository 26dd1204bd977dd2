"""An update's metrics, under the keys and with the meanings of Stable-Baselines3's logger."""

import math
from typing import Any

import jax
import numpy as np

from vibe_rl.configs.zoo.sb3_arguments import SOFT
from vibe_rl.nn.gsde import StateDependentActor
from vibe_rl.sb3.learning.session import Session
from vibe_rl.sb3.learning.state import ModelState


def recorded_update(model: ModelState, session: Session) -> None:
    """Run the update that is due, and record it with the model's logger."""
    is_soft, record = model.algorithm in SOFT, model.logger.record
    log_alpha = float(session.state.learner.training.log_alpha) if is_soft else 0.0
    metrics = session.update(model._to_learn_from)
    if "epsilon" in metrics:
        record("rollout/exploration_rate", model._exploration_now())  # type: ignore[attr-defined]
    if not (updates := int(metrics["updates"])):
        return
    values = {tag: x * metrics[name] for name, (tag, x) in model.metric_names.items()}
    values["train/learning_rate"] = float(model._now("learning_rate"))
    if model.on_policy:
        values |= _actor_critic(session, metrics)
    if "clip_range" in model.tunable:
        updates = _epochs(session.plan.agent.config, updates)
        ranges = {name: model._now(name) for name in ("clip_range", "clip_range_vf")}
        values |= {f"train/{name}": float(x) for name, x in ranges.items() if x is not None}
    if is_soft:
        values |= _temperature(session, metrics, log_alpha)
    if "train/critic_loss" in values and model.algorithm != "tqc":  # Theirs is a sum over critics.
        values["train/critic_loss"] *= session.plan.agent.config.n_critics
    if session.plan.agent.holds_noise:
        parts = jax.tree.leaves(session.state.policy.network, is_leaf=_has_sde)
        values["train/std"] = float(np.mean(next(filter(_has_sde, parts)).std))
    model._n_updates += updates
    record("train/n_updates", model._n_updates, exclude="tensorboard")
    for tag, value in values.items():
        record(tag, value)


def _has_sde(part: Any) -> bool:
    return isinstance(part, StateDependentActor)


def _actor_critic(session: Session, metrics: dict[str, float]) -> dict[str, float]:
    values = {"train/explained_variance": metrics["explained_variance"]}
    if (log_std := session.state.policy.network.log_std) is not None:
        values["train/std"] = float(np.exp(np.asarray(log_std)).mean())
    return values


def _epochs(config: Any, steps: int) -> int:
    """Those that were begun. A minibatch that `target_kl` stops at takes no step."""
    return min(steps // config.n_minibatches + 1, config.n_epochs)


def _temperature(session: Session, metrics: dict[str, float], before: float) -> dict[str, float]:
    """Of the temperature that the steps used, which moves almost evenly within a burst."""
    agent: Any = session.plan.agent
    if not agent.config.autotune_alpha:
        return {}
    steps = metrics["updates"]
    after = float(session.state.learner.training.log_alpha)
    log_alpha = before + (after - before) * (steps - 1) / (2 * steps)
    target = session.floats.get("target_entropy", agent.config.target_entropy)
    excess = metrics["entropy"] - (-agent.action_size if target is None else target)
    return {"train/ent_coef": math.exp(log_alpha), "train/ent_coef_loss": log_alpha * excess}
