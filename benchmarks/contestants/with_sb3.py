"""Prints Stable-Baselines3's steady rate on Atari, its gradient steps and its trained parameters.

The settings and wrappers are those of RL Baselines3 Zoo. The first iteration is not timed.
"""

import sys
import time

import ale_py
import gymnasium
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_atari_env
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv, VecFrameStack

from workloads import Workload, workload

gymnasium.register_envs(ale_py)
VECTORS = {"in-process": DummyVecEnv, "in-workers": SubprocVecEnv}


def main(work: Workload, vector: str) -> None:
    games = make_atari_env(work.env, work.envs, seed=0, vec_env_cls=VECTORS[vector])
    rollout = work.envs * work.n_steps
    model = PPO(
        "CnnPolicy",
        VecFrameStack(games, 4),
        n_steps=work.n_steps,
        batch_size=rollout // work.ppo["n_minibatches"],
        n_epochs=work.ppo["n_epochs"],
        learning_rate=work.ppo["lr"],
        clip_range=work.ppo["clip_eps"],
        ent_coef=work.ppo["ent_coef"],
        seed=0,
    )
    model.learn(rollout)
    start = time.perf_counter()
    model.learn(work.steps - rollout, reset_num_timesteps=False)
    rate = (work.steps - rollout) / (time.perf_counter() - start)
    updates = next(iter(model.policy.optimizer.state.values()))["step"]
    print(rate, int(updates), sum(x.numel() for x in model.policy.parameters()))
    games.close()


if __name__ == "__main__":
    main(workload(sys.argv[1]), sys.argv[2])
