"""A newcomer's whole program in Rejax: PPO on CartPole for 100,000 steps, with one evaluation."""

import jax
import rejax

algorithm = rejax.PPO.create(
    env="CartPole-v1",
    total_timesteps=100_000,
    eval_freq=100_000,
    num_envs=4,
    num_steps=128,
    num_epochs=4,
    num_minibatches=4,
    agent_kwargs={"activation": "tanh"},
    skip_initial_evaluation=True,
)
_, (_, returns) = jax.jit(algorithm.train)(jax.random.PRNGKey(0))
print(float(returns.mean()))
