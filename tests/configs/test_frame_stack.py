"""`runner.frame_stack` shows the same frames on both kinds of environment, and stays with a run."""

import json
import pickle

import gymnasium
import jax
import numpy as np
import pytest
from gymnasium.wrappers import FrameStackObservation

import vibe_rl
from puzzles import Guess, GymPuzzle, JaxPuzzle
from runs import train
from toys import FORMS, GymToy, Toy, small
from vibe_rl.cli import main
from vibe_rl.env import make
from vibe_rl.env.frame_stack import stack_frames
from vibe_rl.errors import UsageError
from vibe_rl.runner.collect.host_env import open_env
from vibe_rl.runner.collect.jax_env import JaxEnv
from vibe_rl.spaces.features import image_axes


def play(env, steps, keys=()):
    """The first observation, and for each step what it led to and what is acted on next."""
    source, key = open_env(stack_frames(env, None, 3), None, keys), jax.random.PRNGKey(0)
    if not isinstance(source, JaxEnv):
        pool = source.pool(1)
        seen = [obs := pool.reset([0])]
        for _ in range(steps):
            obs, after, *_ = pool.step(obs.mask.argmax(1) if source.masked else np.zeros(1, int))
            seen.append((after, obs))
        return jax.tree.map(lambda x: x[0], seen)
    step, (first, state), seen = jax.jit(source.step), source.reset(key), []
    for _ in range(steps):
        new = step(key, state, 0)
        obs, state = new.obs, new.state
        if new.final_obs is None and (new.terminated or new.truncated):
            obs, state = source.reset(key)
        seen.append((new.obs if new.final_obs is None else new.final_obs, obs))
    return jax.device_get([first, *seen])


@pytest.mark.parametrize("form", ["jax", "gymnasium", "jax that resets itself"])
def test_frames_are_oldest_first_and_never_cross_episodes(form):
    first, *steps = play(FORMS[form](Toy(length=3, offset=1.0)), 4)
    assert first[:, 0].tolist() == [1, 1, 1]
    after, acted_on = np.array(steps)[..., 0].swapaxes(0, 1).tolist()
    assert after == [[1, 1, 2], [1, 2, 3], [2, 3, 4], [1, 1, 2]]
    assert acted_on == [[1, 1, 2], [1, 2, 3], [1, 1, 1], [1, 1, 2]]


@pytest.mark.parametrize("source", ["obs", "info", "method"])
@pytest.mark.parametrize("kind", [JaxPuzzle, GymPuzzle])
def test_the_mask_is_the_newest_frames(kind, source):
    env = kind(Guess(masks=source, length=5))
    for obs, _ in play(env, 3, ["clue"] if source == "obs" else [])[1:]:
        assert (obs.mask == (np.roll(obs.parts[0][-1], 1) == 0)).all()


def test_gymnasiums_own_wrapper_gives_the_same_and_images_stay_images():
    factory = pickle.loads(pickle.dumps(stack_frames(make("Blackjack-v1")[0], None, 3)))
    ours, theirs = factory(), FrameStackObservation(gymnasium.make("Blackjack-v1"), 3)
    assert ours.observation_space == theirs.observation_space
    np.testing.assert_equal(ours.reset(seed=1), theirs.reset(seed=1))
    np.testing.assert_equal(ours.step(1), theirs.step(1))
    space = stack_frames(*make("PixelGridWorld-v0"), 4).observation_space(None)
    assert (space.shape, image_axes(space)) == ((4, 40, 40, 3), (1, 2))


def test_vectors_and_shared_instances_are_refused():
    with pytest.raises(UsageError, match=r"runner\.frame_stack needs"):
        play(FORMS["same-step vector"](Toy()), 0)
    env = GymToy(Toy())
    with pytest.raises(UsageError, match="same environment"):
        open_env(stack_frames(lambda: env, None, 2)).pool(2)


def test_a_stacked_run_evaluates_and_resumes(capsys):
    result = train("gymnasium:CartPole-v1", small("a2c"), frame_stack=2, total_timesteps=16)
    assert vibe_rl.load_policy("run").observation_space.shape == (2, 4)
    assert main(["eval", "run", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["mean_return"] == result.evaluation.mean_return
    assert main(["resume", "run", "--runner.frame_stack", "3"]) == 2
    assert "runner.frame_stack was 2" in capsys.readouterr().err
    assert main(["resume", "run", "--runner.total_timesteps", "32"]) == 0
