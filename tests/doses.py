"""A task whose action is a masked choice and an amount, in JAX and in Gymnasium."""

import gymnasium
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary

DOSE = Dict({"kind": Discrete(3, start=1), "amount": Box(0, 10, (1,))})


def shown(clue, xp):
    """Kind `clue + 1` pays 1, the next kind would pay 5, and the best amount is `2 + 3 * clue`."""
    mask = {"kind": (xp.arange(3) != (clue + 1) % 3).astype(np.int8)}
    return {"clue": xp.asarray(clue), "action_mask": mask}


def paid(clue, action, xp):
    kind = action["kind"] - 1
    miss = xp.abs(action["amount"][0] - 2 - 3 * clue) / 5
    return xp.where(kind == (clue + 1) % 3, xp.nan, (kind == clue) - miss)  # NaN stops a run.


class Dose(gymnasium.Env):
    observation_space = Dict(clue=Discrete(3), action_mask=Dict(kind=MultiBinary(3)))
    action_space = DOSE

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clue = self.np_random.integers(3)
        return self.seen()

    def seen(self):
        return shown(self.clue, np), {}

    def step(self, action):
        assert action in DOSE and list(action) == list(DOSE)
        obs, info = self.seen()
        return obs, float(paid(self.clue, action, np)), False, True, info


class DoseWithInfo(Dose):
    observation_space = Discrete(3)

    def seen(self):
        return self.clue, {"action_mask": shown(self.clue, np)["action_mask"] | {"amount": None}}


class JaxDose:
    def default_params(self):
        return None

    def observation_space(self, params):
        return Dose.observation_space

    def action_space(self, params):
        return DOSE

    def reset(self, key, params):
        return shown(clue := jax.random.randint(key, (), 0, 3), jnp), clue

    def step(self, key, clue, action, params):
        return shown(clue, jnp), clue, paid(clue, action, jnp), False, True, {}
