"""How many processes share a run's Gymnasium environments. The result never depends on it."""

import logging
import multiprocessing
import threading

from vibe_rl.algorithms.base import Agent
from vibe_rl.env.host.factory import GymnasiumFactory
from vibe_rl.env.user_modules import foreign_modules
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.host_actor import LONG_ROLLOUT
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.runner.distributed.process_group import ProcessGroup
from vibe_rl.streams import owns_process
from vibe_rl.workers import cores

log = logging.getLogger("vibe_rl")

# Their steps are costly, and their instances share no state, such as a global generator.
_COSTLY_AND_SAFE = ("gymnasium.envs.box2d.", "gymnasium.envs.mujoco.")
_MIN_STEPS = 50_000  # Fewer do not repay the second that workers take to start.
_MIN_SHARE = 2


def env_processes(env: HostEnv, agent: Agent, runner: RunnerConfig, group: ProcessGroup) -> int:
    """With this one among them."""
    count, asked = agent.task.num_envs // group.size, runner.env_processes
    if asked is None:
        shared = _worth_sharing(env, agent, runner) and group.size == 1 and _is_lone_command()
        asked = max(min(cores(), count // _MIN_SHARE), 1) if shared else 1
    elif asked > 1 and env.fixed_count is not None:
        raise UsageError("runner.env_processes needs an id, or a factory of single envs.")
    elif asked > count:
        raise UsageError(
            f"runner.env_processes is {asked}, but there are only {count} environment(s) to share."
        )
    if asked > 1:
        log.info("%d processes share the %d environments.", asked, count)
    return asked


def _worth_sharing(env: HostEnv, agent: Agent, runner: RunnerConfig) -> bool:
    spec = env.factory.spec if isinstance(env.factory, GymnasiumFactory) else None
    if spec is None or spec.additional_wrappers or env.fixed_count or runner.subprocess_envs:
        return False
    if foreign_modules:  # It may have patched the environment, and a worker would not import it.
        return False
    long = runner.total_timesteps >= _MIN_STEPS and agent.rollout_steps >= LONG_ROLLOUT
    return long and str(spec.entry_point).startswith(_COSTLY_AND_SAFE)


def _is_lone_command() -> bool:
    """A script may lack the guard that spawning needs, and many runs fill the cores already."""
    main = threading.current_thread() is threading.main_thread()
    return main and owns_process() and multiprocessing.parent_process() is None
