"""Names the settings that a run was given, but that nothing in it will read."""

import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from gymnasium.spaces import Box

from vibe_rl.algorithms.base import Agent
from vibe_rl.algorithms.bc import BC
from vibe_rl.algorithms.common.actor_critic import ActorCriticAgent
from vibe_rl.algorithms.common.hooks import unread_settings
from vibe_rl.algorithms.common.neural import NeuralAgent
from vibe_rl.algorithms.common.off_policy import OffPolicyAgent
from vibe_rl.algorithms.common.on_policy import OnPolicyAgent
from vibe_rl.algorithms.common.soft import SoftAgent
from vibe_rl.algorithms.common.tabular import TabularAgent
from vibe_rl.algorithms.pqn import PQN
from vibe_rl.algorithms.registry import algorithm_of, built_in_parent
from vibe_rl.runner.collect.host_env import HostEnv
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.runner.config import RunnerConfig
from vibe_rl.spaces.features import image_axes
from vibe_rl.spaces.masks import MASK_KEY
from vibe_rl.spaces.nested_actions import amount_size

log = logging.getLogger("vibe_rl")

# The general presets and Stable-Baselines3's policies choose these without seeing the environment.
# They need not be the user's doing, so they get a line of information and no warning.
_FOR_ANY_ENVIRONMENT: dict[str, tuple[Any, ...]] = {
    "algo.normalize_obs": (True,),
    "algo.cnn_channels": ((32, 64, 64),),
    "algo.cnn_features": (256, 512),
    "algo.cnn_layout": ("nature",),
    "algo.rescale_actions": (False,),
    "algo.learn_masks": (True,),
}


class _Unused(NamedTuple):
    keys: tuple[str, ...]
    reason: str


def explain_unused_settings(
    agent: Agent, runner: RunnerConfig, envs: Sequence[JaxEnv | HostEnv], *, saving: bool
) -> None:
    """`envs` are those for training and evaluation. A setting at its default is left out."""
    parts = {"algo": agent.config, "runner": runner}
    changed = {
        f"{section}.{name}": value
        for section, part in parts.items()
        for name, value in vars(part).items()
        if value != getattr(type(part), name, value)
    }
    for keys, reason in (*_of_runner(agent, runner, envs, saving), *_of_algorithm(agent)):
        if found := {key: changed.pop(key) for key in keys if key in changed}:
            stock = all(x in _FOR_ANY_ENVIRONMENT.get(key, ()) for key, x in found.items())
            level = logging.INFO if stock else logging.WARNING
            verb = "has" if len(found) == 1 else "have"
            log.log(level, "%s %s no effect: %s.", " and ".join(found), verb, reason)


def _of_runner(
    agent: Agent, runner: RunnerConfig, envs: Sequence[JaxEnv | HostEnv], saving: bool
) -> Iterator[_Unused]:
    keys: tuple[str, ...]
    if isinstance(agent, ActorCriticAgent | PQN | TabularAgent):
        name = algorithm_of(agent.config).name
        yield _Unused(("runner.buffer_size", "runner.warmup_steps"), f"{name} has no replay")
    if all(isinstance(env, JaxEnv) for env in envs):
        keys = "runner.subprocess_envs", "runner.env_processes"
        yield _Unused(keys, "a JAX environment runs in compiled code")
    if agent.offline:
        yield _Unused(("runner.env_processes",), "no environment is played in training")
    if not runner.wandb:
        yield _Unused(("runner.wandb_project",), "runner.wandb is false")
    if not saving:
        keys = ("runner.checkpoint_interval",) * bool(runner.checkpoint_interval)  # 0 is never.
        keys += ("runner.max_checkpoints", "runner.keep_period")
        yield _Unused(keys, "this call saves checkpoints only with runner.checkpoint_dir")
    if (runner.keep_period or 0) > runner.total_timesteps:
        yield _Unused(("runner.keep_period",), "it is above runner.total_timesteps")


def _of_algorithm(agent: Agent) -> Iterator[_Unused]:
    config: Any = agent.config
    if isinstance(agent, NeuralAgent):
        yield from _of_networks(agent)
    if isinstance(agent, ActorCriticAgent) and not amount_size(agent.task.action_space):
        yield _Unused(("algo.log_std_init", "algo.min_log_std"), "the actions are not a Box")
        if config.conventions == "native":  # Other libraries' names imply it for any actions.
            yield _Unused(("algo.rescale_actions",), "the actions are not a Box")
    if isinstance(agent, BC):
        yield _Unused(("algo.gamma", "algo.conventions"), "bc only imitates")
    if isinstance(agent, OnPolicyAgent):
        yield from _of_rollouts(agent)
    has_box = any(isinstance(part.space, Box) for part in agent.task.layout.parts)
    if isinstance(agent, TabularAgent) and not has_box:
        yield _Unused(("algo.bins",), "the observation has no Box")
    if isinstance(agent, OffPolicyAgent):
        yield from _of_replay(config)
    if isinstance(agent, OnPolicyAgent | OffPolicyAgent) and not agent.holds_noise:
        own: tuple[str, ...] = ("algo.log_std_init",) if isinstance(agent, SoftAgent) else ()
        own += ("algo.use_expln", "algo.use_sde_at_warmup")
        yield _Unused((*own, "algo.sde_sample_freq"), "algo.use_sde is false")
    if not agent.scales_rewards:
        yield _Unused(
            ("algo.normalize_gamma", "algo.clip_reward"), "algo.normalize_reward is false"
        )
    if isinstance(agent, PQN) and config.n_steps == 1:
        yield _Unused(("algo.q_lambda",), "algo.n_steps is 1")


