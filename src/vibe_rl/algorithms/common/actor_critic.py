"""What PPO, A2C and behaviour cloning share: their network, and acting with it."""

import dataclasses
from typing import Any, ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from gymnasium.spaces import Discrete

from vibe_rl.algorithms.common import candidates
from vibe_rl.algorithms.common.hooks import checked_network
from vibe_rl.algorithms.common.neural import CriticConfig, NeuralAgent
from vibe_rl.errors import UsageError
from vibe_rl.nn.actor_critic import ActorCritic
from vibe_rl.nn.cnn import redrawn_uniformly
from vibe_rl.nn.distributions import (
    Categorical,
    Distribution,
    Gaussian,
    Hybrid,
    MultiCategorical,
    masked,
)
from vibe_rl.nn.gsde import StateDependentActor
from vibe_rl.nn.layers import Sequential
from vibe_rl.nn.mlp import Activation
from vibe_rl.nn.normalizers import RewardScaler, RunningMoments
from vibe_rl.options import option
from vibe_rl.spaces.actions import ActionDecoder
from vibe_rl.spaces.masks import choices
from vibe_rl.spaces.nested_actions import amount_size, decoder_for
from vibe_rl.types import AgentState, PolicyOutputs, PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class ActorCriticConfig(CriticConfig):
    activation: Activation = option("tanh", "Activation of the hidden layers")
    shared_backbone: bool = option(False, "Let actor and critic share the hidden layers")
    score_candidates: bool = option(False, candidates.HELP)
    ortho_init: bool = option(True, "Start with orthogonal weights, and not PyTorch's uniform ones")
    max_grad_norm: float | None = option(0.5, "Largest global gradient norm", above=0)
    learn_masks: bool = option(False, "Learn to guess the action mask, for calls that pass none")
    rescale_actions: bool = option(
        True, "Let [-1, 1] span a Box's bounds; if not, means and noise are in its own units"
    )
    log_std_init: float = option(
        0.0, "First log deviation of Box actions, before any rescaling", at_least=-20, at_most=5
    )


class OnPolicy(NamedTuple):
    network: ActorCritic
    normalizer: RunningMoments | None
    mask_model: PyTree = None


class OnPolicyLearner(NamedTuple):
    optimizer: PyTree  # Its state. The field's name is part of the checkpoint format.
    reward_scaler: RewardScaler | None
    mask_optimizer: PyTree = None


class ActorCriticAgent(NeuralAgent):
    config: ActorCriticConfig
    gauges: ClassVar[tuple[str, ...]] = ("lr",)
    actions: ClassVar[str] = "Discrete, MultiDiscrete, MultiBinary or Box"

    @property
    def num_outputs(self) -> int:
        """The actor's outputs: a logit for each option, then a mean for each entry of a Box."""
        return sum(choices(self.task.action_space)) + amount_size(self.task.action_space)

    def make_core(self, key: jax.Array) -> PyTree:
        """The layers that have memory, if any."""
        return None

    @property
    def action_decoder(self) -> ActionDecoder:
        return decoder_for(self.task.action_space, rescale=self.config.rescale_actions)

    def completed(self, network: ActorCritic, key: jax.Array) -> ActorCritic:
        """`network` with the encoder, memory and deviation that the task needs and it lacks."""
        if not isinstance(network, ActorCritic):
            raise UsageError(f"make_network must return an nn.ActorCritic, not {network!r:.40}.")
        if network.encoder is network.core is None:
            for head, outputs in (("actor", self.num_outputs), ("critic", 1)):
                path = Sequential(*(x for x in (network.backbone, getattr(network, head)) if x))
                checked_network(path, f"The {head} of make_network", self.head_inputs, outputs)
        elif network.encoder is not None and self.task.encoder is not None:
            raise UsageError("make_network brings its own encoder. Leave out the other one.")
        key = jax.random.split(key, 3)[0]
        parts: dict[str, Any] = {"encoder": self.make_encoder(key)}
        parts["core"] = self.make_core(jax.random.fold_in(key, 2**30))
        if not self.config.ortho_init:
            layers = network._asdict() | {"encoder": network.encoder or parts["encoder"]}
            own = {name: layers[name] for name in ("encoder", "backbone", "actor", "critic")}
            network = network._replace(**redrawn_uniformly(own, jax.random.fold_in(key, 2**28)))
        if self.holds_noise:
            network = network._replace(actor=self.with_sde(network.actor))
        elif amounts := amount_size(self.task.action_space):
            parts["log_std"] = jnp.full(amounts, self.config.log_std_init, jnp.float32)
        return network._replace(**{k: x for k, x in parts.items() if getattr(network, k) is None})

    def with_sde(self, actor: PyTree) -> PyTree:
        """The actor of an agent that `holds_noise`."""
        raise NotImplementedError

    def initial_state(self, network: ActorCritic, opt_state: PyTree) -> AgentState:
        """A state with no statistics yet."""
        scaler = RewardScaler.create(self.task.num_envs) if self.scales_rewards else None
        policy = OnPolicy(network, self.make_normalizer())
        return AgentState(policy, OnPolicyLearner(opt_state, scaler))

    def noise(self, key: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        space = self.task.action_space
        options, amounts = (*shape, sum(choices(space))), (*shape, amount_size(space))
        if not amounts[-1]:
            return jax.random.gumbel(key, options, jnp.float32)
        normal = jax.random.normal(key, amounts, jnp.float32)
        if not options[-1]:
            return normal
        gumbel = jax.random.gumbel(jax.random.fold_in(key, 1), options, jnp.float32)
        return jnp.concatenate([gumbel, normal], axis=-1)

    def act(
        self, policy: OnPolicy, memory: jax.Array | None, obs: PyTree, noise: jax.Array | None
    ) -> tuple[jax.Array, jax.Array | None]:
        inputs = self.inputs(policy.normalizer, obs)
        if self.holds_noise and noise is not None:
            features, memory = policy.network.features(inputs, memory)
            return policy.network.actor.from_noise(features, noise), memory
        out, _, memory = policy.network(inputs, memory)
        distribution = self._distribution(policy.network, out, self.acting_mask(policy, obs))
        return distribution.mode() if noise is None else distribution.from_noise(noise), memory

    def policy_outputs(
        self, policy: OnPolicy, memory: jax.Array | None, obs: PyTree
    ) -> PolicyOutputs:
        out, value, _ = policy.network(self.inputs(policy.normalizer, obs), memory)
        mask = self.acting_mask(policy, obs)
        return PolicyOutputs(self._distribution(policy.network, out, mask), value)

    @property
    def warm_start_sources(self) -> dict[str, str]:
        paths = "policy.network", "policy.normalizer", "learner.reward_scaler.moments"
        return {path: path for path in paths}

    def _distribution(self, network: ActorCritic, out: jax.Array, mask: Any) -> Distribution:
        space = self.task.flat_action_space
        if isinstance(network.actor, StateDependentActor):
            return Gaussian(*jnp.split(out, 2, axis=1))
        if network.log_std is not None:
            counts = choices(space)
            logits, mean = out[:, : sum(counts)], out[:, sum(counts) :]
            amounts = Gaussian(mean, jnp.broadcast_to(network.log_std, mean.shape))
            if not counts:
                return amounts
            return Hybrid(MultiCategorical(masked(logits, mask), counts), amounts)
        if isinstance(space, Discrete):
            return Categorical(masked(out, mask))
        return MultiCategorical(masked(out, mask), choices(space))
