"""Scoring a model over whole episodes."""

import inspect
import warnings
from collections.abc import Callable
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common.mask_reader import MaskReader
from vibe_rl.sb3.common.vec_env.convert import as_vec_env
from vibe_rl.sb3.common.vec_env.vec_monitor import is_monitored

__all__ = ["evaluate_policy"]


def evaluate_policy(
    model: Any,
    env: Any,
    n_eval_episodes: int = 10,
    deterministic: bool = True,
    render: bool = False,
    callback: Callable[[dict[str, Any], dict[str, Any]], Any] | None = None,
    reward_threshold: float | None = None,
    return_episode_rewards: bool = False,
    warn: bool = True,
    use_masking: bool = True,
) -> tuple[Any, Any]:
    """The mean and standard deviation of the return, or lists of the returns and the lengths.

    Where there is a `Monitor`, episodes and rewards are as it saw them. `callback(locals, globals)`
    runs for each environment at each step. A mean that is not above `reward_threshold` raises
    `AssertionError`.
    """
    check_episode_count(n_eval_episodes)
    env = as_vec_env(env, monitor=False)
    is_monitor_wrapped = is_monitored(env)
    if warn and not is_monitor_wrapped:
        warnings.warn(
            "The evaluation environment has no Monitor, so scores include whatever its wrappers "
            "do to rewards and lengths. Wrap it in Monitor first, or pass warn=False.",
            stacklevel=2,
        )
    use_masking = use_masking and _takes_masks(model)

    # Callbacks read these variables by name, so the names are Stable-Baselines3's.
    n_envs = env.num_envs
    # Shares are fixed beforehand, because the first episodes to end are the short ones.
    episode_count_targets = (int(n_eval_episodes) + np.arange(n_envs)) // n_envs
    episode_counts = np.zeros(n_envs, int)
    current_rewards, current_lengths = np.zeros(n_envs), np.zeros(n_envs, int)
    episode_rewards: list[float] = []
    episode_lengths: list[int] = []
    observations, states, dones, infos = env.reset(), None, None, None
    masks = MaskReader(env)
    episode_starts = np.ones(n_envs, bool)
    while playing := np.flatnonzero(episode_counts < episode_count_targets).tolist():
        action_masks = masks(observations, dones, infos) if use_masking else None
        actions, states = model.predict(
            observations,
            state=states,
            episode_start=episode_starts,
            deterministic=deterministic,
            **({} if action_masks is None else {"action_masks": action_masks}),
        )
        new_observations, rewards, dones, infos = env.step(actions)
        current_rewards += rewards
        current_lengths += 1
        for i in playing:
            reward, done, info = rewards[i], dones[i], infos[i]
            if callback is not None:
                callback(locals(), globals())
            if not done:
                continue
            own = {"r": current_rewards[i], "l": current_lengths[i]}
            # A wrapper may report an end that the Monitor does not see, such as a lost life.
            if episode := info.get("episode") if is_monitor_wrapped else own:
                episode_rewards.append(float(episode["r"]))
                episode_lengths.append(int(episode["l"]))
                episode_counts[i] += 1
            current_rewards[i] = current_lengths[i] = 0
        observations, episode_starts = new_observations, np.array(dones, bool)
        if render:
            env.render()

    mean = np.mean(episode_rewards)
    if reward_threshold is not None and not mean > reward_threshold:
        raise AssertionError(f"The mean reward, {mean:.2f}, is not above {reward_threshold:.2f}.")
    if return_episode_rewards:
        return episode_rewards, episode_lengths
    return mean, np.std(episode_rewards)


def check_episode_count(count: Any) -> None:
    if not isinstance(count, int | float | np.integer) or count < 1 or count % 1:
        raise UsageError(f"n_eval_episodes must be a whole number above 0, not {count!r}.")


def _takes_masks(model: Any) -> bool:
    """A script may score its own baseline, whose `predict` knows nothing of masks."""
    parameters = inspect.signature(model.predict).parameters.values()
    return any(p.name == "action_masks" or p.kind is p.VAR_KEYWORD for p in parameters)
