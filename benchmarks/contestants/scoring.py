"""How every contestant's policy is scored. This module needs only Gymnasium."""

from collections.abc import Callable
from typing import Any

import gymnasium

EPISODES = 100


def score(act: Callable[[Any], Any], env_id: str) -> float:
    """The mean return of `act` on Gymnasium's own environment, where it has one."""
    env = gymnasium.make(env_id if env_id in gymnasium.registry else f"vibe_rl/{env_id}")
    total = 0.0
    for episode in range(EPISODES):
        obs, done = env.reset(seed=episode)[0], False
        while not done:
            obs, reward, terminated, truncated, _ = env.step(act(obs))
            total, done = total + float(reward), terminated or truncated
    return round(total / EPISODES, 4)
