"""Prints Rejax's steady rate on one workload, its gradient steps and its trained parameters.

It is one compiled call, with no evaluation or logging.
"""

import sys
import time

import jax
import rejax

from workloads import PPO, REJAX_BUFFER, Workload, workload


def create(work: Workload) -> rejax.Algorithm:
    common = {"env": work.env, "total_timesteps": work.steps, "eval_freq": work.steps}
    common |= {"num_envs": work.envs}
    if work.algorithm == "ppo":
        return rejax.PPO.create(
            **common,
            agent_kwargs={"activation": "tanh", "hidden_layer_sizes": work.hidden},
            num_steps=work.n_steps,
            num_epochs=PPO["n_epochs"],
            num_minibatches=PPO["n_minibatches"],
            learning_rate=PPO["lr"],
            max_grad_norm=PPO["max_grad_norm"],
            ent_coef=PPO["ent_coef"],
        )
    if work.algorithm == "pqn":
        return rejax.PQN.create(
            **common,
            num_steps=work.n_steps,
            num_epochs=work.ppo["n_epochs"],
            num_minibatches=work.ppo["n_minibatches"],
            learning_rate=work.ppo["lr"],
            max_grad_norm=work.ppo["max_grad_norm"],
        )
    common |= {"buffer_size": REJAX_BUFFER, "fill_buffer": work.warmup, "batch_size": work.batch}
    common |= {"agent_kwargs": {"activation": "relu"}}
    if work.algorithm == "sac":
        return rejax.SAC.create(**common, hidden_layer_sizes=work.hidden, polyak=0.995)
    return rejax.DQN.create(
        **common, learning_rate=1e-3, max_grad_norm=10.0, target_update_freq=1_000, ddqn=True
    )


def main(work: Workload) -> None:
    algorithm = create(work).replace(eval_callback=lambda *_: (), skip_initial_evaluation=True)
    key = jax.random.PRNGKey(0)
    key = key if work.seeds == 1 else jax.random.split(key, work.seeds)
    train = algorithm.train if work.seeds == 1 else jax.vmap(algorithm.train)
    train = jax.jit(train).lower(key).compile()
    start = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    rate = int(state.global_step.sum()) / (time.perf_counter() - start)
    trained = [state.q_ts] if hasattr(state, "q_ts") else [state.actor_ts, state.critic_ts]
    weights = jax.tree.leaves([part.params for part in trained])
    print(rate, int(trained[0].step.max()), sum(x.size for x in weights) // work.seeds)


if __name__ == "__main__":
    main(workload(sys.argv[1]))
