"""Plays episodes to be scored. Each has its own start and runs to its end, so none is favoured."""

import dataclasses
import logging
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.experimental import io_callback

from vibe_rl.datasets.tape import Tape
from vibe_rl.env.host.global_random import global_generators_kept
from vibe_rl.env.host.pools import Pool
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.signals import interruptible
from vibe_rl.types import PyTree, Transition

log = logging.getLogger("vibe_rl")

# From the memory and a batch of packed observations to members of the action space and new memory.
Actor = Callable[[Any, PyTree], tuple[Any, Any]]


class EvalMetrics(NamedTuple):
    """The mean and standard deviation of the episodes' returns, and their mean length."""

    mean_return: Any
    std_return: Any
    mean_length: Any


class Episodes(NamedTuple):
    returns: Any
    lengths: Any
    finished: Any  # False where `max_steps` cut the episode.
    info: dict[str, Any]  # Of each episode's last step; NaN where it has none.

    def summary(self) -> EvalMetrics:
        return EvalMetrics(self.returns.mean(), self.returns.std(), self.lengths.mean())


@dataclasses.dataclass
class Progress:
    episodes: int = 0
    steps: int = 0


def play_compiled(
    env: JaxEnv,
    act: Actor,
    memory: Any,
    count: int,
    max_steps: int,
    key: jax.Array,
    tape: Tape | None = None,
) -> Episodes:
    reset_key, step_key = jax.random.split(key)

    def step(carry: PyTree) -> PyTree:
        time, obs, state, (returns, lengths, finished, info), memory = carry
        keys = jax.random.split(jax.random.fold_in(step_key, time), count)
        action, memory = act(memory, obs)
        action = jax.tree.map(lambda like, x: x.astype(like.dtype), env.action_spec, action)
        new = jax.vmap(env.step)(keys, state, action)
        if tape:
            after = new.obs if new.final_obs is None else new.final_obs
            taken = Transition(obs, action, new.reward, after, new.terminated, new.truncated)
            io_callback(tape.add, None, jnp.arange(count), ~finished, taken, ordered=True)
        episodes = Episodes(
            returns + jnp.where(finished, 0.0, new.reward),
            lengths + ~finished,
            finished | new.terminated | new.truncated,
            {name: jnp.where(finished, old, new.info[name]) for name, old in info.items()},
        )
        return time + 1, new.obs, new.state, episodes, memory

    zeros = jnp.zeros(count, jnp.int32)
    blank = zeros.astype(jnp.float32)
    info = {name: zeros.astype(dtype) for name, dtype in env.info_dtypes.items()}
    episodes = Episodes(blank, zeros, zeros.astype(bool), info)
    obs, state = jax.vmap(env.reset)(jax.random.split(reset_key, count))
    start = jnp.int32(0), obs, state, episodes, memory
    return jax.lax.while_loop(lambda c: (c[0] < max_steps) & ~c[3].finished.all(), step, start)[3]


@global_generators_kept()
def play_on_host(
    pool: Pool,
    act: Actor,
    blank: Any,
    seeds: list[int],
    max_steps: int,
    progress: Progress,
    tape: Tape | None = None,
) -> Episodes:
    """Plays in rounds of one episode for each environment."""
    size, rounds = pool.reader.team_size, []
    count = pool.num_envs // size
    if tape and size > 1:
        raise UsageError("A recording holds the steps of one agent. Leave out --record.")
    info: dict[str, np.ndarray] = {}
    for first in range(0, len(seeds), count):
        batch = seeds[first : first + count]
        with interruptible():
            obs = pool.reset(np.repeat(batch + batch[:1] * (count - len(batch)), size).tolist())
        returns, lengths = np.zeros(count), np.zeros(count, int)
        finished, memory = np.arange(count) >= len(batch), blank
        for _ in range(max_steps):
            action, memory = act(memory, obs)
            with interruptible():
                new = pool.step(action)
            if tape:
                taken = Transition(obs, action, new.reward, new.next_obs, *new[3:5])  # type: ignore[arg-type]
                tape.add(first + np.arange(count), ~finished, taken)
                tape.check()
            obs = new.obs
            if new.lives_lost and memory is not None:  # As in training.
                memory = np.where(np.isin(np.arange(count), new.lives_lost)[:, None], blank, memory)
            own = new.mirrors is None or new.mirrors == np.arange(pool.num_envs)
            returns += np.where(finished, 0.0, (own * new.reward).reshape(count, size).sum(axis=1))
            lengths += ~finished
            for row, values in new.endings.items():
                index = row // size
                for name, value in () if finished[index] else values.items():
                    if name not in info:
                        info[name] = np.full(len(seeds), np.nan)
                    info[name][first + index] = value
                finished[index] = True
            progress.steps += count
            progress.episodes = first + int(finished[: len(batch)].sum())
            if finished.all():
                break
        rounds.append((returns, lengths, finished))
    returns, lengths, finished = (
        np.concatenate(x)[: len(seeds)] for x in zip(*rounds, strict=True)
    )
    return Episodes(returns, lengths, finished, info)


def warn_of_cuts(finished: Any, limit: int, setting: str) -> bool:
    if isinstance(finished, jax.core.Tracer) or finished.all():
        return False
    log.warning(
        "Evaluation cut %d of %d episodes at %d steps, so the return leaves out their ends. Give "
        "the environment a time limit, or raise %s.",
        *((~finished).sum(), len(finished), limit, setting),
    )
    return True
