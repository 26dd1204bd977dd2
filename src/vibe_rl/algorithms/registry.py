"""The algorithms by name. A new algorithm is one module and one line here."""

from typing import NamedTuple

from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.algorithms.dqn import DQN, DQNConfig
from vibe_rl.algorithms.ppo import PPO, PPOConfig
from vibe_rl.algorithms.sac import SAC, SACConfig
from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion


class Algorithm(NamedTuple):
    name: str
    config: type[AlgorithmConfig]
    agent: type[Agent]
    summary: str


ALGORITHMS = (
    Algorithm("ppo", PPOConfig, PPO, "Proximal policy optimisation; Discrete or Box actions"),
    Algorithm("dqn", DQNConfig, DQN, "Double deep Q-learning; Discrete actions"),
    Algorithm("sac", SACConfig, SAC, "Soft actor-critic; Box actions with finite bounds"),
)


def algorithm_named(name: object) -> Algorithm:
    for algorithm in ALGORITHMS:
        if algorithm.name == str(name).lower():
            return algorithm
    hint = suggestion(str(name), (algorithm.name for algorithm in ALGORITHMS))
    raise UsageError(f"There is no algorithm {name!r}. {hint}")


def algorithm_of(config: object) -> Algorithm:
    for algorithm in ALGORITHMS:
        if isinstance(config, algorithm.config):
            return algorithm
    names = ", ".join(algorithm.config.__name__ for algorithm in ALGORITHMS)
    raise UsageError(f"algo must be one of {names}, but is a {type(config).__name__}.")
