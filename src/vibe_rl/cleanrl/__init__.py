"""`tools/ppo_speednik.py`: CleanRL's PPO script, in its flags and outputs, over our driver."""

import os
from collections.abc import Sequence

from vibe_rl.cleanrl.flags import explain_unused_flags, parse_flags
from vibe_rl.launch.jax_settings import apply_jax_settings
from vibe_rl.launch.program import status_of
from vibe_rl.metrics import setup_logging

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run the script. The status is 2 for a mistake, 1 for a failure, 128 + N for signal N."""
    return status_of(lambda: _run(argv), alone=argv is None, leaves_files=True)


def _run(argv: Sequence[str] | None) -> None:
    flags = parse_flags(argv)
    setup_logging()
    explain_unused_flags(flags)
    if not flags.cuda:  # JAX reads this as it is imported, which the next call does.
        os.environ["JAX_PLATFORMS"] = "cpu"
    apply_jax_settings()
    from vibe_rl.cleanrl.script import run

    run(flags)
