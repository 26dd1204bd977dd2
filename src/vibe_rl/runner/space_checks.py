"""Whether an agent and an environment read the spaces alike, and as the user expects."""

import logging
from typing import Any

import numpy as np
from gymnasium.spaces import Box

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.common.neural import NeuralAgent
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.spaces.actions import bounded
from vibe_rl.spaces.features import image_axes, pixel_max
from vibe_rl.spaces.layout import device_dtype, leaves
from vibe_rl.spaces.masks import MASK_KEY, choices

log = logging.getLogger("vibe_rl")

_PICTURE_SIDE = 32
_WIDE_BOUNDS = (
    20  # From here up, a range is more often a formality than the size of useful actions.
)


def check_same_spaces(expected: Any, env: JaxEnv | HostEnv, name: str, owner: str) -> None:
    """Refuse an environment on which a policy made for `expected` cannot act."""
    wanted, found = ({p.name: p.space for p in side.layout.parts} for side in (expected, env))
    if odd := sorted(wanted.keys() ^ found.keys()):
        raise UsageError(
            f"The observation spaces of {name} and {owner} differ in the keys "
            f"{', '.join(repr(key) for key in odd if key)}."
        )
    pairs = [("action space", expected.action_space, env.action_space)]
    for key, space in wanted.items():
        # Observations outside the old bounds still work; actions on another scale do not.
        if not _read_alike(space, found[key]):
            pairs.append((f"observation space{key and f' under {key!r}'}", space, found[key]))
    for role, old, new in pairs:
        if old != new:
            raise UsageError(f"The {role} of {name} is {new}, but {owner} has {old}.")
    if expected.masked and not env.masked:
        log.warning(
            "Training had action masks, but %s gives none. The policy may choose actions that "
            "they forbade, of which it has learned nothing.",
            name,
        )


def _read_alike(old: Any, new: Any) -> bool:
    if not (isinstance(old, Box) and isinstance(new, Box)) or old.shape != new.shape:
        return False
    dtypes = device_dtype(new), device_dtype(old)
    return pixel_max(old) == pixel_max(new) and (dtypes[1].kind == "f" or np.can_cast(*dtypes))


def explain_reading(agent: Agent) -> None:
    """Say how the spaces are read, where the user may expect otherwise."""
    task = agent.task
    _explain_bounds(agent)
    if not task.masked and choices(task.action_space):
        for part in leaves(task.observation_space):
            if MASK_KEY in part.path:
                log.warning("%r is not used as a mask. Move it to obs[%r].", part.name, MASK_KEY)
    if not isinstance(agent, NeuralAgent) or task.encoder is not None:
        return
    for part, is_image in zip(task.layout.parts, agent.channels.is_image, strict=True):
        shape = part.space.shape
        if is_image:
            sides = (shape[axis] for axis in image_axes(part.space) or ())
            log.info("A CNN reads %s as an image of %d by %d.", part.label, *sides)
        elif sum(side >= _PICTURE_SIDE for side in shape) >= 2 and agent.config.cnn_channels:
            log.warning(
                "Flattening %s, of shape %s. For a CNN, make it uint8 from 0 to 255.",
                part.label,
                shape,
            )


def _explain_bounds(agent: Agent) -> None:
    space = agent.task.action_space
    if not (boxes := [part.space for part in leaves(space) if isinstance(part.space, Box)]):
        return
    floats = [(bounded(box) & np.issubdtype(box.dtype, np.floating)).ravel() for box in boxes]
    radius = agent.action_decoder.radius.ravel()[np.concatenate(floats)].max(initial=0)
    if 2 * radius >= _WIDE_BOUNDS:
        has_choice = hasattr(agent.config, "rescale_actions")
        log.warning(
            "Actions are scaled to the bounds of %s, so exploration reaches about ±%g. If useful "
            "actions are much smaller, %s.",
            f"{space!s:.80}",
            radius,
            "start a run with --algo.rescale_actions false" if has_choice else "narrow the bounds",
        )
