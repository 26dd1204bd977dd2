"""The `train` command."""

import contextlib
import sys
from collections.abc import Sequence

from vibe_rl.configs.flags import named_encoder, parse_train
from vibe_rl.configs.train_config import TrainConfig
from vibe_rl.training import run_training


def main(args: Sequence[str], prog: str) -> None:
    train_and_report(*parse_train(args, prog=prog))


def train_and_report(
    name: str, config: TrainConfig, run_dir: str | None, encoder: str | None
) -> None:
    # What an environment prints must not mix with the result.
    with contextlib.redirect_stdout(sys.stderr):
        result = run_training(name, config, run_dir, encoder=named_encoder(encoder), bar=True)
    score, episodes = result.evaluation, config.runner.eval_episodes
    print(f"run:    {result.run_dir}")
    print(f"steps:  {result.steps:,}")
    print(f"return: {score.mean_return:.2f} +/- {score.std_return:.2f} over {episodes} episodes")
    print(f"policy: {result.run_dir.policy_path}")
