"""The algorithms by name. A new algorithm is one module and one line here."""

import dataclasses
import inspect
import re
from typing import Any, NamedTuple

from vibe_rl.algorithms.a2c import A2C, A2CConfig
from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.algorithms.bc import BC, BCConfig
from vibe_rl.algorithms.crossq import CrossQ, CrossQConfig
from vibe_rl.algorithms.ddpg import DDPG, DDPGConfig
from vibe_rl.algorithms.dqn import DQN, DQNConfig
from vibe_rl.algorithms.epsilon_greedy_bandit import EpsilonGreedyBandit, EpsilonGreedyBanditConfig
from vibe_rl.algorithms.ppo import PPO, PPOConfig
from vibe_rl.algorithms.pqn import PQN, PQNConfig
from vibe_rl.algorithms.q_learning import QLearning, QLearningConfig
from vibe_rl.algorithms.qrdqn import QRDQN, QRDQNConfig
from vibe_rl.algorithms.sac import SAC, SACConfig
from vibe_rl.algorithms.td3 import TD3, TD3Config
from vibe_rl.algorithms.tqc import TQC, TQCConfig
from vibe_rl.algorithms.ucb_bandit import UCBBandit, UCBBanditConfig
from vibe_rl.errors import UsageError
from vibe_rl.options import check_field_types, suggestion
from vibe_rl.spaces.nested_actions import flat_space


class Algorithm(NamedTuple):
    name: str
    config: type[AlgorithmConfig]
    agent: type[Agent]
    summary: str


BUILT_IN = (
    Algorithm("ppo", PPOConfig, PPO, "Proximal policy optimisation"),
    Algorithm("a2c", A2CConfig, A2C, "Advantage actor-critic"),
    Algorithm("dqn", DQNConfig, DQN, "Double deep Q-learning"),
    Algorithm("qrdqn", QRDQNConfig, QRDQN, "Quantile regression DQN"),
    Algorithm("pqn", PQNConfig, PQN, "Q(lambda) on many environments, with no replay"),
    Algorithm("sac", SACConfig, SAC, "Soft actor-critic"),
    Algorithm("tqc", TQCConfig, TQC, "SAC with truncated quantile critics"),
    Algorithm("crossq", CrossQConfig, CrossQ, "SAC with batch norm, and no target networks"),
    Algorithm("td3", TD3Config, TD3, "Twin delayed DDPG"),
    Algorithm("ddpg", DDPGConfig, DDPG, "Deep deterministic policy gradient"),
    Algorithm("bc", BCConfig, BC, "Behaviour cloning, from logged steps"),
    Algorithm("q_learning", QLearningConfig, QLearning, "Tabular Q-learning"),
    Algorithm(
        "epsilon_greedy_bandit", EpsilonGreedyBanditConfig, EpsilonGreedyBandit, "Contextual bandit"
    ),
    Algorithm("ucb_bandit", UCBBanditConfig, UCBBandit, "Contextual bandit, by confidence bounds"),
)
ALGORITHMS = {algorithm.name: algorithm for algorithm in BUILT_IN}
# The first release left all other names to users, so a later built-in algorithm gives way.
_RESERVED = (
    *("ppo", "a2c", "dqn", "qrdqn", "sac"),
    *("q_learning", "epsilon_greedy_bandit", "ucb_bandit"),
)
# A registered config's class carries its name, so that a copy of the class in another process, or
# an instance from before a notebook ran its cell again, is never taken for its parent's.
_NAME = "_registered_as"


def register(name: str, config: type[AlgorithmConfig], agent: type[Agent]) -> None:
    """Make an algorithm of your own known by `name`, which also names its general preset.

    A subclass of a built-in algorithm may keep that one's config class, and starts from its general
    preset. Any other starts from `config()`. Registering a name again replaces it, as running a
    notebook's cell twice requires.
    """
    if not isinstance(name, str) or not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UsageError(f"An algorithm's name has lower-case letters, digits and _, not {name!r}.")
    if name in _RESERVED:
        raise UsageError(f"{name} is a built-in algorithm. Choose another name.")
    for given, base in ((config, AlgorithmConfig), (agent, Agent)):
        if not (isinstance(given, type) and issubclass(given, base)):
            raise UsageError(f"register needs a subclass of {base.__name__}, not {given!r:.60}.")
    if "__dataclass_fields__" not in vars(config):
        raise UsageError(f"Decorate {config.__name__} with @dataclass(frozen=True, kw_only=True).")
    check_field_types(config)
    if lacking := sorted(agent.__abstractmethods__):
        raise UsageError(f"{agent.__name__} lacks {', '.join(lacking)}.")
    for other in (*BUILT_IN, *ALGORITHMS.values()):
        if other.config is config and (other.name != name or other in BUILT_IN):
            family = (built_in_parent(other.agent) or other).agent
            if agent is other.agent or not issubclass(agent, family):
                raise UsageError(
                    f"{config.__name__} belongs to {other.name}. Make a subclass of it."
                )
            # The class of a config is what chooses the algorithm, so this one needs its own.
            twin = type(f"{agent.__name__}Config", (config,), {"__module__": agent.__module__})
            config = dataclasses.dataclass(frozen=True, kw_only=True)(twin)
    if (parent := built_in_parent(agent)) and not issubclass(config, parent.config):
        raise UsageError(
            f"{agent.__name__} is a {parent.agent.__name__}, so {config.__name__} must be a "
            f"subclass of {parent.config.__name__}."
        )
    setattr(config, _NAME, name)
    summary = inspect.cleandoc(vars(agent).get("__doc__") or agent.__name__).splitlines()[0]
    ALGORITHMS[name] = Algorithm(name, config, agent, summary.rstrip("."))


def algorithm_named(name: object) -> Algorithm:
    if algorithm := ALGORITHMS.get(str(name).lower()):
        return algorithm
    raise UsageError(
        f"There is no algorithm {name!r}. {suggestion(str(name), ALGORITHMS)} If it is your own, "
        "register it first; a command takes --import MODULE."
    )


def algorithm_of(config: object) -> Algorithm:
    by_config: dict[type, Algorithm] = {known.config: known for known in ALGORITHMS.values()}
    for kind in type(config).__mro__:
        if _NAME in vars(kind):
            return algorithm_named(vars(kind)[_NAME])
        if kind in by_config:
            return by_config[kind]
    names = ", ".join(kind.__name__ for kind in by_config)
    raise UsageError(f"algo must be one of {names}, but is a {type(config).__name__}.")


def name_of(config: object) -> str:
    """The algorithm's name, even in a process that has only unpickled its config."""
    return vars(type(config)).get(_NAME) or algorithm_of(config).name


def built_in_parent(agent: type[Agent]) -> Algorithm | None:
    """The built-in algorithm that `agent` is, or is most nearly derived from."""
    by_agent: dict[type, Algorithm] = {known.agent: known for known in BUILT_IN}
    return next((by_agent[kind] for kind in agent.__mro__ if kind in by_agent), None)


def check_pairing(algorithm: Algorithm, action_space: Any) -> None:
    flat = flat_space(action_space)
    if not algorithm.agent.accepts(flat):
        online = (known for known in BUILT_IN if not known.agent.offline)
        *names, last = (known.name for known in online if known.agent.accepts(flat))
        raise UsageError(
            f"{algorithm.name} needs {algorithm.agent.actions} actions, but the action space is "
            f"{action_space}. Use {', '.join(names)} or {last}."
        )