def _of_replay(config: Any) -> Iterator[_Unused]:
    kind = f"algo.replay is {config.replay}"
    if config.replay != "prioritized":
        yield _Unused(("algo.priority_alpha", "algo.priority_beta"), kind)
    if config.replay != "hindsight":
        yield _Unused(("algo.goal_strategy", "algo.hindsight_share"), kind)
    if getattr(config, "action_noise", "") is None:
        yield _Unused(("algo.action_noise_std",), "algo.action_noise is none")
    if getattr(config, "target_policy_noise", None) == 0:
        yield _Unused(("algo.target_noise_clip",), "algo.target_policy_noise is 0")
    if not getattr(config, "autotune_alpha", True):
        # Presets and Stable-Baselines3 give all three parts one learning rate.
        own = ("algo.alpha_lr",) if config.alpha_lr != config.actor_lr else ()
        yield _Unused((*own, "algo.target_entropy"), "algo.autotune_alpha is false")


def _of_networks(agent: NeuralAgent) -> Iterator[_Unused]:
    config, task = agent.config, agent.task
    cnn = ("algo.cnn_channels", "algo.cnn_features", "algo.cnn_layout")
    if not config.cnn_channels:
        yield _Unused(cnn[1:], "algo.cnn_channels is none")
    elif not any(image_axes(part.space) for part in task.layout.parts):
        yield _Unused(cnn, "the observation has no image")
    elif task.encoder is not None:
        yield _Unused(cnn, "your encoder takes the place of the CNN")
    if not agent.channels.continuous.any():
        yield _Unused(("algo.normalize_obs",), "only a Box that is no image is standardised")
    if config.optimizer == "sgd":
        yield _Unused(("algo.optimizer_eps",), "sgd has no epsilon")
        yield _Unused(("algo.optimizer_beta2",), "sgd squares no gradient")
    if not config.normalize_obs:
        own = () if agent.scales_rewards else ("algo.normalize_eps",)
        yield _Unused(("algo.clip_obs", *own), "algo.normalize_obs is false")
    if getattr(config, "shared_backbone", False):
        yield _Unused(("algo.critic_sizes",), "algo.shared_backbone is true")
    if not task.masked:
        yield _Unused(("algo.learn_masks",), "the environment has no action masks")
    elif any(part.path[:1] == (MASK_KEY,) for part in task.layout.parts):
        yield _Unused(("algo.learn_masks",), "the networks see the mask in the observation")
    if not config.hidden_sizes and not getattr(config, "critic_layers", ()):
        yield _Unused(("algo.activation", "algo.shared_backbone"), "algo.hidden_sizes is none")


def _of_rollouts(agent: OnPolicyAgent) -> Iterator[_Unused]:
    config, of_lstm = agent.config, ("algo.lstm_layers", "algo.critic_lstm")
    if not agent.memory_size:
        keys = "algo.memory_size", "algo.sequence_length", "algo.recurrent_cell"
        yield _Unused((*keys, *of_lstm), "algo.recurrent is false")
    elif config.sequence_length > config.n_steps:
        yield _Unused(("algo.sequence_length",), f"a rollout has only {config.n_steps} steps")
    if config.recurrent_cell != "lstm":
        yield _Unused(of_lstm, "algo.recurrent_cell is gru")
    if agent.memory_size and getattr(config, "n_minibatches", 0) > agent.num_units:
        reason = f"a rollout has only {agent.num_units} sequence(s), and each is one minibatch"
        yield _Unused(("algo.n_minibatches",), reason)
    if (config.sde_sample_freq or 0) > config.n_steps:
        yield _Unused(("algo.sde_sample_freq",), f"a rollout has only {config.n_steps} steps")
    if config.n_steps == 1:
        yield _Unused(("algo.gae_lambda",), "algo.n_steps is 1")
    if not agent.task.warmup_budget:
        yield _Unused(("algo.critic_warmup",), "the run does not start from bc")


def explain_replaced_settings(agent: Agent) -> None:
    """Those that the caller's optimiser or subclass has taken the place of."""

    def dotted(names: Sequence[str]) -> str:
        return ", ".join(f"algo.{name}" for name in names)

    if replaced := agent.unused_settings:
        log.warning("The optimizer that you passed takes the place of %s.", dotted(replaced))
    parent = built_in_parent(type(agent))
    if parent and parent.agent is not type(agent):
        unread = [name for name in unread_settings(agent) if name not in replaced]
        if unread:
            log.warning("%s is built without reading %s.", type(agent).__name__, dotted(unread))
