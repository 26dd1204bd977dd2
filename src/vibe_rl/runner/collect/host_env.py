"""The ways in which a user can hand over an environment."""

import logging
from collections.abc import Callable, Sequence
from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv

from vibe_rl.env.base import is_jax_env, missing_methods
from vibe_rl.env.host.batched import BatchedFactory
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.host.listed_vector import ListedVector
from vibe_rl.env.host.pools import LocalPool, Pool, built
from vibe_rl.env.host.reader import MaskSource, Reader, checked_reset, mask_source
from vibe_rl.env.host.teams import FirstAgent, TeamFactory, TeamPool
from vibe_rl.env.host.vector_pool import VectorPool, has_mask_method
from vibe_rl.env.host.worker_pool import WorkerPool
from vibe_rl.env.wrappers import AutoResetWrapper
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.spaces.actions import check_action_space
from vibe_rl.spaces.extras import Shapes
from vibe_rl.spaces.layout import Layout
from vibe_rl.spaces.masks import MASK_METHOD

log = logging.getLogger("vibe_rl")


class HostEnv:
    """A Gymnasium environment or vector of them, and the factory that can make more, if any.

    `close` closes what the factory made. An instance from the user stays open.
    """

    def __init__(
        self,
        first: gymnasium.Env | VectorEnv,
        factory: Callable[..., Any] | None,
        keys: Sequence[str],
    ) -> None:
        self.first, self.factory = first, factory
        self._first_in_use = False
        self._latest: Pool | None = None
        self._spare: list[Any] = []
        self.shares_pool = factory is None  # Whether evaluation must use the training instances.
        self._opened: list[Any] = [] if factory is None else [first]
        prefix = "single_" if isinstance(first, VectorEnv) else ""
        self.observation_space = getattr(first, f"{prefix}observation_space")
        self.action_space = getattr(first, f"{prefix}action_space")
        try:
            self.layout = Layout(self.observation_space, keys)
            check_action_space(self.action_space)
            self.reader = Reader(self.layout, self.action_space, self._mask_source())
        except BaseException:
            self.close()
            raise
        by_id = factory if isinstance(factory, GymnasiumFactory) else GymnasiumFactory("")
        self.reader.clips_rewards, self.slides_frames = by_id.clips_rewards, by_id.slides_frames
        self.reader.team_size = len(first.agents) if isinstance(first, FirstAgent) else 1
        self.masked = self.reader.source is not None
        self._first_pool = self._pool_of(first)
        self.time_limit: int | None = _time_limit(first)
        # The number of environments, where the caller has no say in it.
        free = factory is not None and isinstance(first, gymnasium.Env)
        self.fixed_count = None if free else self._first_pool.num_envs

    def try_second_instance(self) -> None:
        """Where a simulator allows only one, go on as if the caller had passed that one."""
        if self.factory is None or self.fixed_count is not None:
            return
        try:
            self._spare.append(self.factory())
        except Exception as error:
            self.fixed_count, self.shares_pool = 1, True
            log.warning(
                "A second instance of the environment cannot be made (%s: %.200s), so the run "
                "has only one. If each process may have one, set runner.subprocess_envs.",
                *(type(error).__name__, error),
            )

    def pool(
        self,
        count: int,
        *,
        subprocesses: bool = False,
        processes: int = 1,
        extras: Shapes | None = None,
    ) -> Pool:
        """`count` new environments, or `fixed_count`. Without a factory, always the same ones.

        They get a process each with `subprocesses`, and otherwise share `processes`, of which this
        is one. Its steps return the entries of `info` that `extras` names.
        """
        pool = self._latest = self._next_pool(count, subprocesses, processes, extras or {})
        pool.extras = extras or pool.extras
        return pool

    def evaluation_pool(self, count: int, *, subprocesses: bool = False) -> Pool:
        """As `pool`, but it makes do with what there is where a simulator allows no more."""
        try:
            return self.pool(count * self.reader.team_size, subprocesses=subprocesses)
        except UsageError:
            raise
        except Exception as error:
            log.warning(
                "Another instance of the environment cannot be made (%s: %.200s), so evaluation "
                "uses what there is.",
                *(type(error).__name__, error),
            )
        self.shares_pool = True
        return self._latest or self.pool(1, subprocesses=subprocesses)

    def _next_pool(self, count: int, subprocesses: bool, processes: int, extras: Shapes) -> Pool:
        if self.factory is None or (self.shares_pool and self.fixed_count is not None):
            return self._first_pool
        pool: Pool
        if isinstance(self.factory, TeamFactory):
            if subprocesses or processes > 1:
                raise UsageError(
                    "Environments of several agents step in this process. Leave out "
                    "runner.subprocess_envs and runner.env_processes."
                )
            pool = TeamPool(self.factory, count, self.reader)
        elif subprocesses and self.fixed_count is None:
            if not self._first_in_use:  # A worker may need its licence or its port.
                self._first_in_use = True
                self._opened.remove(self.first)
                self.first.close()
            pool = WorkerPool(self.factory, count, self.reader, extras, count)
        elif processes > 1:
            pool = WorkerPool(self.factory, count, self.reader, extras, processes, self._local_pool)
        elif isinstance(self.factory, BatchedFactory) and not self.factory.wrappers:
            pool = VectorPool(self.factory.batch(count), self.reader)
        elif self.fixed_count is None:
            pool = self._local_pool(count)
        elif self._first_in_use:
            pool = self._pool_of(self.factory())
        else:
            self._first_in_use = True
            return self._first_pool
        self._opened.append(pool)
        return pool

    def _local_pool(self, count: int) -> LocalPool:
        assert self.factory is not None
        reused: list[Any] = [] if self._first_in_use else [self.first]
        known = [*reused, *self._spare]
        envs = known[:count] + built(self.factory, count - len(known))
        if any(env is self.first for env in [*known, *envs[len(known) :]][len(reused) :]):
            raise UsageError(
                "The factory returns the same environment each time. Make it build a new one, "
                "or pass the environment itself."
            )
        if reused:
            self._opened.remove(self.first)
        self._spare, self._first_in_use = known[count:], True
        return LocalPool(envs, self.reader)

    def close(self) -> None:
        self._opened += self._spare
        self._spare = []
        while self._opened:
            self._opened.pop().close()

    def _pool_of(self, env: gymnasium.Env | VectorEnv) -> Pool:
        if isinstance(env, VectorEnv):
            return VectorPool(env, self.reader)
        return LocalPool([env], self.reader)

    def _mask_source(self) -> MaskSource | None:
        env = self.first

        def has_method() -> bool:
            vector = isinstance(env, VectorEnv)
            return has_mask_method(env) if vector else env.has_wrapper_attr(MASK_METHOD)  # type: ignore[arg-type,union-attr]

        def first_info() -> Any:
            return checked_reset(env.reset(seed=0))[1]

        return mask_source(self.observation_space, self.action_space, first_info, has_method)


