"""Prioritised replay, against a plain array of priorities."""

import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runs import runner
from toys import small
from vibe_rl.algorithms import Clock, Transition
from vibe_rl.algorithms.replay import FrameReplay, PrioritizedReplay, RingReplay
from vibe_rl.env import make
from vibe_rl.runner.plan import planned

ZERO, NO = jnp.float32(0), jnp.bool(False)
ITEM = Transition(ZERO, ZERO, ZERO, ZERO, NO, NO)
STEPS, ENVS, DRAWS = 20, 3, 20_000


@jax.jit
def add(replay, truncated):
    zeros = jnp.zeros(truncated.shape)
    rollout = Transition(zeros, zeros, zeros, zeros, zeros > 0, truncated)
    added = replay.add(rollout)
    return added, replay.slots_for(rollout), added.holds_step(jnp.arange(replay.capacity))


update = jax.jit(lambda replay, *args: replay.update(*args))
draw = jax.jit(lambda replay, seed: replay.draw(jax.random.key(seed), DRAWS))


@pytest.mark.parametrize(
    "inner", [RingReplay.create(ITEM, 301, ENVS), FrameReplay.create(ITEM, 301, STEPS, ENVS)]
)
@settings(max_examples=15)
@given(st.integers(0, 2**31 - 1), st.integers(1, 12))
def test_steps_are_drawn_in_proportion_to_their_priorities(inner, seed, adds):
    random, replay = np.random.default_rng(seed), PrioritizedReplay.around(inner, 0.5, 0.4)
    priorities, highest = np.zeros(inner.capacity), 1.0
    for _ in range(adds):
        replay, slots, held = add(replay, random.random((STEPS, ENVS)) < 0.1)
        priorities[slots] = highest * np.asarray(held)[slots]
        indices = random.choice(np.flatnonzero(held), 16)  # Some come twice.
        errors = random.choice([0, 1e-3, 1, 50], 16) * random.random(16)
        replay, priorities[indices] = update(replay, indices, errors), 0
        np.maximum.at(priorities, indices, (errors + 1e-6) ** 0.5)
        highest = max(highest, priorities[indices].max())

    drawn = np.asarray(draw(replay, seed))
    counts = np.bincount(drawn, minlength=inner.capacity)
    assert np.asarray(held)[drawn].all()
    np.testing.assert_allclose(counts, DRAWS * priorities / priorities.sum(), atol=2.1)
    weights = (priorities[drawn[:99]] * len(priorities)) ** -0.7  # Beta, halfway from 0.4 to 1.
    found = replay.weights(drawn[:99], Clock(ZERO, jnp.float32(0.5)))
    np.testing.assert_allclose(found, weights / weights.max(), rtol=1e-4)


@pytest.mark.parametrize(
    ("algorithm", "env_id", "replay"),
    [
        ("dqn", "CartPole-v1", "prioritized"),
        ("td3", "Pendulum-v1", "prioritized"),
        ("dqn", "BitFlip-v0", "hindsight"),
    ],
)
@pytest.mark.slow
def test_the_compiled_loop_copies_no_array_of_the_buffers_size(algorithm, env_id, replay):
    with planned(make(env_id), small(algorithm, replay=replay), runner(buffer_size=10**6)) as plan:
        collector, start = plan.collector, (np.zeros(2, np.uint32), np.int32(1))
        lowered = collector._chunk.lower(collector.initial_state(), *collector._settings, *start)
    rows = re.findall(r"= \w+\[(\d+)\S* copy\(", lowered.compile().as_text())
    assert rows and max(map(int, rows)) < 10**6 // 16
