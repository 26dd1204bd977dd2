"""Runs the same calls on the installed Stable-Baselines3 and on `vibe_rl.sb3`."""

import importlib

import gymnasium
import numpy as np
import pytest


def on_both(play, theirs="stable_baselines3"):
    """`play(library)` for theirs and for ours. `library("monitor")` is a module of `common`."""
    pytest.importorskip(theirs)
    return [
        play(lambda name, root=root: importlib.import_module(f"{root}.common.{name}"))
        for root in (theirs, "vibe_rl.sb3")
    ]


def assert_same(theirs, ours, atol=0, at="result"):
    """Arrays must have the same shape and dtype. An episode's time is passed over."""
    if isinstance(theirs, gymnasium.Space):
        assert ours == theirs, at
    elif isinstance(theirs, dict):
        assert set(ours) == set(theirs), at
        for key in theirs.keys() - {"t"}:
            assert_same(theirs[key], ours[key], atol, f"{at}[{key!r}]")
    elif isinstance(theirs, list | tuple):
        assert len(ours) == len(theirs), at
        for index, pair in enumerate(zip(theirs, ours, strict=True)):
            assert_same(*pair, atol, f"{at}[{index}]")
    elif isinstance(theirs, np.ndarray):
        assert (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype), at
        np.testing.assert_allclose(ours.astype(float), theirs.astype(float), 1e-6, atol, err_msg=at)
    elif isinstance(theirs, float | np.floating):
        assert ours == pytest.approx(theirs, rel=1e-5, abs=1e-6, nan_ok=True), at
    else:
        assert ours == theirs, at


def played(env, steps=30):
    """The spaces of a single environment, and all that it gives for seeded random actions."""
    env.action_space.seed(0)
    np.random.seed(0)
    results = [env.observation_space, env.action_space, env.reset(seed=0)]
    for _ in range(steps):
        results.append(step := env.step(env.action_space.sample()))
        if step[2] or step[3]:
            results.append(env.reset())
    return results
