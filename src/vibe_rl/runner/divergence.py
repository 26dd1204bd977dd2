"""Finds the first NaN or infinity in a chunk, and names its source and a cure."""

from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from gymnasium.spaces import Box

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.common.neural import NeuralAgent
from vibe_rl.runner.report import Fault, Report
from vibe_rl.spaces.features import flat_size
from vibe_rl.spaces.layout import unpacked
from vibe_rl.spaces.precision import LARGE_REWARD, NEARLY_HUGE, entry_name, too_large
from vibe_rl.types import PyTree

_SOURCES = {
    Fault.OBSERVATION: "an observation",
    Fault.REWARD: "a reward",
    Fault.ACTION: "an action",
}
_CHECK = "Check the environment."
_LARGE_OBSERVATION = 1e6
_RATES = ("lr", "actor_lr", "critic_lr", "alpha_lr")


def first_non_finite(
    report: Report, policy: PyTree, count: int, agent: Agent
) -> tuple[int, str] | None:
    """The step within the chunk of the earliest NaN or infinity, and its source in words."""
    batch = agent.rollout_steps * agent.task.num_envs
    found: list[tuple[int, str, Fault | None]] = []
    if report.fault is not None:
        found.append((report.fault[0], _SOURCES[report.fault[1]], report.fault[1]))
    for name in sorted(report.metrics, key=lambda name: "loss" not in name):
        if len(bad := np.flatnonzero(~np.isfinite(report.metrics[name]))):
            found.append(((int(bad[0]) + 1) * batch, f"the loss ({name})", None))
    if not all(np.isfinite(np.asarray(x)).all() for x in jax.tree.leaves(policy)):
        found.append((count * batch, "the weights", None))
    if not found:
        return None
    step, source, fault = min(found, key=lambda item: item[0])
    return step, f"{source}. {_explanation(fault, report, policy, agent)}"


def _explanation(fault: Fault | None, report: Report, policy: PyTree, agent: Agent) -> str:
    name, value = _largest_entry(report, agent)
    reward = _largest_return(report)
    if fault is Fault.REWARD:
        return _huge_return(reward) if reward > NEARLY_HUGE else _CHECK
    if fault is Fault.OBSERVATION and not np.isfinite(value):
        return f"{name} is {value}. {_CHECK}"
    # A table only sorts observations into cells, so it takes any that float32 can hold.
    if fault is Fault.OBSERVATION or isinstance(agent, NeuralAgent):
        if NEARLY_HUGE < abs(value) < np.inf:
            return too_large(name, value)
        if fault is Fault.OBSERVATION:
            return _CHECK
        if overflowed := _overflowed_entry(policy, agent):
            return f"{overflowed} was too large to normalise. Scale it down in the environment."
    if reward > NEARLY_HUGE:
        return _huge_return(reward)
    facts = [f"{name} reaches {value:.3g}."] if _LARGE_OBSERVATION < abs(value) < np.inf else []
    facts += [f"A return reaches {reward:.3g}."] if reward > LARGE_REWARD else []
    cures = ", or ".join(_cures(agent))
    return " ".join([*facts, f"Learning diverged. Try {cures}." if cures else "Learning diverged."])


def _huge_return(size: float) -> str:
    return (
        f"A return reaches {size:.3g}, which is too large to compute with in float32. "
        "Scale the rewards down in the environment, to about 1."
    )


def _cures(agent: Agent) -> Iterator[str]:
    """Only what this algorithm has, and this run does not use already."""
    config = agent.config
    if isinstance(agent, NeuralAgent):
        if agent.task.optimizer is not None:
            yield "a lower learning rate in the optimizer that you passed"
        elif rates := [f"algo.{name}" for name in _RATES if getattr(config, name, 0)]:
            yield f"a lower learning rate ({', '.join(rates)})"
        if not config.normalize_obs and agent.channels.continuous.any():
            yield "normalised observations (algo.normalize_obs)"
    if not getattr(config, "normalize_reward", True):
        yield "normalised rewards (algo.normalize_reward)"
    elif not agent.scales_rewards:
        yield "smaller rewards in the environment"


def _largest_entry(report: Report, agent: Agent) -> tuple[str, float]:
    """Of the latest observations. Only one that overflows float32 outranks a NaN or an infinity."""
    found = [(0.0, "obs", 0.0)]
    for obs in report.observations:
        for part, values in zip(agent.task.layout.parts, unpacked(obs).parts, strict=True):
            if isinstance(part.space, Box) and (flat := _on_host(values)).size:
                sizes = np.where(np.isfinite(flat), np.abs(flat), np.finfo(np.float32).max)
                at = int(sizes.argmax())
                found.append((sizes[at], entry_name(part, at % part.space.low.size), flat[at]))
    return max(found, key=lambda item: item[0])[1:]


def _largest_return(report: Report) -> float:
    ended = report.episodes.get("episode_return", ())
    sizes = np.abs(np.concatenate([ended, _on_host(report.open_returns)]))
    return float(sizes[np.isfinite(sizes)].max(initial=0))


def _overflowed_entry(policy: PyTree, agent: Agent) -> str | None:
    """A normaliser remembers a huge value that the observations no longer show."""
    normalizer = getattr(policy, "normalizer", None)
    if normalizer is None or not isinstance(agent, NeuralAgent):
        return None
    pairs = zip(agent.task.layout.parts, agent.channels.is_image, strict=True)
    parts = [part for part, is_image in pairs if not is_image]
    entries = [(part, at) for part in parts for at in range(flat_size(part.space))]
    bad = np.flatnonzero(~np.isfinite(np.asarray(normalizer.var)))
    return entry_name(*entries[bad[0]]) if bad.size else None


def _on_host(values: Any) -> np.ndarray:
    """Flat float64. Of an array that several processes share, it is this one's part."""
    if isinstance(values, jax.Array) and not values.is_fully_addressable:
        values = np.concatenate([shard.data for shard in values.addressable_shards])
    return np.asarray(values, float).ravel()
