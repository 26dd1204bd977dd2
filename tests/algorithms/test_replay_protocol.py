"""What a replay of the user's own builds on: slots, episodes, weights and errors."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from toys import small
from vibe_rl.algorithms import DQN, QRDQN, SAC, Clock, Task, Transition
from vibe_rl.algorithms.replay import FrameReplay, ReplayWrapper, RingReplay
from vibe_rl.errors import UsageError

STEPS, ENVS, LENGTH = 2, 2, 4
ZERO, NO = jnp.float32(0), jnp.bool(False)
ITEM = Transition(ZERO, ZERO, ZERO, ZERO, NO, NO, extras={"number": ZERO})


@jax.jit
def add(replay, rollout):
    return replay.slots_for(rollout), replay.add(rollout)


@jax.jit
def survey(replay):
    slots = jnp.arange(replay.capacity)
    steps, merged = (replay.get(slots, n, 0.5)[0] for n in (1, 3))
    return replay.holds_step(slots), steps.action, merged.extras, replay.episode(slots, LENGTH)


@pytest.mark.parametrize(
    "empty", [RingReplay.create(ITEM, 14, ENVS), FrameReplay.create(ITEM, 14, STEPS, ENVS)]
)
@settings(max_examples=20)
@given(st.integers(0, 2**32 - 1), st.integers(1, 9))
def test_slots_and_episodes_agree_with_a_list_of_the_steps(empty, seed, adds):
    random, replay = np.random.default_rng(seed), ReplayWrapper(empty)
    total = adds * STEPS * ENVS
    numbers = np.arange(1, total + 1, dtype=np.float32).reshape(adds, STEPS, ENVS)
    terminated, truncated = random.random((2, *numbers.shape)) < 0.2
    for number, *flags in zip(numbers, terminated, truncated, strict=True):
        held, actions, *_ = jax.device_get(survey(replay))
        rollout = Transition(
            number, number, number, number + ENVS, *flags, None, {"number": number}
        )
        slots, replay = add(replay, rollout)
        now_held, now, extras, (rows, same) = jax.device_get(survey(replay))
        changed = np.flatnonzero((held != now_held) | (now_held & (actions != now)))
        assert set(changed) <= set(slots.tolist())
        assert set(number.ravel()) <= set(now[now_held])

    assert (extras["number"] == now)[now_held].all()  # Those of the first of n steps.
    ended = (terminated | truncated).ravel()
    for slot in np.flatnonzero(now_held):
        expected = [int(now[slot])]
        while (
            len(expected) < LENGTH and not ended[expected[-1] - 1] and expected[-1] + ENVS <= total
        ):
            expected.append(expected[-1] + ENVS)
        assert now[rows[same[:, slot], slot]].tolist() == expected


class Weighted(ReplayWrapper):
    weight: jax.Array
    errors: jax.Array

    def weights(self, indices, clock):
        return jnp.full(indices.shape, self.weight)

    def update(self, indices, td_error):
        return dataclasses.replace(self, errors=self.errors.at[indices].set(td_error))


@jax.jit
def one_update(agent, weight):
    state = agent.init(jax.random.key(0))
    replay = Weighted(state.learner.replay, weight, jnp.zeros(16))
    state = state._replace(learner=state.learner._replace(replay=replay))
    action = jnp.zeros((1, 1, 1)) if isinstance(agent, SAC) else jnp.zeros((1, 1), int)
    obs, over = jnp.ones((1, 1, 1)), jnp.ones((1, 1), bool)
    rollout = Transition(obs, action, jnp.full((1, 1), 50.0), obs, over, ~over)
    return agent.update(state, rollout, jax.random.key(1), Clock(jnp.float32(1), jnp.float32(0)))


def task_for(kind):
    return Task(Box(-1, 1, (1,)), Box(-1, 1, (1,)) if kind is SAC else Discrete(2), buffer_size=16)


@pytest.mark.parametrize("kind", [DQN, QRDQN, SAC])
def test_weights_scale_the_loss_and_errors_come_back(kind):
    agent = kind(small(kind.__name__.lower()), task_for(kind))
    (state, whole), (_, quarter) = jax.device_get(
        [one_update(agent, jnp.float32(x)) for x in (1, 0.25)]
    )
    name = "critic_loss" if kind is SAC else "loss"
    assert quarter[name] == pytest.approx(whole[name] / 4, rel=1e-5)
    errors = state.learner.replay.errors
    assert errors[0] == pytest.approx(50 - whole["q_mean"], rel=1e-5) and not errors[1:].any()


@pytest.mark.parametrize(
    ("result", "message"), [(lambda x: x, "a pair"), (lambda x: (x, {}), "td_error")]
)
def test_a_loss_that_breaks_the_contract_is_told_so(result, message):
    class Broken(DQN):
        def loss(self, *args):
            return result(super().loss(*args)[0])

    with pytest.raises(UsageError, match=message):
        one_update(Broken(small("dqn"), task_for(DQN)), jnp.float32(1))
