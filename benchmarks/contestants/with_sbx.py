"""Prints SBX's steady rate on one workload, its gradient steps and its trained parameters.

A few updates come first, to compile it.
"""

import sys
import time
from typing import Any

import jax
import sbx
from stable_baselines3.common.env_util import make_vec_env

from workloads import PPO, Workload, workload


def create(work: Workload) -> Any:
    batch, envs = work.envs * work.n_steps, make_vec_env(work.env, n_envs=work.envs, seed=0)
    if work.algorithm != "ppo":
        return getattr(sbx, work.algorithm.upper())(
            "MlpPolicy",
            envs,
            batch_size=work.batch,
            buffer_size=work.buffer,
            learning_starts=work.warmup,
            policy_kwargs={"net_arch": list(work.hidden)},
            seed=0,
        )
    return sbx.PPO(
        "MlpPolicy",
        envs,
        n_steps=work.n_steps,
        batch_size=batch // PPO["n_minibatches"],
        n_epochs=PPO["n_epochs"],
        learning_rate=PPO["lr"],
        max_grad_norm=PPO["max_grad_norm"],
        ent_coef=PPO["ent_coef"],
        policy_kwargs={"net_arch": list(work.hidden)},
        seed=0,
    )


def main(work: Workload) -> None:
    model, replays = create(work), work.algorithm != "ppo"
    model.learn(work.warmup + 50 if replays else 4 * work.envs * work.n_steps)
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(work.steps - before, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - start)
    names = "qf_state", "qf1_state", "qf2_state", "vf_state"
    critics = [getattr(model.policy, name) for name in names if hasattr(model.policy, name)]
    weights = jax.tree.leaves([part.params for part in (model.policy.actor_state, *critics)])
    print(rate, int(critics[0].step), sum(x.size for x in weights))


if __name__ == "__main__":
    main(workload(sys.argv[1]))
