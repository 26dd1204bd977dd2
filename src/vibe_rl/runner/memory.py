"""Refuses a run that cannot fit in memory, before anything is allocated."""

import contextlib
import math
from pathlib import Path

import jax
import psutil

from vibe_rl.algorithms.base import Agent, state_shapes
from vibe_rl.algorithms.common.neural import NeuralAgent
from vibe_rl.algorithms.common.off_policy import MAX_COUNT
from vibe_rl.algorithms.replay.base import replay_in
from vibe_rl.errors import UsageError
from vibe_rl.runner.distributed.placement import Placement
from vibe_rl.types import AgentState, PyTree

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")


def check_memory(agent: Agent, placement: Placement, *, saving: bool) -> AgentState:
    """Return the shapes of the agent's state, if it fits.

    The estimate is a lower bound, so a run that is refused could not have worked.
    """
    # Simulated devices share their machine's memory.
    holders = placement.group.size if jax.default_backend() == "cpu" else placement.devices
    task, limit = agent.task, holders * memory_limit()
    hidden: tuple[int, ...] = ()
    channels, inputs = hidden, 0
    if isinstance(agent, NeuralAgent):
        hidden, inputs = agent.config.hidden_sizes, agent.encoded_size
        channels = agent.config.cnn_channels if any(agent.channels.is_image) else ()

    def check(size: int, what: str, fix: str) -> None:
        if size > limit:
            raise UsageError(
                f"{what} needs {size / 2**30:,.1f} GiB, but there is only "
                f"{limit / 2**30:,.1f} GiB of memory. Lower {fix}."
            )

    # These come first because `init` cannot even be traced with absurd shapes.
    weights = sum(a * b for a, b in zip((inputs, *hidden), hidden, strict=False))
    check(12 * weights, f"A network with algo.hidden_sizes {hidden}", "it")
    weights = sum(a * b for a, b in zip(channels, (*channels[1:], inputs), strict=False))
    check(12 * weights, f"A CNN with algo.cnn_channels {channels}", "it, or algo.cnn_features")
    check(
        agent.min_budget * (_bytes(task.observation_spec) + 4 * (inputs + max(hidden, default=0))),
        f"A batch of {agent.min_budget:,} steps",
        "the number of environments or the size of a batch",
    )
    state = state_shapes(agent)
    if replay_in(state) is None:
        check(_bytes(state), "The agent", "the size of its network or table")
    else:
        what = f"Replay with runner.buffer_size {task.buffer_size:,}"
        check(_bytes(state), what, "it")
        if saving and jax.default_backend() == "cpu":
            check(2 * _bytes(state), f"{what}, and the copy that a checkpoint takes,", "it")
        if task.buffer_size > MAX_COUNT:
            raise UsageError(f"runner.buffer_size is {task.buffer_size:,}; the most is 2**30.")
    return state


def memory_limit() -> int:
    """The bytes that the training device can hold."""
    stats = jax.local_devices()[0].memory_stats() or {}
    if stats.get("bytes_limit"):
        return stats["bytes_limit"]
    limits = [psutil.virtual_memory().total]
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):  # No container, or no limit on it.
            limits.append(int(Path(path).read_text()))
    return min(limits)


def _bytes(tree: PyTree) -> int:
    return sum(math.prod(leaf.shape) * leaf.dtype.itemsize for leaf in jax.tree.leaves(tree))
