"""The platformer's figures. The status is 1 if one misses its goal.

scores:  how often each preset's final policy finishes episodes that it did not train on
blind:   how often play that ignores the course finishes
timings: each preset's wall time and rate, in turns with Stable-Baselines3 on CartPole
"""

import argparse
import itertools
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from contestants.workloads import PPO, WORKLOADS
from peers import peers_python

EPISODES = 200
BLIND_EPISODES = 400
HOLDS, RESTS = (1, 2, 3, 4, 6, 8, 12, 16), (1, 2, 4, 8, 16)
MIN_RATIO = 7


class Goal(NamedTuple):
    stage: str
    finished: float
    seconds: float


GOALS = {
    "hillside_ppo": Goal("Hillside", 0.9, 120),
    "pipeworks_ppo": Goal("Pipeworks", 0.9, 120),
    "endless_ppo": Goal("Endless", 0.7, 600),
}


def player(stage: str, act: Callable[..., Any], count: int, **options: Any) -> Callable[..., float]:
    """From a script of actions to the share finished by `act(obs, the script's next row)`."""
    import jax

    from vibe_rl.env import make

    env, params = make(f"Platformer-{stage}-v0", **options)
    key = jax.random.key(2**31 - 1)  # Training's keys come from other streams.

    @jax.jit
    def play(script: Any) -> Any:
        def step(carry: Any) -> Any:
            now, obs, state = carry
            action = act(obs, script[now])
            return now + 1, *jax.vmap(env.step, (None, 0, 0, None))(key, state, action, params)[:2]

        def goes_on(carry: Any) -> Any:
            return (carry[0] < params.max_steps) & (carry[2].world.outcome == 0).any()

        start = jax.vmap(env.reset, (0, None))(jax.random.split(key, count), params)
        return (jax.lax.while_loop(goes_on, step, (0, *start))[2].world.outcome == 1).mean()

    shape = params.max_steps, count
    return lambda script=lambda shape: 0: float(play(np.full(shape, script(shape), np.int32)))


def scores(args: argparse.Namespace) -> bool:
    import vibe_rl

    print("| Preset | Decisions | Finished, by seed | Goal |\n|---|---|---|---|")
    passed, limited = True, []
    for name, goal in GOALS.items():
        shares = []
        for seed in range(args.first_seed, args.first_seed + 3):
            with tempfile.TemporaryDirectory() as folder:
                result = vibe_rl.train(name, overrides={"runner.seed": seed}, run_dir=folder)

            def greedy(obs: Any, _: Any, policy: Any = result.policy) -> Any:
                return policy(obs)

            def upright(obs: Any, _: Any, policy: Any = result.policy) -> Any:
                return policy(obs, action_mask=np.tile(np.arange(8) < 6, (EPISODES, 1)))

            shares.append(player(goal.stage, greedy, EPISODES)())
            if goal.stage == "Pipeworks":
                slow = player(goal.stage, greedy, EPISODES, speed_cap=6)
                limited.append((player(goal.stage, upright, EPISODES)(), slow()))
        passed &= min(shares) >= goal.finished
        each = ", ".join(f"{share:.1%}" for share in shares)
        print(f"| `{name}` | {result.steps:,} | {each} | {goal.finished:.0%} |", flush=True)
    no_down, no_speed = np.max(limited, axis=0)
    print(f"\nPipeworks at best: {no_down:.1%} without down, {no_speed:.1%} with speed_cap=6")
    return passed and no_down == no_speed == 0


def blind(args: argparse.Namespace) -> bool:
    print(
        "| Stage | Random | Right | Right, jumping at random | Right, hopping in the best rhythm |"
    )
    print("|---|---|---|---|---|")
    draw, right, hop, passed = np.random.default_rng(0), 2, 5, True

    def rhythm(hold: int, rest: int) -> Callable[..., Any]:
        return lambda shape: np.where(
            np.arange(shape[0])[:, None] % (hold + rest) < hold, hop, right
        )

    for goal in GOALS.values():
        play = player(goal.stage, lambda _, action: action, BLIND_EPISODES)
        shares = [
            play(lambda shape: draw.integers(8, size=shape)),
            play(lambda shape: right),
            play(lambda shape: draw.choice([right, hop], shape)),
            max(play(rhythm(*pair)) for pair in itertools.product(HOLDS, RESTS)),
        ]
        passed &= max(shares) < 0.05
        print(f"| {goal.stage} | {' | '.join(f'{share:.1%}' for share in shares)} |", flush=True)
    return passed


def timings(args: argparse.Namespace) -> bool:
    from vibe_rl.metrics import read_metrics

    python, passed = args.peers_python or peers_python(), True
    print("| Preset | Whole command, s | Decisions a second | SB3 on CartPole, steps/s | Ratio |")
    print("|---|---|---|---|---|")
    for name, goal in GOALS.items():
        theirs = float(output([python, __file__, "sb3"]))
        with tempfile.TemporaryDirectory() as folder:
            run, start = f"{folder}/run", time.perf_counter()
            command = [sys.executable, "-m", "vibe_rl", "train", name, "--run-dir", run]
            output(command, JAX_COMPILATION_CACHE_DIR=f"{folder}/empty-cache")
            seconds = time.perf_counter() - start
            rows = [row for row in read_metrics(run) if "sps" in row]
        # The first fifth holds compiling. The rest includes its evaluations and checkpoints.
        first, last = rows[len(rows) // 5], rows[-1]
        ours = (last["step"] - first["step"]) / (last["wall_time"] - first["wall_time"])
        passed &= seconds <= goal.seconds and ours >= MIN_RATIO * theirs
        figures = f"{seconds:.0f} | {ours:,.0f} | {theirs:,.0f} | {ours / theirs:.1f}"
        print(f"| `{name}` | {figures} |", flush=True)
    return passed


def sb3(args: argparse.Namespace) -> bool:
    """In the peers' Python: the steady rate on ppo-gym, with one thread or all, as is faster."""
    import torch
    from stable_baselines3 import PPO as Model
    from stable_baselines3.common.env_util import make_vec_env

    work, rates = WORKLOADS["ppo-gym-cartpole"], []
    batch = work.envs * work.n_steps
    model = Model(
        "MlpPolicy", make_vec_env(work.env, work.envs), PPO["lr"], work.n_steps,
        batch // PPO["n_minibatches"], PPO["n_epochs"], ent_coef=PPO["ent_coef"],
        max_grad_norm=PPO["max_grad_norm"], seed=0, device="cpu",
    )  # fmt: skip
    for threads in {1, torch.get_num_threads()}:
        torch.set_num_threads(threads)
        model.learn(2 * batch)
        start = time.perf_counter()
        model.learn(16 * batch)
        rates.append(16 * batch / (time.perf_counter() - start))
    print(max(rates))
    return True


def output(command: list[str], **variables: str) -> str:
    done = subprocess.run(command, env=os.environ | variables, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{' '.join(command)} failed:\n{done.stderr}")
    return done.stdout


def main() -> int:
    parts = {part.__name__: part for part in (scores, blind, timings, sb3)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--peers-python", help="a Python that already has Stable-Baselines3")
    args = parser.parse_args()
    return 0 if parts[args.part](args) else 1


if __name__ == "__main__":
    sys.exit(main())
