"""The `train` command."""

from collections.abc import Sequence

from vibe_rl.configs.flags import parse_train
from vibe_rl.training import TrainResult, run_training


def main(args: Sequence[str], prog: str) -> None:
    name, config, run_dir = parse_train(args, prog=prog)
    print_result(run_training(name, config, run_dir, bar=True), config.runner.eval_episodes)


def print_result(result: TrainResult, episodes: int) -> None:
    score = result.evaluation
    print(f"run:    {result.run_dir}")
    print(f"steps:  {result.steps:,}")
    print(f"return: {score.mean_return:.2f} +/- {score.std_return:.2f} over {episodes} episodes")
    print(f"policy: {result.run_dir.policy_path}")
