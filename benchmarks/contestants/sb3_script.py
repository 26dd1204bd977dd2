"""One CartPole script with Zoo's settings, on the package that its argument names.

It prints the mean return of 100 greedy episodes, then the seconds up to the end of training.
"""

import importlib
import sys
import time


def main(package: str, seed: str) -> None:
    start = time.perf_counter()
    library = importlib.import_module(package)
    make_vec_env = importlib.import_module(f"{package}.common.env_util").make_vec_env
    evaluate_policy = importlib.import_module(f"{package}.common.evaluation").evaluate_policy

    model = library.PPO(
        "MlpPolicy",
        make_vec_env("CartPole-v1", n_envs=8, seed=int(seed)),
        n_steps=32,
        batch_size=256,
        gae_lambda=0.8,
        gamma=0.98,
        n_epochs=20,
        learning_rate=lambda remaining: 1e-3 * remaining,
        clip_range=lambda remaining: 0.2 * remaining,
        seed=int(seed),
    )
    model.learn(100_000)
    seconds = time.perf_counter() - start
    envs = make_vec_env("CartPole-v1", n_envs=20, seed=1000)
    print(evaluate_policy(model, envs, n_eval_episodes=100)[0], seconds)


if __name__ == "__main__":
    main(*sys.argv[1:])
