"""From an observation's arrays to one vector of features: by CNNs, or by the user's own module."""

import inspect
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.nn.cnn import CNN, make_cnn
from vibe_rl.spaces.features import flat_features, flat_size, image_axes, pixel_max, scaled
from vibe_rl.spaces.layout import Layout, unpacked
from vibe_rl.trees import by_name
from vibe_rl.types import PyTree

HOW_TO_PASS = "Supply its class: encoder=... in Python, or --encoder MODULE:CLASS."


class Images(NamedTuple):
    """Network inputs that include images. Without any, the inputs are the bare vector."""

    vector: jax.Array | None  # [B, D]
    images: tuple[jax.Array, ...]  # Still raw, so that a minibatch of them is cheap to gather.


Inputs = jax.Array | Images


class Channels(NamedTuple):
    """Which of a layout's parts join the vector, and which stay images."""

    layout: Layout
    is_image: tuple[bool, ...]

    @classmethod
    def of(cls, layout: Layout, *, images: bool) -> "Channels":
        return cls(layout, tuple(images and bool(image_axes(p.space)) for p in layout.parts))

    def spaces(self, *, image: bool) -> list[Any]:
        pairs = zip(self.layout.parts, self.is_image, strict=True)
        return [part.space for part, is_image in pairs if is_image == image]

    @property
    def vector_size(self) -> int:
        return sum(map(flat_size, self.spaces(image=False)))

    @property
    def continuous(self) -> np.ndarray:
        """Which of the vector's entries come from a Box, and are not one-hot or flags."""
        found = self.spaces(image=False)
        flags = np.array([isinstance(space, spaces.Box) for space in found], bool)
        return flags.repeat([flat_size(space) for space in found])

    def split(self, obs: PyTree) -> Images:
        rows = list(zip(self.layout.parts, unpacked(obs).parts, self.is_image, strict=True))
        flat = [flat_features(part.space, x) for part, x, is_image in rows if not is_image]
        vector = jnp.concatenate(flat, axis=1) if flat else None
        return Images(vector, tuple(x for _, x, is_image in rows if is_image))


class ImageEncoder(eqx.Module):
    """The vector, followed by the features of each image."""

    cnns: tuple[CNN, ...]
    formats: tuple[tuple[tuple[int, int], float], ...] = eqx.field(static=True)

    def __call__(self, inputs: Images) -> jax.Array:
        features = [] if inputs.vector is None else [inputs.vector]
        for cnn, (axes, top), images in zip(self.cnns, self.formats, inputs.images, strict=True):
            images = jnp.moveaxis(images, (axes[0] + 1, axes[1] + 1), (1, 2))
            features.append(cnn(scaled(images.reshape(*images.shape[:3], -1), top)))
        return jnp.concatenate(features, axis=1)


def image_encoder(
    image_spaces: Sequence[Any],
    channels: Sequence[int],
    features: int,
    *,
    key: jax.Array,
    nature: bool = False,
) -> ImageEncoder:
    cnns, formats = [], []
    for index, space in enumerate(image_spaces):
        axes = image_axes(space)
        assert axes is not None
        height, width = (space.shape[axis] for axis in axes)
        shape = height, width, flat_size(space) // (height * width)
        own = jax.random.fold_in(key, index)
        cnns.append(make_cnn(shape, channels, features, key=own, nature=nature))
        formats.append((axes, pixel_max(space)))
    return ImageEncoder(tuple(cnns), tuple(formats))


class EncoderSpec:
    """All of a user's encoder but its weights.

    `source` is an Equinox module, or builds one as `source(observation_space, key=key)`. It is
    built once here, so that the functions inside it never enter the state that is saved.
    """

    def __init__(self, source: Any, layout: Layout) -> None:
        self._source, self._layout = source, layout
        found = [part.space for part in layout.parts]
        self._space = layout.seen_space
        if not isinstance(source, eqx.Module):
            _check_signature(source)
        module = self._build(jax.random.PRNGKey(0))
        if not (isinstance(module, eqx.Module) and callable(module)):
            raise UsageError(
                f"The encoder must be an equinox.Module with __call__, but is {module!r:.60}."
            )
        self.name = type(module).__name__
        weights, self._rest = eqx.partition(module, eqx.is_inexact_array)
        self._tree, self._names = jax.tree.structure(weights), list(by_name(weights))
        obs = layout.nest([jax.ShapeDtypeStruct(_input_shape(x), jnp.float32) for x in found])
        out = eqx.filter_eval_shape(lambda module, obs: module(obs), module, obs)
        if not isinstance(out, jax.ShapeDtypeStruct) or len(out.shape) != 1 or not out.size:
            raise UsageError(
                f"{self.name} must turn one observation into one vector, but gives "
                f"{jax.tree.map(np.shape, out)!r:.60}."
            )
        self.features: int = out.size

    def __reduce__(self) -> tuple[Any, ...]:  # Equinox's tree structures do not survive pickling.
        return EncoderSpec, (self._source, self._layout)

    def weights(self, key: jax.Array) -> dict[str, jax.Array]:
        found = by_name(eqx.filter(self._build(key), eqx.is_inexact_array))
        return {name: jnp.array(leaf, jnp.float32) for name, leaf in found.items()}

    def module(self, weights: dict[str, jax.Array]) -> Any:
        leaves = [weights[name] for name in self._names]
        return eqx.combine(jax.tree.unflatten(self._tree, leaves), self._rest)

    def _build(self, key: jax.Array) -> Any:
        source = self._source
        return source if isinstance(source, eqx.Module) else source(self._space, key=key)


class UserEncoder(eqx.Module):
    """Gives the user's module one observation at a time, nested as the environment nests it."""

    weights: dict[str, jax.Array]
    spec: EncoderSpec = eqx.field(static=True)
    channels: Channels = eqx.field(static=True)

    def __call__(self, inputs: Inputs) -> jax.Array:
        vector, images = inputs if isinstance(inputs, Images) else (inputs, ())
        sizes = list(itertools.accumulate(map(flat_size, self.channels.spaces(image=False))))
        slices = iter(() if vector is None else jnp.split(vector, sizes[:-1], axis=1))
        pictures, layout = iter(images), self.channels.layout
        values = [
            scaled(next(pictures), pixel_max(part.space))
            if is_image
            else next(slices).reshape(-1, *_input_shape(part.space))
            for part, is_image in zip(layout.parts, self.channels.is_image, strict=True)
        ]
        module = self.spec.module(self.weights)
        return jax.vmap(lambda row: module(layout.nest(row)))(values).astype(jnp.float32)


Encoder = ImageEncoder | UserEncoder


class Encoded(NamedTuple):
    """A network behind an encoder."""

    encoder: Encoder
    head: Any

    def __call__(self, inputs: Inputs) -> jax.Array:
        return self.head(self.encoder(inputs))  # type: ignore[arg-type]


def with_encoder(encoder: Encoder | None, head: PyTree) -> PyTree:
    return head if encoder is None else Encoded(encoder, head)


def _input_shape(space: Any) -> tuple[int, ...]:
    one_hot = isinstance(space, spaces.Discrete | spaces.MultiDiscrete)
    return (flat_size(space),) if one_hot else space.shape


def _check_signature(source: Any) -> None:
    try:
        inspect.signature(source).bind(None, key=None)
    except (TypeError, ValueError):
        raise UsageError(
            "encoder must be an Equinox module, or a class or function that takes "
            f"(observation_space, *, key), but is {source!r:.60}."
        ) from None
