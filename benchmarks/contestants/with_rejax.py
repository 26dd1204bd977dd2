"""Prints Rejax's steady rate on one workload: a compiled run, with no evaluation or logging."""

import sys
import time

import jax
import rejax

from workloads import HIDDEN, PPO, WORKLOADS


def rate(name: str) -> float:
    work = WORKLOADS[name]
    steps = work["steps"]
    common = {"env": work["env"], "total_timesteps": steps, "eval_freq": steps}
    if name.startswith("dqn"):
        algorithm = rejax.DQN.create(
            **common,
            agent_kwargs={"activation": "relu"},
            num_envs=1,
            buffer_size=work["peer_buffer"],
            fill_buffer=1_000,
            batch_size=64,
            learning_rate=1e-3,
            max_grad_norm=10.0,
            target_update_freq=1_000,
            ddqn=True,
        )
    else:
        algorithm = rejax.PPO.create(
            **common,
            agent_kwargs={"activation": "tanh", "hidden_layer_sizes": HIDDEN},
            num_envs=work["envs"],
            num_steps=work["n_steps"],
            num_epochs=PPO["n_epochs"],
            num_minibatches=PPO["n_minibatches"],
            learning_rate=PPO["lr"],
            max_grad_norm=PPO["max_grad_norm"],
            ent_coef=PPO["ent_coef"],
        )
    algorithm = algorithm.replace(eval_callback=lambda *_: (), skip_initial_evaluation=True)
    key = jax.random.PRNGKey(0)
    train = jax.jit(algorithm.train).lower(key).compile()
    start = time.perf_counter()
    state, _ = jax.block_until_ready(train(key))
    return int(state.global_step) / (time.perf_counter() - start)


if __name__ == "__main__":
    print(rate(sys.argv[1]))
