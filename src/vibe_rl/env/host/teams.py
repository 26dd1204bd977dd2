"""Environments of several agents that act at once, and share one policy.

Each possible agent is a row of the batch. While it is out of the episode, its row repeats a
teammate's, so that an algorithm only ever learns from real steps.
"""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from typing import Any, Self

import gymnasium
import jax
import numpy as np
from gymnasium.envs.registration import EnvSpec

from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.host.pools import PoolStep, built
from vibe_rl.env.host.reader import Reader, checked_reset
from vibe_rl.errors import UsageError
from vibe_rl.spaces.extras import Shapes
from vibe_rl.spaces.layout import each_array
from vibe_rl.spaces.masks import MASK_KEY
from vibe_rl.spaces.nested_actions import member


@dataclasses.dataclass(frozen=True)
class TeamFactory(GymnasiumFactory):
    """`creator(**kwargs)` gives an environment with PettingZoo's parallel interface."""

    creator: Callable[..., Any] = dataclasses.field(kw_only=True)

    def team(self) -> Any:
        return self.creator(**self.kwargs)

    def inside(self, *wrappers: Callable[[Any], Any]) -> Self:
        if wrappers:
            raise UsageError(
                f"{self.id} has several agents, so it takes neither wrappers nor "
                "runner.frame_stack. Wrap it in the function parallel_env of a module of yours."
            )
        return self

    def _bare(self, extra: dict[str, Any]) -> gymnasium.Env[Any, Any]:
        return FirstAgent(self.team(), self.id)


class FirstAgent(gymnasium.Env[Any, Any]):
    """What the first agent meets while the others act at random. It is for looking and checking."""

    def __init__(self, team: Any, env_id: str) -> None:
        self._team, self.agents = team, list(getattr(team, "possible_agents", ()))
        if not self.agents:
            raise UsageError(f"{env_id} lists no possible_agents, which every agent must be among.")
        first = self.agents[0]
        for kind in ("observation_space", "action_space"):
            setattr(self, kind, own := getattr(team, kind)(first))
            for agent in self.agents:
                if (space := getattr(team, kind)(agent)) != own:
                    team.close()
                    raise UsageError(
                        f"The agents of {env_id} share one policy, but the {kind} of {agent} is "
                        f"{space}, and that of {first} is {own}. Pad them to be the same."
                    )
        limit = getattr(team.unwrapped, "max_cycles", None)
        self.spec = EnvSpec("Team", max_episode_steps=limit if type(limit) is int else None)
        self._others = copy.deepcopy(self.action_space)

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        self._others.seed(int(self.np_random.integers(2**31)))
        self._obs, self._info = checked_reset(self._team.reset(seed=seed))
        self._agent = self._team.agents[0]
        return self._obs[self._agent], self._info.get(self._agent, {})

    def step(self, action: Any) -> Any:
        actions = {agent: self._any_action(agent) for agent in self._team.agents}
        self._obs, *outcome, self._info = self._team.step(actions | {self._agent: action})
        own = (by_agent[self._agent] for by_agent in (self._obs, *outcome))
        return *own, self._info.get(self._agent, {})

    def close(self) -> None:
        self._team.close()

    def _any_action(self, agent: Any) -> Any:
        for holder in (self._obs[agent], self._info.get(agent)):
            if isinstance(holder, Mapping) and isinstance(holder.get(MASK_KEY), np.ndarray):
                mask, sizes = holder[MASK_KEY].astype(np.int8), getattr(self._others, "nvec", None)
                return self._others.sample(
                    mask if sizes is None else tuple(np.split(mask, sizes.cumsum()[:-1]))
                )
        return self._others.sample()


class TeamPool:
    """An episode is a team's. Its ending is reported in the row of the team's first agent."""

    def __init__(self, factory: TeamFactory, count: int, reader: Reader) -> None:
        self.num_envs, self.reader = count, reader
        self.extras: Shapes = {}
        self._teams = built(factory.team, count // reader.team_size)
        self._agents = list(self._teams[0].possible_agents)
        self._returns = np.zeros((len(self._teams), len(self._agents)))
        self._lengths = np.zeros(len(self._teams), int)
        self._obs = reader.blank(count)
        self._mirrors = np.arange(count)

    def reset(self, seeds: list[int]) -> Any:
        self._obs = self.reader.blank(self.num_envs)
        for index, seed in enumerate(seeds[:: len(self._agents)]):
            self._start(index, seed)
        return self._obs

    def step(self, actions: Any) -> PoolStep:
        if self.extras:
            raise UsageError("An algorithm with info_extras cannot train several agents.")
        count, write = self.num_envs, self.reader.write
        next_obs, reward = each_array(np.copy, self._obs), np.zeros(count)
        terminated, truncated = np.zeros((2, count), bool)
        for index, team in enumerate(self._teams):
            rows, acting = self._rows(index), list(team.agents)
            obs, paid, stopped, cut, info = team.step({x: member(actions, rows[x]) for x in acting})
            for agent in acting:
                row = rows[agent]
                reward[row], terminated[row] = paid[agent], stopped[agent]
                truncated[row] = cut[agent]
            for agent in dict.fromkeys([*acting, *team.agents]):  # With any that have just joined.
                row, last = rows[agent], agent not in team.agents and stopped[agent]
                write(next_obs, row, obs[agent], info.get(agent, {}), None, last)
        self._returns += reward.reshape(self._returns.shape)
        self._lengths += 1
        mirrors, self._obs = self._mirrors.copy(), each_array(np.copy, next_obs)
        next_obs = each_array(lambda column: column[mirrors], next_obs)
        reward, terminated, truncated = reward[mirrors], terminated[mirrors], truncated[mirrors]
        for index, team in enumerate(self._teams):
            if team.agents:
                self._mirror(index)
        truncated |= (self._mirrors != mirrors) & ~terminated  # The row of an agent that joins.
        endings, totals = {}, {}
        for index in (index for index, team in enumerate(self._teams) if not team.agents):
            row, returns = index * len(self._agents), self._returns[index].tolist()
            endings[row] = {f"return_{x}": y for x, y in zip(self._agents, returns, strict=True)}
            totals[row] = {"episode_return": sum(returns), "episode_length": self._lengths[index]}
            self._start(index, None)
        step = PoolStep(self._obs, next_obs, reward, terminated, truncated, endings, totals=totals)
        return step if (mirrors == np.arange(count)).all() else step._replace(mirrors=mirrors)

    def close(self) -> None:
        for team in self._teams:
            team.close()

    def _rows(self, index: int) -> dict[Any, int]:
        return {agent: index * len(self._agents) + at for at, agent in enumerate(self._agents)}

    def _start(self, index: int, seed: int | None) -> None:
        team, rows = self._teams[index], self._rows(index)
        obs, info = checked_reset(team.reset(seed=seed))
        self._returns[index], self._lengths[index] = 0, 0
        for agent in team.agents:
            if seed is not None:
                self.reader.layout.check(obs[agent])
            self.reader.write(self._obs, rows[agent], obs[agent], info.get(agent, {}), None)
        self._mirror(index)

    def _mirror(self, index: int) -> None:
        """A row stays with its teammate for as long as that one is in the episode."""
        rows = self._rows(index)
        acting = [rows[agent] for agent in self._teams[index].agents]
        if not acting:
            raise UsageError("After a reset, the environment has no agents.")
        for row in rows.values():
            source = row if row in acting else self._mirrors[row]
            self._mirrors[row] = source = source if source in acting else acting[0]
            for column in jax.tree.leaves(self._obs) if source != row else ():
                column[row] = column[source]