def _time_limit(env: gymnasium.Env | VectorEnv) -> int | None:
    specs = [env.spec]
    if isinstance(env.unwrapped, SyncVectorEnv | AsyncVectorEnv):
        specs += env.unwrapped.get_attr("spec")
    # `make_vec` leaves the registered limit in its spec, and puts the caller's among the kwargs.
    limits = [getattr(spec, "kwargs", {}).get("max_episode_steps") for spec in specs]
    limits += [getattr(spec, "max_episode_steps", None) for spec in specs]
    return max((limit for limit in limits if isinstance(limit, int) and limit > 0), default=None)


def open_env(env: Any, params: Any = None, keys: Sequence[str] = ()) -> JaxEnv | HostEnv:
    """Take a JAX environment, a Gymnasium environment or vector, or a factory of any of them.

    `keys` are the parts of the observation to keep. Without any, all are kept.
    """
    env = env.env if type(env) is AutoResetWrapper else env
    factory = None
    if callable(env) and not is_jax_env(env) and not isinstance(env, gymnasium.Env | VectorEnv):
        factory, env = env, env()
    if is_jax_env(env):
        return JaxEnv(env, params, keys)
    if isinstance(env, VectorEnv) and not hasattr(env, "single_observation_space"):
        made, env = factory, ListedVector(env)
        factory = made and (lambda: ListedVector(made()))
    if isinstance(env, gymnasium.Env | VectorEnv):
        return HostEnv(env, factory, keys)
    raise UsageError(
        f"The environment is a {type(env).__name__}, which is not a gymnasium.Env or VectorEnv, "
        f"and lacks a JAX environment's {', '.join(missing_methods(env))}."
    )
