"""How every contestant's policy is scored. This module needs only Gymnasium."""

from collections.abc import Callable
from typing import Any

import gymnasium

EPISODES = 100


def score(
    act: Callable[[Any], Any], env_id: str, episodes: int = EPISODES, env: Any = None
) -> float:
    """The mean return of `act` on Gymnasium's own environment, where it has one, or on `env`.

    On BitFlip, it is the share of episodes that succeed. An `act` with memory has a method `reset`.
    """
    env_id = env_id.removeprefix("gymnasium:")
    known = ":" in env_id or env_id in gymnasium.registry
    env = env or gymnasium.make(env_id if known else f"vibe_rl/{env_id}")
    total, successes = 0.0, []
    for episode in range(episodes):
        obs, done = env.reset(seed=episode)[0], False
        getattr(act, "reset", list)()
        while not done:
            obs, reward, terminated, truncated, info = env.step(act(obs))
            total, done = total + float(reward), terminated or truncated
        successes += [float(info["is_success"])] if "BitFlip" in env_id else []
    return round((sum(successes) if successes else total) / episodes, 4)
