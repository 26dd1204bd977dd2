"""Plays a rollout on a pool of Gymnasium environments, in this process or in a worker."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np

from vibe_rl.env.host.pools import Pool
from vibe_rl.spaces.layout import each_array
from vibe_rl.types import PyTree, Transition

# From the memory and packed observations to actions and the next memory.
Act = Callable[[Any, PyTree], tuple[np.ndarray, Any]]
Ending = tuple[int, dict[str, float]]  # When an episode ended, and its numbers.
Step = tuple[Any, ...]  # The fields of a `Transition` [N], as the pool gave them.


@dataclasses.dataclass
class OpenEpisodes:
    """What each environment shows now, and its episode so far."""

    obs: PyTree
    memory: np.ndarray | None
    returns: np.ndarray
    lengths: np.ndarray

    def of(self, envs: slice) -> "OpenEpisodes":
        return OpenEpisodes(**jax.tree.map(lambda x: x[envs].copy(), vars(self)))


class Played(NamedTuple):
    rollout: Transition  # [T, N], with `next_obs` still in the environment's own dtypes.
    endings: list[Ending]  # Their times count the rollout's rows, from 1.
    episodes: OpenEpisodes


def play(
    pool: Pool,
    episodes: OpenEpisodes,
    act: Act,
    decode: Callable[[np.ndarray], np.ndarray],
    steps: int,
    rows: list[Step],
) -> Played:
    """It changes `episodes` and adds to `rows`, so both hold even if an exception cuts it short."""
    count, for_device = pool.num_envs, pool.reader.layout.for_device
    endings: list[Ending] = []
    skipped: dict[int, np.ndarray] = {}
    skips, length = np.zeros(count, int), steps
    returns, lengths = episodes.returns, episodes.lengths
    while len(rows) < length:
        obs, memory = for_device(episodes.obs), episodes.memory
        action, kept = act(memory, obs)
        if action.dtype.kind == "f" and not np.isfinite(action).all():
            # No environment ever receives it. The caller finds the fault in this last row.
            never = np.zeros(count, bool)
            rows.append((obs, action, np.zeros(count), obs, never, never, memory, None))
            return Played(stacked(rows), endings, episodes)
        new = pool.step(decode(action))
        if new.mirrors is not None:
            action, memory, kept = jax.tree.map(
                operator.itemgetter(new.mirrors), (action, memory, kept)
            )
        episodes.obs = new.obs
        returns += new.reward
        lengths += 1
        if new.resetting is not None:
            returns[new.resetting] = lengths[new.resetting] = 0
            skipped[len(rows)] = new.resetting
            skips += new.resetting
            length = steps + skips.max()
        reward, terminated = new.reward, new.terminated
        if pool.reader.clips_rewards:
            reward = reward.clip(-1, 1)
        if new.lives_lost:
            terminated = terminated | np.isin(np.arange(count), new.lives_lost)
        if kept is not None:
            fresh = terminated | new.truncated | (new.resetting is not None and new.resetting)
            episodes.memory = np.where(fresh[:, None], np.float32(0), kept)
        flags = terminated, new.truncated
        rows.append((obs, action, reward, new.next_obs, *flags, memory, new.extras))
        for env, info in new.endings.items():
            totals = {"episode_return": returns[env], "episode_length": lengths[env]}
            values = {f"info:{name}": value for name, value in info.items()}
            endings.append((min(len(rows), steps), totals | new.totals.get(env, {}) | values))
            returns[env] = lengths[env] = 0
    rollout = stacked(rows)
    return Played(
        _without_resets(rollout, skipped, steps) if skipped else rollout, endings, episodes
    )


def stacked(rows: list[Step]) -> Transition:
    obs, action, reward, next_obs, *flags, memory, extras = zip(*rows, strict=True)
    obs, next_obs = (each_array(lambda *steps: np.array(steps), *x) for x in (obs, next_obs))
    fields: Any = obs, np.array(action), np.array(reward, np.float32), next_obs
    fields += (*map(np.array, flags), None if memory[0] is None else np.array(memory))
    rollout = Transition(*fields)
    if None in extras:
        return rollout
    columns = {name: [[env[name] for env in row] for row in extras] for name in extras[0][0]}
    return rollout._replace(extras={name: np.array(x) for name, x in columns.items()})  # type: ignore[misc]


def side_by_side(shares: list[Played]) -> Played:
    """As if one pool had played them all. A share that met a NaN ends them all there."""
    rows = min(len(share.rollout.reward) for share in shares)
    rollouts = [share.rollout for share in shares]
    if any(rollout.extras is None for rollout in rollouts):
        rollouts = [rollout._replace(extras=None) for rollout in rollouts]
    rollout = jax.tree.map(lambda *parts: np.concatenate([x[:rows] for x in parts], 1), *rollouts)
    endings = [ending for share in shares for ending in share.endings if ending[0] <= rows]
    fields = jax.tree.map(lambda *x: np.concatenate(x), *(vars(s.episodes) for s in shares))
    return Played(rollout, sorted(endings, key=lambda ending: ending[0]), OpenEpisodes(**fields))


def _without_resets(rollout: Transition, skipped: dict[int, np.ndarray], steps: int) -> Transition:
    """Each environment's first `steps` real transitions.

    A vector environment that resets in the next step cannot be held still, so while the others
    catch up, some environments run ahead. Their surplus is left out, which cuts their episodes.
    """
    is_reset = np.zeros(rollout.reward.shape, bool)
    for row, resetting in skipped.items():
        is_reset[row] = resetting
    rows = np.argsort(is_reset, axis=0, kind="stable")[:steps]
    envs = np.arange(rows.shape[1])
    kept: Any = jax.tree.map(lambda column: column[rows, envs], rollout)
    kept.truncated[-1] |= ((~is_reset).sum(axis=0) > steps) & ~kept.terminated[-1]
    return kept


@dataclasses.dataclass(frozen=True)
class Player:
    """Plays whole rollouts on a share of the environments, with a policy that runs in NumPy."""

    bind: Callable[[PyTree], Callable[..., Any]]  # From weights to `act(memory, obs, noise)`.
    decode: Callable[[np.ndarray], np.ndarray]
    steps: int
    num_envs: int  # Of all shares.

    def __call__(
        self, pool: Pool, envs: slice, episodes: OpenEpisodes, weights: PyTree, noise: PyTree
    ) -> Played:
        """`noise` is a list of the arrays of all shares, each [T, N, ...]."""
        act, rows = self.bind(weights), list[Step]()
        flatten = jax.tree_util.default_registry.flatten
        first, tree = flatten((episodes.memory, pool.reader.layout.for_device(episodes.obs)))

        # A row's rounding may depend on the batch around it, so each share acts on a full batch.
        def act_on_share(memory: Any, obs: PyTree) -> tuple[np.ndarray, Any]:
            batch = [np.zeros((self.num_envs, *x.shape[1:]), x.dtype) for x in first]
            for full, own in zip(batch, flatten((memory, obs))[0], strict=True):
                full[envs] = own
            now = [x[len(rows)] for x in noise]
            action, kept = act(*tree.unflatten(batch), now)
            return action[envs], None if kept is None else kept[envs]

        return play(pool, episodes, act_on_share, self.decode, self.steps, rows)
