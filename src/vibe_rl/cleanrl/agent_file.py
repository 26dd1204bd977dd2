"""A PPO policy as the state dict of CleanRL's `Agent`."""

import io
from pathlib import Path

import numpy as np

from vibe_rl.export.torch_file import state_dict
from vibe_rl.files import write_atomically
from vibe_rl.policy.policy import Policy, parts_of


def agent_arrays(policy: Policy) -> dict[str, np.ndarray]:
    """`{actor,critic}.{0,2,4}.{weight,bias}`, for raw observations and the space's own actions."""
    exported = state_dict(policy)
    mean, scale = (exported[name].astype(np.float64) for name in ("obs_mean", "obs_scale"))
    arrays: dict[str, np.ndarray] = {}
    for name in ("actor", "critic"):
        dense = getattr(parts_of(policy).weights.network, name).layers
        layers = [(np.array(x.weight, np.float64).T, np.array(x.bias, np.float64)) for x in dense]
        # W ((x - mean) scale) + b = (W scale) x + (b - (W scale) mean). The bias is worked out from
        # the rounded weights, as a constant input has a huge scale and must still cancel.
        weight = (layers[0][0] * scale).astype(np.float32).astype(np.float64)
        layers[0] = weight, layers[0][1] - weight @ mean
        if name == "actor" and "action_scale" in exported:
            radius, centre = exported["action_scale"].ravel(), exported["action_offset"].ravel()
            layers[-1] = layers[-1][0] * radius[:, None], layers[-1][1] * radius + centre
        for number, (weight, bias) in enumerate(layers):
            arrays |= {f"{name}.{2 * number}.weight": weight, f"{name}.{2 * number}.bias": bias}
    return {name: np.ascontiguousarray(x, np.float32) for name, x in arrays.items()}


def write_agent(policy: Policy, path: Path) -> None:
    import torch

    file = io.BytesIO()
    torch.save({name: torch.from_numpy(x) for name, x in agent_arrays(policy).items()}, file)
    write_atomically(path, file.getvalue())
