"""Prints SBX's steady rate on one workload, after a few updates that compile it."""

import sys
import time

import sbx
from stable_baselines3.common.env_util import make_vec_env

from workloads import HIDDEN, PPO, WORKLOADS


def rate(name: str) -> float:
    work = WORKLOADS[name]
    batch = work["envs"] * work["n_steps"]
    model = sbx.PPO(
        "MlpPolicy",
        make_vec_env(work["env"], n_envs=work["envs"], seed=0),
        n_steps=work["n_steps"],
        batch_size=batch // PPO["n_minibatches"],
        n_epochs=PPO["n_epochs"],
        learning_rate=PPO["lr"],
        max_grad_norm=PPO["max_grad_norm"],
        ent_coef=PPO["ent_coef"],
        policy_kwargs={"net_arch": list(HIDDEN)},
        seed=0,
    )
    model.learn(4 * batch)
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(work["steps"], reset_num_timesteps=False)
    return (model.num_timesteps - before) / (time.perf_counter() - start)


if __name__ == "__main__":
    print(rate(sys.argv[1]))
