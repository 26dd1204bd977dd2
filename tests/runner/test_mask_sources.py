"""Each mask reaches replay beside the observation that it belongs to."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, Text
from gymnasium.vector import AutoresetMode, SyncVectorEnv, VectorWrapper
from gymnasium.wrappers import FrameStackObservation, TimeLimit, TransformObservation

from puzzles import Guess, GymPuzzle, JaxPuzzle
from runs import fit, runner, stored
from toys import Layer, small
from vibe_rl.algorithms.base import Task
from vibe_rl.algorithms.dqn import DQN
from vibe_rl.env import AutoResetWrapper
from vibe_rl.errors import UsageError
from vibe_rl.policy.file import Origin
from vibe_rl.policy.policy import Policy
from vibe_rl.runner import evaluate
from vibe_rl.runner.plan import planned
from vibe_rl.runner.space_checks import check_same_spaces, explain_reading


def vector(source, mode=AutoresetMode.NEXT_STEP):
    puzzles = [Guess(masks=source, length=length) for length in (2, 3)]
    return SyncVectorEnv([lambda p=p: GymPuzzle(p) for p in puzzles], autoreset_mode=mode)


FORMS = {
    "factory": lambda source: lambda: TimeLimit(GymPuzzle(Guess(masks=source)), 3),
    "next-step": vector,
    "same-step": lambda source: vector(source, AutoresetMode.SAME_STEP),
    "wrapped": lambda source: VectorWrapper(vector(source)),
    "jax": lambda source: JaxPuzzle(Guess(masks=source)),
    "resets itself": lambda source: Layer(AutoResetWrapper(JaxPuzzle(Guess(masks=source)))),
}


def right_masks(obs):
    return (obs.mask == (np.roll(obs.parts[0], 1, axis=-1) == 0)).all(axis=-1)


@pytest.mark.parametrize("source", ["obs", "info", "method"])
@pytest.mark.parametrize("form", FORMS)
def test_masks_stay_with_their_observations(form, source):
    algo = small("dqn", train_freq=24, obs_keys=["clue"] if source == "obs" else [])
    with planned(FORMS[form](source), algo, runner(num_envs=2)) as plan:
        collector, key = plan.collector, jax.random.PRNGKey(0)
        state = collector.initial_state()
        if state.envs is None:
            steps = collector.collect(jax.tree.leaves(state.agent.policy), key)[0]
        else:
            steps = jax.jit(collector.collect)(plan.agent, state.agent.policy, state.envs, key, 0)[
                1
            ]
    steps = jax.device_get(steps)
    assert steps.truncated.any()
    # Where the mask cannot be known, everything is allowed.
    starts = np.concatenate([[[True, True]], steps.truncated[:-1]])
    no_first = starts & (state.envs is not None and source == "info")
    no_last = steps.truncated & (form == "same-step" and source == "method")
    for obs, unknown in ((steps.obs, no_first), (steps.next_obs, no_last)):
        assert np.where(unknown, obs.mask.all(axis=-1), right_masks(obs)).all()


@pytest.mark.slow
def test_subprocesses_send_masks_and_only_the_chosen_keys():
    def with_a_note():
        env = GymPuzzle(Guess(masks="method"))
        space = Dict(clue=env.observation_space, note=Text(9))
        return TransformObservation(env, lambda obs: {"clue": obs, "note": "hello"}, space)

    algo = small("dqn", obs_keys=["clue"])
    state = fit(with_a_note, algo, subprocess_envs=True, eval_episodes=1)[1]
    data = stored(state.learner.replay)
    assert right_masks(data.obs).all() and right_masks(data.next_obs).all()


def test_a_terminal_state_is_not_asked_for_its_mask():
    class Strict(GymPuzzle):
        def __init__(self):
            super().__init__(Guess(masks="method", terminates=True))
            self.action_masks = self.ask

        def ask(self):
            assert self.time < self.puzzle.length
            return self.puzzle.mask(self.clue, self.time, np)

    for env in (Strict, SyncVectorEnv([Strict])):
        assert fit(env, small("ucb_bandit"))[2][-1]["eval_return"] == 4


def test_a_stack_of_frames_gives_its_newest_mask():
    def stacked():
        return FrameStackObservation(GymPuzzle(Guess("discrete", masks="obs")), 2)

    for env in (stacked, SyncVectorEnv([stacked])):
        agent, state, _ = fit(env, small("ucb_bandit"))
    obs = {"clue": [-5, -5], "action_mask": [[1, 0, 0], [0, 0, 1]]}
    assert Policy(agent, state.policy, Origin())(obs) == 2


def test_a_jax_mask_of_floats_is_refused_as_it_may_be_logits():
    env = JaxPuzzle(Guess(masks="method"))
    env.action_masks = lambda state, params: jnp.array([0, -jnp.inf, 0])
    with pytest.raises(UsageError, match="must be booleans or integers"):
        fit(env, small("ucb_bandit"))


@pytest.mark.parametrize(
    ("space", "warning"),
    [
        (Dict(agent=Dict(action_mask=MultiBinary(3))), "'agent.action_mask' is not used as a mask"),
        (Box(-1, 1, (3, 64, 64)), "For a CNN, make it uint8"),
    ],
)
def test_a_reading_that_may_surprise_is_announced(space, warning, caplog):
    explain_reading(DQN(small("dqn"), Task(space, Discrete(3))))
    assert warning in caplog.text


def test_pictures_on_another_scale_are_another_space():
    trained, other = (
        Task(Box(0, *x), Discrete(2)) for x in ((255, (9, 9, 3), np.uint8), (1, (9, 9, 3)))
    )
    with pytest.raises(UsageError, match="observation space of eval_env"):
        check_same_spaces(trained, other, "eval_env", "the policy")


def test_a_mask_that_reset_leaves_out_is_refused_not_ignored():
    class Late(gymnasium.Wrapper):
        def reset(self, **options):
            return self.env.reset(**options)[0], {}

        def step(self, action):
            return self.env.step(self.env.clue)

    with pytest.raises(UsageError, match="Return the mask from every reset too"):
        fit(Late(GymPuzzle(Guess(masks="info"))), small("ucb_bandit"))


@pytest.mark.parametrize("env", [JaxPuzzle, GymPuzzle])
def test_evaluate_gives_nested_observations_and_masks_to_a_function(env):
    def act(_, obs, action_mask):
        return (obs["z"][1][7] + 5 + action_mask.argmin() + 2) * 2 % 3  # 4 x the clue, mod 3

    puzzle = Guess("nested", masks="method")
    assert evaluate(act, None, env(puzzle), rng=jax.random.PRNGKey(0)).mean_return == 4
