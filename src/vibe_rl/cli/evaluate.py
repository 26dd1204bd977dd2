"""The `eval` command."""

import contextlib
import json
import math
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from vibe_rl.arguments import Parser
from vibe_rl.configs.flags import (
    add_encoder_flag,
    add_env_kwargs_flag,
    add_wrappers_flag,
    named_encoder,
    named_wrappers,
    parse_env_kwargs,
)
from vibe_rl.datasets.npz import write_npz
from vibe_rl.datasets.tape import Tape
from vibe_rl.env.frame_stack import stack_frames
from vibe_rl.env.user_modules import users_code
from vibe_rl.errors import NonFiniteError, UsageError
from vibe_rl.files import check_writable
from vibe_rl.policy.file import policy_file, read_policy
from vibe_rl.run_dir import RunDir
from vibe_rl.runner.collect.host_env import HostEnv, open_env
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.environment_record import check_trained_on
from vibe_rl.runner.evaluator import Evaluator
from vibe_rl.runner.space_checks import check_same_spaces
from vibe_rl.runner.video import VideoRecorder
from vibe_rl.text import printable, shown_number


def main(args: Sequence[str], prog: str) -> None:
    parser = Parser(
        prog=prog,
        description="Play episodes. By default they are those of the run's own evaluation.",
    )
    add = parser.add_argument
    add("source", metavar="RUN_OR_POLICY", help="a run directory or a policy file")
    add("--episodes", metavar="N", help="how many to play")
    add("--seed", metavar="N", help="chooses the episodes")
    add("--max-steps", metavar="N", help="where to cut an episode")
    add("--env-id", metavar="ID", help="play on another environment with the same spaces")
    add_env_kwargs_flag(parser)
    add_wrappers_flag(parser)
    add("--stochastic", action="store_true", help="sample actions, as training does")
    add("--video", action="store_true", help="also film one episode")
    add("--record", metavar="FILE.npz", type=Path, help="write the episodes as a new data set")
    add("--json", action="store_true", help="print the result as JSON")
    add_encoder_flag(parser)
    known = parser.parse_args(args)

    if known.record is not None:
        _check_recording(known.record)
    path = policy_file(known.source)
    agent, weights, origin = read_policy(path, named_encoder(known.encoder))
    episodes = _number(known.episodes, "--episodes", "eval_episodes", origin.eval_episodes)
    seed = _number(known.seed, "--seed", "seed", origin.seed)
    max_steps = _number(known.max_steps, "--max-steps", "eval_max_steps", origin.eval_max_steps)
    own = origin.eval_env or origin.env
    own = origin.env if own.id != known.env_id == origin.env_id else own
    wrappers = named_wrappers(known.env_wrappers)
    recipe = own.changed(known.env_id, parse_env_kwargs(known.env_kwargs), wrappers)
    if not (env_id := recipe.id):
        raise UsageError(f"{path} was trained on an environment object. Name one with --env-id.")

    with users_code(), contextlib.ExitStack() as stack:
        made, params = recipe.make()
        env = open_env(stack_frames(made, params, origin.frame_stack), params, agent.task.obs_keys)
        if isinstance(env, HostEnv):
            stack.callback(env.close)
        check_same_spaces(agent.task, env, env_id, "the policy")
        named = known.env_id or known.env_kwargs or known.env_wrappers or origin.eval_env
        check_trained_on(origin, agent.task, env, own=not named)
        recorder = (
            VideoRecorder(env, agent, seed, stochastic=known.stochastic) if known.video else None
        )
        tape = Tape(agent.task.layout, agent.task.action_space) if known.record else None
        score = Evaluator(
            env,
            agent,
            episodes=episodes,
            max_steps=max_steps,
            seed=seed,
            stochastic=known.stochastic,
            tape=tape,
        )(weights)
        if not math.isfinite(score.mean_return):
            raise NonFiniteError(f"A reward from {env_id} was a NaN or an infinity.")
        result = {**score.metrics._asdict(), "episodes": episodes, **score.info}
        if tape is not None:
            write_npz(known.record, tape.arrays())
            result["dataset"] = str(known.record)
        if recorder is not None:
            result["video"] = str(_video_path(path, origin.step))
            recorder.record(weights, Path(result["video"]))

    if known.json:
        print(json.dumps(result))
        return
    print(f"return: {score.mean_return:.2f} +/- {score.std_return:.2f} over {episodes} episodes")
    print(f"length: {score.mean_length:.1f}")
    for name, value in score.info.items():
        print(f"{printable(name)}: {shown_number(value, 6)}")
    if tape is not None:
        print(f"dataset: {printable(known.record)}")
    if recorder is not None:
        print(f"video:  {printable(result['video'])}")


def _check_recording(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise UsageError(f"--record writes an .npz file, but is given {path}.")
    if os.path.lexists(path):
        raise UsageError(f"--record would replace {path}. Delete it, or name another file.")
    check_writable(path)


def _number(text: str | None, flag: str, field: str, default: Any) -> Any:
    """A flag's value, held to the limits of the `RunnerConfig` field that it stands for."""
    setting: dict[str, Any] = {field: default if text is None else text}
    try:
        return getattr(RunnerConfig(**setting), field)
    except UsageError as error:
        raise UsageError(str(error).replace(f"runner.{field}", flag)) from None


def _video_path(policy: Path, step: int) -> Path:
    """In the run's videos if the policy is part of a run, and otherwise in ./videos."""
    in_run = policy.absolute().parent.name == "artifacts"
    root = policy.parent.parent if policy.parent.name else Path("..")
    return RunDir.at(root if in_run else ".").video_path(step)
