"""The `resume` command."""

from collections.abc import Sequence

from vibe_rl.arguments import Parser
from vibe_rl.cli.train import train_and_report
from vibe_rl.configs.flags import add_encoder_flag, split_settings
from vibe_rl.configs.layers import dotted
from vibe_rl.configs.overrides import override, resolve
from vibe_rl.errors import UsageError
from vibe_rl.run_dir import RunDir


def main(args: Sequence[str], prog: str) -> None:
    parser = Parser(
        prog=prog,
        usage="%(prog)s RUN [--runner.total_timesteps N] [--runner.FIELD VALUE]",
        description="Continue a run from its latest checkpoint. A larger budget extends it. "
        "Intervals and outputs may change; settings that shape the training may not.",
    )
    parser.add_argument("run", metavar="RUN", help="a run directory")
    add_encoder_flag(parser)
    rest, settings = split_settings(args, presets=False)
    known = parser.parse_args(rest)
    run = RunDir.at(known.run)
    if not run.config_path.is_file():
        raise UsageError(f"{run} is not a run directory: it has no config.json.")
    record = run.load_config()
    # Not VIBE_RL_* variables: the run has its own settings, whichever shell resumes it.
    name, config, _ = resolve(None, [record], encoder=bool(known.encoder))
    if place := dotted(record).get("runner.checkpoint_dir"):
        settings = {"runner.checkpoint_dir": run / str(place)} | settings
    if not config.env_id:
        raise UsageError(
            f"{run} was trained on an environment object. Repeat its vibe_rl.train call with "
            "overrides={'runner.resume': True}."
        )
    config = override(config, {**settings, "runner.resume": True}, scale=False)
    train_and_report(name, config, str(run), known.encoder)
