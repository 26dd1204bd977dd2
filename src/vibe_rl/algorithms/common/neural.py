"""What the agents with networks share: inputs, their statistics, and the encoder."""

import abc
import dataclasses
import math
from collections.abc import Callable
from typing import Literal

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax

from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.algorithms.common.candidates import candidates_of
from vibe_rl.algorithms.common.conventions import CONVENTIONS, Conventions, Library
from vibe_rl.algorithms.common.mask_model import guessed_mask, with_mask_model
from vibe_rl.nn.candidates import Candidates
from vibe_rl.nn.encoders import Channels, Encoder, Inputs, UserEncoder, image_encoder
from vibe_rl.nn.mlp import Activation
from vibe_rl.nn.normalizers import CLIP, EPSILON, RunningMoments
from vibe_rl.nn.optimizers import OptimizerName, named_optimizer
from vibe_rl.options import option
from vibe_rl.schedule import Decay
from vibe_rl.spaces.features import flat_size
from vibe_rl.spaces.masks import MASK_KEY, choices, never_empty
from vibe_rl.types import AgentState, Cost, PyTree

# A CNN takes some thirty times its input in working memory, so a rollout passes through in pieces.
_PIXELS_AT_ONCE = 2**22
_OPTIMIZER_SETTINGS = (
    *("optimizer", "weight_decay", "lr", "actor_lr", "critic_lr", "lr_schedule", "max_grad_norm"),
    *("optimizer_eps", "optimizer_momentum", "optimizer_beta2"),
)


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeuralConfig(AlgorithmConfig):
    hidden_sizes: tuple[int, ...] = option((64, 64), "Widths of the hidden layers", at_least=1)
    activation: Activation = option("relu", "Activation of the hidden layers")
    gamma: float = option(0.99, "Discount", at_least=0, at_most=1)
    optimizer: OptimizerName = option("adam", "The optimiser")
    weight_decay: float | None = option(
        None, "Pull of the weights towards 0; with none, 0.01 for adamw and else 0", at_least=0
    )
    optimizer_eps: float | None = option(
        None, "Epsilon of Adam or RMSprop; with none, 1e-5 for ppo and a2c and else 1e-8", above=0
    )
    optimizer_momentum: float | None = option(
        None,
        "Adam's beta1 or the others' momentum; with none, the usual",
        at_least=0,
        at_most=0.9999,
    )
    optimizer_beta2: float | None = option(
        None,
        "Decay of the mean squared gradient; with none, the usual",
        at_least=0,
        at_most=0.999999,
    )
    lr_schedule: Decay = option("constant", "How learning rates fall to 0 over the budget")
    normalize_obs: bool = option(False, "Standardise Box observations by running statistics")
    clip_obs: float = option(CLIP, "Largest size of a standardised observation", above=0)
    normalize_eps: float = option(EPSILON, "Added to the variances of those statistics", above=0)
    cnn_channels: tuple[int, ...] = option(
        (16, 32, 32), "Channels of an image's convolutions; with none, it is flattened", at_least=1
    )
    cnn_features: int = option(128, "Features that the CNN gives for an image", at_least=1)
    cnn_layout: Literal["adaptive", "nature"] = option(
        "adaptive", "Kernels that suit the image's size, or those of Mnih et al. with no padding"
    )
    conventions: Library = option("native", "Whose maths to follow, where libraries differ")


@dataclasses.dataclass(frozen=True, kw_only=True)
class CriticConfig(NeuralConfig):
    critic_sizes: tuple[int, ...] = option(
        (), "Widths of a critic's hidden layers, or 0; with none, hidden_sizes", at_least=0
    )

    @property
    def critic_layers(self) -> tuple[int, ...]:
        return tuple(filter(None, self.critic_sizes or self.hidden_sizes))


