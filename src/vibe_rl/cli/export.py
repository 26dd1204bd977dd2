"""The `export` command."""

import contextlib
import sys
from collections.abc import Sequence
from pathlib import Path

from vibe_rl.arguments import Parser
from vibe_rl.configs.flags import add_encoder_flag, named_encoder
from vibe_rl.errors import UsageError
from vibe_rl.export import export_policy
from vibe_rl.policy.file import policy_file
from vibe_rl.policy.policy import load_policy
from vibe_rl.text import printable


def main(args: Sequence[str], prog: str) -> None:
    parser = Parser(prog=prog, description="Write a policy for use without JAX.")
    add = parser.add_argument
    add("source", metavar="RUN_OR_POLICY", help="a run directory or a policy file")
    add("--format", type=str.lower, choices=("onnx", "torch"),
        help="by default, torch for a .pt or .pth file, and otherwise onnx")  # fmt: skip
    add("--output", metavar="FILE", type=Path, required=True, help="the file to write or replace")
    add("--stochastic", action="store_true", help="also give the parameters of its distribution")
    add_encoder_flag(parser)
    known = parser.parse_args(args)

    path = policy_file(known.source)
    if known.output.resolve() == path.resolve():
        raise UsageError(f"--output would replace the policy {path} itself. Name another file.")
    # What an encoder prints must not mix with the result.
    with contextlib.redirect_stdout(sys.stderr):
        policy = load_policy(path, encoder=named_encoder(known.encoder))
        export_policy(policy, known.output, known.format, stochastic=known.stochastic)
    print(printable(known.output))
