"""Whether priorities find a rare reward sooner, and what each kind of replay costs as it grows.

The status is 1 if they do not, or if a buffer ten times as large is over 1.5 times as slow.
"""

import statistics
import sys
import tempfile
import time
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete

import vibe_rl
from vibe_rl.accel.dispatch import dispatch_inline
from vibe_rl.algorithms import DQNConfig
from vibe_rl.configs import TrainConfig
from vibe_rl.env import make
from vibe_rl.runner import RunnerConfig
from vibe_rl.runner.plan import planned

STATES, BUDGET, SEEDS = 10, 100_000, 10
SIZES = 100_000, 1_000_000


class Chain:
    """The blind cliff walk (Schaul et al. 2016): a wrong action ends it, and only the end pays."""

    def default_params(self) -> None:
        return None

    def observation_space(self, params: None) -> Discrete:
        return Discrete(STATES + 1)

    def action_space(self, params: None) -> Discrete:
        return Discrete(2)

    def reset(self, key: jax.Array, params: None) -> Any:
        return jnp.int32(0), jnp.int32(0)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array, params: None) -> Any:
        right = action == state % 2
        won = right & (state == STATES - 1)
        return state + 1, state + 1, won.astype(jnp.float32), won | ~right, False, {}


def steps_to_solve(replay: Any, seed: int) -> int:
    """Training acts at random, so with one seed both kinds of replay hold the same steps."""
    algo = DQNConfig(
        hidden_sizes=(64,),
        gamma=0.9,
        batch_size=32,
        train_freq=4,
        target_update_freq=100,
        epsilon_end=1.0,
        replay=replay,
    )
    runner = RunnerConfig(
        total_timesteps=BUDGET, seed=seed, eval_every=100, log_interval=100, plot=False
    )

    def stop_if_solved(point: Any) -> None:
        if point.metrics.get("eval_return") == 1:
            point.stop()

    with tempfile.TemporaryDirectory() as folder:
        config = TrainConfig("", algo, runner)
        return vibe_rl.train(config, env=Chain(), callbacks=stop_if_solved, run_dir=folder).steps


def turns(replay: Any, size: int) -> Iterator[float]:
    """The bytes of a full buffer, and then the seconds of one chunk after another."""
    algo = DQNConfig(hidden_sizes=(64, 64), replay=replay, train_freq=4)
    # The warm-up fills the buffer.
    runner = RunnerConfig(
        total_timesteps=10**8, buffer_size=size, warmup_steps=size, checkpoint_interval=0
    )
    with planned(make("BitFlip-v0"), algo, runner) as plan:
        collector, state = plan.collector, plan.collector.initial_state()
    count = 2_000
    for start in range(0, sys.maxsize, count):
        began = time.perf_counter()
        state, _ = collector.advance(state, start, count)
        if start * plan.batch > size + count * plan.batch:
            yield time.perf_counter() - began
        elif start == 0:
            yield sum(x.nbytes for x in jax.tree.leaves(state.agent.learner.replay))


def main() -> int:
    dispatch_inline()  # As the command line does.
    print("| Replay | Median steps to solve the chain | Each seed |\n|---|---|---|")
    medians = []
    for replay in ("uniform", "prioritized"):
        steps = [steps_to_solve(replay, seed) for seed in range(SEEDS)]
        medians.append(statistics.median(steps))
        print(f"| `{replay}` | {medians[-1]:,.0f} | {'; '.join(f'{x:,}' for x in steps)} |")
    passed = medians[1] < medians[0]

    print("\n| Replay | µs a gradient step | At ten times the size | Bytes a slot |")
    print("|---|---|---|---|")
    for replay in ("uniform", "prioritized", "hindsight"):
        players = [turns(replay, size) for size in SIZES]
        stored = [next(player) for player in players][1] / SIZES[1]
        pairs = [[next(player) for player in players] for _ in range(20)]
        each = statistics.median(small for small, _ in pairs) / 2_000
        ratio = statistics.median(large / small for small, large in pairs)
        print(f"| `{replay}` | {each * 1e6:.0f} | {ratio:.2f} times | {stored:.1f} |", flush=True)
        passed &= ratio < 1.5
    return 0 if passed else 1


if __name__ == "__main__":
    sys.exit(main())
