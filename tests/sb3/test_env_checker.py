"""`check_env`, beside Stable-Baselines3's on the same faults."""

import warnings

import gymnasium
import numpy as np
import pytest
from gymnasium.spaces import Box, Dict, Discrete, MultiDiscrete, Tuple

from both import on_both
from vibe_rl.sb3.common.env_checker import check_env
from vibe_rl.sb3.common.envs import BitFlippingEnv

ZEROS = np.zeros(2, np.float32)


class Fixed(gymnasium.Env):
    observation_space, action_space = Box(-1, 1, (2,)), Discrete(2)
    obs, reward, terminated, truncated = ZEROS, 0.0, False, False

    def reset(self, seed=None, options=None):
        return self.obs, {}

    def step(self, action):
        return self.obs, self.reward, self.terminated, self.truncated, {}


def changed(base=Fixed, **attributes):
    return type("Changed", (base,), attributes)


def seeing(space):
    space.seed(0)
    return changed(observation_space=space, obs=space.sample())


def goals(compute_reward):
    space = Dict(dict.fromkeys(("observation", "achieved_goal", "desired_goal"), Box(0, 1, (2,))))
    return changed(seeing(space), compute_reward=compute_reward)


SAME = {
    "good": (Fixed, "passes"),
    "goals": (BitFlippingEnv, "passes"),
    "image": (seeing(Box(0, 255, (36, 36, 3), np.uint8)), "passes"),
    "no space": (changed(action_space=None), "refuses"),
    "no seed": (changed(reset=lambda self: (ZEROS, {})), "refuses"),
    "old reset": (changed(reset=lambda self, **_: ZEROS), "refuses"),
    "reset's info": (changed(reset=lambda self, **_: (ZEROS, None)), "refuses"),
    "old step": (changed(step=lambda self, _: (ZEROS, 0.0, False, {})), "refuses"),
    "step's info": (changed(step=lambda self, _: (ZEROS, 0.0, False, False, [])), "refuses"),
    "shape": (changed(obs=ZEROS[:1]), "refuses"),
    "dtype": (changed(obs=np.zeros(2)), "refuses"),
    "bounds": (changed(obs=ZEROS + 2), "refuses"),
    "NaN observation": (changed(obs=ZEROS * np.nan), "refuses"),
    "keys": (changed(observation_space=Dict(a=Discrete(2)), obs={"b": 0}), "refuses"),
    "array reward": (changed(reward=np.zeros(1)), "refuses"),
    "no reward": (changed(reward=None), "refuses"),
    "int flag": (changed(terminated=0), "refuses"),
    "wide actions": (changed(action_space=Box(-2, 2, (1,))), "warns"),
    "float64 actions": (changed(action_space=Box(-1, 1, (1,), np.float64)), "warns"),
    "float image": (seeing(Box(0, 255, (36, 36, 3))), "warns"),
    "image's bounds": (seeing(Dict(a=Box(0, 9, (36, 36, 3), np.uint8))), "warns"),
}
# The models train with these, and scripts that check them have passed since the first release.
ONLY_WARNED_OF = {
    "float32 reward": changed(reward=np.float32(1)),
    "NumPy flag": changed(truncated=np.False_),
    "list": changed(obs=[0.0, 0.0]),
    "array for Discrete": changed(observation_space=Discrete(2), obs=np.array(0)),
    "endless actions": changed(action_space=Box(-np.inf, np.inf, (1,))),
    "no goals": changed(compute_reward=lambda *_: 0),
    "another reward": goals(lambda self, a, d, info: np.ones(a.shape[:-1])),
    "no batches": goals(lambda *_: np.float64(0)),
}
# Limits of Stable-Baselines3's models, which ours do not have.
SUPPORTED = {
    "Tuple": seeing(Tuple([Discrete(2)])),
    "nested": seeing(Dict(a=Dict(b=Discrete(2)))),
    "start": seeing(Discrete(2, start=1)),
    "matrix": seeing(Box(-1, 1, (2, 2))),
    "small image": seeing(Box(0, 255, (8, 8, 3), np.uint8)),
    "grid of actions": changed(action_space=MultiDiscrete([[2, 2], [2, 2]])),
}
STRICTER = {
    "no options": (changed(reset=lambda self, seed=None: (ZEROS, {})), "passes"),
    "NaN reward": (changed(reward=np.nan), "warns"),
}
CASES = {
    **{name: (env, [verdict] * 2) for name, (env, verdict) in SAME.items()},
    **{name: (env, ["refuses", "warns"]) for name, env in ONLY_WARNED_OF.items()},
    **{name: (env, ["warns", "passes"]) for name, env in SUPPORTED.items()},
    **{name: (env, [verdict, "refuses"]) for name, (env, verdict) in STRICTER.items()},
}


@pytest.mark.parametrize(("env", "verdicts"), CASES.values(), ids=CASES)
def test_the_verdicts_of_both(env, verdicts):
    def verdict(library):
        check = library("env_checker").check_env
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                check(env())
            except (AssertionError, TypeError):
                return "refuses"
        return "warns" if caught else "passes"

    assert on_both(verdict) == verdicts


def test_advice_names_the_fault_and_can_be_turned_off(recwarn):
    env = ONLY_WARNED_OF["another reward"]()
    check_env(env, warn=False)
    assert not recwarn
    with pytest.warns(UserWarning, match=r"reward is 0\.0, but compute_reward gives 1"):
        check_env(env)
