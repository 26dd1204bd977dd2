"""The entries of a step's `info` that an agent asks for."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from vibe_rl.errors import UsageError
from vibe_rl.options import suggestion

Shapes = Mapping[str, tuple[int, ...]]


def check_shapes(shapes: Any, owner: str) -> None:
    def is_shape(shape: Any) -> bool:
        return isinstance(shape, tuple) and all(isinstance(n, int | np.integer) for n in shape)

    if not (isinstance(shapes, Mapping) and all(map(is_shape, shapes.values()))):
        raise UsageError(
            f"{owner}.info_extras must map names to shapes, as in {{'cost': (), 'goal': (2,)}}, "
            f"but is {shapes!r:.60}."
        )


def extras_in(info: Mapping[str, Any], shapes: Shapes, xp: Any = np) -> dict[str, Any]:
    """A float32 copy of each entry. `xp` is jnp under a trace, or np."""
    extras = {}
    for name, shape in shapes.items():
        if info.get(name) is None:
            hint = suggestion(name, [str(key) for key in info if key != name], listing=False)
            raise UsageError(
                f"The algorithm reads info[{name!r}], so the environment must give it at every "
                f"step. This step's info has {list(info)!r:.80}. {hint}".strip()
            )
        try:
            extras[name] = xp.array(info[name], np.float32)
        except (TypeError, ValueError):
            raise UsageError(f"info[{name!r}] must be numbers, not {info[name]!r:.60}.") from None
        if extras[name].shape != shape:
            raise UsageError(
                f"info[{name!r}] has shape {extras[name].shape}, but the algorithm's info_extras "
                f"says {shape}."
            )
    return extras
