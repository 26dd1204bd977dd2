"""How every contestant's policy is scored. This module needs only Gymnasium."""

from collections.abc import Callable
from typing import Any

import gymnasium

EPISODES = 100


def score(act: Callable[[Any], Any], env_id: str) -> float:
    """The mean return of `act` on Gymnasium's own environment, where it has one.

    Where episodes report `is_success`, it is the share that succeed.
    """
    env = gymnasium.make(env_id if env_id in gymnasium.registry else f"vibe_rl/{env_id}")
    total, successes = 0.0, []
    for episode in range(EPISODES):
        obs, done = env.reset(seed=episode)[0], False
        while not done:
            obs, reward, terminated, truncated, info = env.step(act(obs))
            total, done = total + float(reward), terminated or truncated
        successes += [float(info["is_success"])] if "is_success" in info else []
    return round((sum(successes) if successes else total) / EPISODES, 4)