class NeuralAgent(Agent):
    config: NeuralConfig

    @abc.abstractmethod
    def make_optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The optimiser, for the learning rate that the schedule gives now."""

    def configured_optimizer(
        self,
        lr: float | jax.Array,
        *,
        eps: float = 1e-8,
        b1: float | None = None,
        max_grad_norm: float | None = None,
    ) -> optax.GradientTransformation:
        """The one that the settings name. `eps` and Adam's `b1` hold where those give none."""
        config = self.config
        b1 = b1 if config.optimizer.startswith("adam") else None
        return named_optimizer(
            config.optimizer,
            lr,
            eps=eps if config.optimizer_eps is None else config.optimizer_eps,
            weight_decay=config.weight_decay,
            max_grad_norm=max_grad_norm,
            b1=b1 if config.optimizer_momentum is None else config.optimizer_momentum,
            b2=config.optimizer_beta2,
        )

    def optimizer(self, lr: float | jax.Array) -> optax.GradientTransformation:
        """The one that was passed to `train`, or else that of `make_optimizer`."""
        return self.task.optimizer or self.make_optimizer(lr)

    @property
    def unused_settings(self) -> tuple[str, ...]:
        replaced = () if self.task.optimizer is None else _OPTIMIZER_SETTINGS
        return tuple(name for name in replaced if hasattr(self.config, name))

    @property
    def conventions(self) -> Conventions:
        return CONVENTIONS[self.config.conventions]

    @property
    def channels(self) -> Channels:
        return Channels.of(self.task.layout, images=bool(self.config.cnn_channels))

    @property
    def encoded_size(self) -> int:
        """The width of what the encoder gives, or of the inputs where there is none."""
        if self.task.encoder is not None:
            return self.task.encoder.features
        return self.channels.vector_size + sum(self.channels.is_image) * self.config.cnn_features

    @property
    def head_inputs(self) -> int:
        """The width of what the hidden layers read, after any encoder and memory."""
        return self.encoded_size

    @property
    def candidates(self) -> Candidates | None:
        """With `score_candidates`, where each action's row is in what the hidden layers read."""
        scores = getattr(self.config, "score_candidates", False)
        return candidates_of(self, self.head_inputs) if scores else None

    @property
    def rows_at_once(self) -> int:
        """The most observations of a rollout that should pass through the networks together."""
        pixels = sum(map(flat_size, self.channels.spaces(image=True)))
        return max(1, _PIXELS_AT_ONCE // pixels) if pixels else self.min_budget

    def make_encoder(self, key: jax.Array) -> Encoder | None:
        config, spec = self.config, self.task.encoder
        key = jax.random.fold_in(key, 2**31)  # Apart from the keys of the caller's own layers.
        if spec is not None:
            return UserEncoder(spec.weights(key), spec, self.channels)
        if images := self.channels.spaces(image=True):
            sizes, nature = (
                (config.cnn_channels, config.cnn_features),
                config.cnn_layout == "nature",
            )
            return image_encoder(images, *sizes, key=key, nature=nature)
        return None

    def make_normalizer(self) -> RunningMoments | None:
        needed = self.config.normalize_obs and self.channels.continuous.any()
        return RunningMoments.create((self.channels.vector_size,)) if needed else None

    def inputs(self, normalizer: RunningMoments | None, obs: PyTree) -> Inputs:
        """Raw observations [B, ...] as network inputs."""
        inputs, continuous = self.channels.split(obs), self.channels.continuous
        vector = inputs.vector
        if normalizer is not None and vector is not None:
            # Standardising would turn a rare one-hot entry or flag into a huge input.
            standard = normalizer.normalize(vector, self.config.clip_obs, self.config.normalize_eps)
            vector = standard if continuous.all() else jnp.where(continuous[None], standard, vector)
        return inputs._replace(vector=vector) if inputs.images else vector  # type: ignore[return-value]

    def with_mask_model(self, state: AgentState, key: jax.Array) -> AgentState:
        """The first `state` with what `learn_masks` adds. An observed mask needs no guessing."""
        observed = any(part.path[:1] == (MASK_KEY,) for part in self.task.layout.parts)
        if observed or not (getattr(self.config, "learn_masks", False) and self.task.masked):
            return state
        key, options = jax.random.fold_in(key, 2**29), sum(choices(self.task.action_space))
        return with_mask_model(state, self.make_encoder(key), self.encoded_size, options, key)

    def acting_mask(self, policy: PyTree, obs: PyTree) -> jax.Array | None:
        """The mask that comes with `obs` or, without one, what any mask model makes of it."""
        mask = self.action_mask(obs)
        if mask is not None or policy.mask_model is None:
            return mask
        guess = guessed_mask(policy.mask_model, self.inputs(policy.normalizer, obs))
        return never_empty(guess, self.task.action_space, jnp)

    def observe(self, normalizer: RunningMoments | None, obs: PyTree) -> RunningMoments | None:
        """The normaliser after it has seen raw observations [B, ...]."""
        if normalizer is None:
            return None
        normalizer = normalizer.update(self.channels.split(obs).vector)  # type: ignore[arg-type]
        return normalizer if self.candidates is None else self.candidates.tied(normalizer)

    def cost_of(self, batch_size: int, *builders: Callable[[jax.Array], PyTree]) -> Cost | None:
        """The cost of the networks that `builders` make from a key, read off their weights."""
        if self.task.encoder is not None:
            return None  # It may do any amount of work with few weights.
        key = jax.ShapeDtypeStruct((2,), jnp.uint32)
        built = [eqx.filter_eval_shape(build, key) for build in builders]
        networks = jax.tree.leaves(built, is_leaf=lambda x: isinstance(x, eqx.Module))
        shapes = [[np.shape(x) for x in jax.tree.leaves(network)] for network in networks]
        weights = max(sum(math.prod(x) for x in own if len(x) > 1) for own in shapes)
        sides = (side for own in shapes for shape in own for side in shape)
        batch_size *= 1 if self.candidates is None else self.candidates.actions
        return Cost(batch_size, weights, max([self.num_features, *sides]))
