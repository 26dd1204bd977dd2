"""Prints the score of Stable-Baselines3's defaults. Arguments: algorithm, id, steps and seed."""

import sys
from typing import Any

import stable_baselines3
import torch

from scoring import score


def main(algorithm: str, env_id: str, steps: str, seed: str) -> None:
    torch.set_num_threads(1)
    model = getattr(stable_baselines3, algorithm.upper())("MlpPolicy", env_id, seed=int(seed))
    model.learn(int(steps))

    def act(obs: Any) -> Any:
        action = model.predict(obs, deterministic=True)[0]
        return action.item() if action.ndim == 0 else action

    print(score(act, env_id))


if __name__ == "__main__":
    main(*sys.argv[1:])
