"""Prints SBX's steady rate on one workload, its gradient steps and its trained parameters.

A few updates come first, to compile it.
"""

import sys
import time

import jax
import sbx
from stable_baselines3.common.env_util import make_vec_env

from workloads import PPO, Workload, workload


def main(work: Workload) -> None:
    batch = work.envs * work.n_steps
    model = sbx.PPO(
        "MlpPolicy",
        make_vec_env(work.env, n_envs=work.envs, seed=0),
        n_steps=work.n_steps,
        batch_size=batch // PPO["n_minibatches"],
        n_epochs=PPO["n_epochs"],
        learning_rate=PPO["lr"],
        max_grad_norm=PPO["max_grad_norm"],
        ent_coef=PPO["ent_coef"],
        policy_kwargs={"net_arch": list(work.hidden)},
        seed=0,
    )
    model.learn(4 * batch)
    before, start = model.num_timesteps, time.perf_counter()
    model.learn(work.steps - before, reset_num_timesteps=False)
    rate = (model.num_timesteps - before) / (time.perf_counter() - start)
    actor, critic = model.policy.actor_state, model.policy.vf_state
    weights = jax.tree.leaves((actor.params, critic.params))
    print(rate, int(actor.step), sum(x.size for x in weights))


if __name__ == "__main__":
    main(workload(sys.argv[1]))
