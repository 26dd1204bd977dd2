import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete
from hypothesis import given, settings
from hypothesis import strategies as st

from toys import small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.dqn import DQN
from vibe_rl.algorithms.replay.frames import FrameReplay
from vibe_rl.types import Transition

STEPS, ENVS, CAPACITY = 2, 3, 24
add, cut = jax.jit(FrameReplay.add), jax.jit(FrameReplay.cut_episodes)
sample = jax.jit(
    lambda replay, seed: replay.get(replay.draw(jax.random.PRNGKey(seed), 6000), 3, 0.5)
)


@jax.jit
def empty():
    number, flag = jnp.float32(0), jnp.bool(False)
    item = Transition(number, number, number, number, flag, flag)
    return FrameReplay.create(item, CAPACITY, STEPS, ENVS)


def test_images_stay_bytes_and_are_stored_once():
    agent = DQN(small("dqn"), Task(Box(0, 255, (84, 84, 4), np.uint8), Discrete(2), 4, 10_000))
    replay = jax.eval_shape(agent.init, jax.random.PRNGKey(0)).learner.replay
    size = sum(leaf.size * leaf.dtype.itemsize for leaf in jax.tree.leaves(replay))
    assert replay.data.obs.dtype == np.uint8
    assert 1 < size / (10_000 * 84 * 84 * 4) < 1.002


@settings(max_examples=40)
@given(
    st.integers(1, 14), st.sampled_from([0, 0.2, 1]), st.sampled_from([0, 0.3]), st.integers(0, 99)
)
def test_samples_are_those_of_a_plain_list_of_steps(rollouts, cut_share, end_share, seed):
    """Every observation is a number of its own, so a wrong neighbour cannot go unnoticed."""
    rng, numbers = np.random.default_rng(seed), iter(range(1, 10**6))
    replay, known = empty(), {}
    current, newest = [next(numbers) for _ in range(ENVS)], []
    for _ in range(rollouts):
        if newest and rng.random() < 0.2:  # As after a resume.
            replay, current = cut(replay), [next(numbers) for _ in range(ENVS)]
        newest = []
        for env in list(range(ENVS)) * STEPS:
            obs, after = current[env], next(numbers)
            flags = rng.random() < end_share, rng.random() < cut_share
            known[obs] = Transition(obs, -obs, obs % 7, after, *flags)
            newest.append(known[obs])
            current[env] = next(numbers) if any(flags) else after
        columns = map(np.array, zip(*(step[:6] for step in newest), strict=True), "ffff??")
        replay = add(replay, Transition(*(x.reshape(STEPS, ENVS) for x in columns)))

    batch, discount = jax.device_get(sample(replay, seed))
    columns = batch.obs, batch.action, batch.reward, batch.next_obs, batch.terminated, discount
    found = zip(*(column.tolist() for column in columns), strict=True)
    for obs, action, reward, next_obs, terminated, share in set(found):
        chain = [known[obs]]
        while len(chain) < 3 and chain[-1].next_obs in known:
            chain.append(known[chain[-1].next_obs])
        assert (action, terminated, share) == (-obs, chain[-1].terminated, 0.5 ** len(chain))
        assert reward == sum(step.reward * 0.5**index for index, step in enumerate(chain))
        assert terminated or next_obs == chain[-1].next_obs
    drawn, counts = np.unique(batch.obs, return_counts=True)
    assert set(drawn) >= set(list(known)[-CAPACITY // 2 :])
    np.testing.assert_allclose(counts, 6000 / len(drawn), rtol=0.3)
