"""Finds the rows that `score_candidates` scores, among an agent's inputs."""

import itertools
from typing import Any

from gymnasium.spaces import Discrete

from vibe_rl.errors import UsageError
from vibe_rl.nn.candidates import Candidates
from vibe_rl.spaces.features import flat_size
from vibe_rl.spaces.masks import MASK_KEY

HELP = "Score each action's row of the observation with one shared network"


def candidates_of(agent: Any, width: int) -> Candidates:
    """For inputs of this `width`. Whatever follows the observation's vector is context."""
    task, config, space = agent.task, agent.config, agent.task.flat_action_space
    if not isinstance(space, Discrete):
        raise UsageError(f"algo.score_candidates needs Discrete actions, not {task.action_space}.")
    clashes = {f"algo.{x}": getattr(config, x, False) for x in ("shared_backbone", "dueling")}
    clashes["an LSTM"] = agent.memory_size and config.recurrent_cell == "lstm"
    clashes["an encoder"] = task.encoder is not None
    if name := next(filter(clashes.get, clashes), None):
        raise UsageError(f"algo.score_candidates cannot be combined with {name}.")
    flags = zip(task.layout.parts, agent.channels.is_image, strict=True)
    parts = [part for part, is_image in flags if not is_image]
    edges = [0, *itertools.accumulate(flat_size(part.space) for part in parts)]
    tables, context = [], []
    for part, span in zip(parts, itertools.pairwise(edges), strict=True):
        if len(part.space.shape) == 2 and part.space.shape[0] == space.n:
            tables.append(span)
        elif part.path[:1] != (MASK_KEY,):
            context.append(span)
    if not tables:
        raise UsageError(
            f"algo.score_candidates needs an array of shape ({space.n}, features) in the "
            f"observation, which is {task.layout.seen_space!s:.200}."
        )
    return Candidates(int(space.n), tuple(tables), (*context, (edges[-1], width)))
