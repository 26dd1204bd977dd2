"""Builds a model from a zip, which either this package or Stable-Baselines3 has saved."""

import logging
from pathlib import Path
from typing import Any

from vibe_rl.configs.zoo.saved import saved_model
from vibe_rl.configs.zoo.sb3_arguments import SB3_DEFAULTS
from vibe_rl.errors import UsageError
from vibe_rl.policy.sb3_zip import read_weights
from vibe_rl.sb3.common.vec_env.vec_normalize import foreign_normalizer
from vibe_rl.sb3.models import saving

log = logging.getLogger("vibe_rl")


def our_model(kind: Any, path: Path, env: Any, given: saving.Replacements) -> Any:
    record, policy, arrays = saving.load(path, kind.algorithm)
    stored = record["arguments"] | record.get("options", {})
    model = kind(record.get("policy"), None, **kind._revived(stored | given.arguments))
    model.num_timesteps, model._approximates = (
        record["num_timesteps"],
        record.get("approximates", True),
    )
    model._normalization, model._stored = record.get("normalization"), arrays
    model._keep_policy(*policy)
    if env is not None:
        model.set_env(env)
    given.assign(model, record.get("attributes"))
    return model


def their_model(kind: Any, path: Path, env: Any, given: saving.Replacements) -> Any:
    """Its optimisers start afresh."""
    saved = saved_model(path)
    if saved.algorithm != kind.algorithm.replace("ddpg", "td3"):
        raise UsageError(f"{path} holds a {saved.algorithm} model, not {kind.algorithm}.")
    if env is None:
        raise UsageError(
            f"Stable-Baselines3 saved {path}, with its spaces as pickles, which stay unopened. "
            f"Pass the environment: {kind.__name__}.load(path, env)."
        )
    stored = {
        name: x for name, x in saved.arguments.items() if name in SB3_DEFAULTS[kind.algorithm]
    }
    stored |= {name: saved.data[name] for name in ("verbose", "seed") if name in saved.data}
    if lost := [name for name in saved.unreadable if name not in given.arguments]:
        log.warning(
            "%s holds its %s only as a pickle, so training on would use the default. To choose, "
            "pass that to load.",
            path,
            " and ".join(lost),
        )
    tensors = read_weights(path)
    model = kind(saved.policy, env, **kind._revived(stored | given.arguments))
    try:
        model._take_from_sb3(tensors)
    except UsageError as error:
        raise UsageError(f"Cannot load {path} for this environment. {error}") from None
    own = model.policy._weights.normalizer
    has_statistics = foreign_normalizer(model.env) or (own is not None and own.samples >= 1)
    if saved.normalized and not has_statistics:
        log.warning(
            "%s was trained under VecNormalize, and holds none of its statistics. Pass an env in a "
            "VecNormalize, and assign its obs_rms.",
            path,
        )
    given.assign(model, {name: x for name, x in saved.data.items() if not isinstance(x, dict)})
    return model
