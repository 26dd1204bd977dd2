"""What the agents with networks share: inputs, their statistics, and the encoder."""

import dataclasses

import jax
import jax.numpy as jnp

from vibe_rl.algorithms.base import Agent, AlgorithmConfig
from vibe_rl.nn.encoders import Channels, Encoder, Inputs, UserEncoder, image_encoder
from vibe_rl.nn.normalizers import RunningMoments
from vibe_rl.options import option
from vibe_rl.types import PyTree


@dataclasses.dataclass(frozen=True, kw_only=True)
class NeuralConfig(AlgorithmConfig):
    normalize_obs: bool = option(False, "Standardise Box observations by running statistics")
    cnn_channels: tuple[int, ...] = option(
        (16, 32, 32), "Channels of an image's convolutions; with none, it is flattened", at_least=1
    )
    cnn_features: int = option(128, "Features that the CNN gives for an image", at_least=1)


class NeuralAgent(Agent):
    @property
    def channels(self) -> Channels:
        return Channels.of(self.task.layout, images=bool(self.config.cnn_channels))

    @property
    def encoded_size(self) -> int:
        """The width of what the encoder gives, or of the inputs where there is none."""
        if self.task.encoder is not None:
            return self.task.encoder.features
        return self.channels.vector_size + sum(self.channels.is_image) * self.config.cnn_features

    def new_encoder(self, key: jax.Array) -> Encoder | None:
        config, spec = self.config, self.task.encoder
        key = jax.random.fold_in(key, 2**31)  # Apart from the keys of the caller's own layers.
        if spec is not None:
            return UserEncoder(spec.weights(key), spec, self.channels)
        if images := self.channels.spaces(image=True):
            return image_encoder(images, config.cnn_channels, config.cnn_features, key=key)
        return None

    def new_normalizer(self) -> RunningMoments | None:
        wanted = self.config.normalize_obs and self.channels.continuous.any()
        return RunningMoments.create((self.channels.vector_size,)) if wanted else None

    def inputs(self, normalizer: RunningMoments | None, obs: PyTree) -> Inputs:
        """Raw observations [B, ...] as network inputs."""
        inputs, continuous = self.channels.split(obs), self.channels.continuous
        vector = inputs.vector
        if normalizer is not None and vector is not None:
            # Standardising would turn a rare one-hot entry or flag into a huge input.
            standard = normalizer.normalize(vector)
            vector = standard if continuous.all() else jnp.where(continuous[None], standard, vector)
        return inputs._replace(vector=vector) if inputs.images else vector  # type: ignore[return-value]

    def observe(self, normalizer: RunningMoments | None, obs: PyTree) -> RunningMoments | None:
        """The normaliser after it has seen raw observations [B, ...]."""
        if normalizer is None:
            return None
        return normalizer.update(self.channels.split(obs).vector)  # type: ignore[arg-type]
