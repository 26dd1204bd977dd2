"""One run of the script, from its flags to its `.pt` file."""

import argparse
import dataclasses
import importlib.util
import itertools
import os
import re
import time
from pathlib import Path

from vibe_rl.cleanrl.agent_file import write_agent
from vibe_rl.cleanrl.reporter import Reporter, print_safely
from vibe_rl.cleanrl.settings import in_flags, train_config
from vibe_rl.errors import UsageError
from vibe_rl.extras import require
from vibe_rl.training import train

AGENT_FILE = "ppo_speednik.pt"


def run(flags: argparse.Namespace) -> None:
    try:
        config = train_config(flags)
        if flags.track:
            require("wandb", "--track")
        folder = _new_folder(flags.env_id, flags.exp_name, config.runner.seed)
        with Reporter(folder, flags, dataclasses.asdict(config)) as reporter:
            result = train(config, callbacks=reporter, run_dir=folder)
    except UsageError as error:
        raise UsageError(in_flags(str(error))) from None
    elsewhere = f"The policy is {result.run_dir.policy_path}."
    if importlib.util.find_spec("torch") is None:
        print_safely(
            f"torch is not installed, so {AGENT_FILE} is not written; `uv sync --group train` "
            f"installs it. {elsewhere}"
        )
        return
    try:
        write_agent(result.policy, folder / AGENT_FILE)
    except UsageError as error:
        print_safely(f"{AGENT_FILE} is not written. {error} {elsewhere}")
    else:
        print_safely(f"model saved to {folder / AGENT_FILE}")


def _new_folder(env_id: str, exp_name: str, seed: int) -> Path:
    """CleanRL's name for a run, as one folder that does not exist yet."""
    words = (re.sub(r"[^\w.+=-]+", "_", word, flags=re.ASCII)[:80] for word in (env_id, exp_name))
    stem = f"{'__'.join(words).lstrip('.-')}__{seed}__"
    folders = (Path("runs") / f"{stem}{second}" for second in itertools.count(int(time.time())))
    return next(folder for folder in folders if not os.path.lexists(folder))
