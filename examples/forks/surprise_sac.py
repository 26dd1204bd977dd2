"""SAC with a replay of its own, which favours the steps that its critics got most wrong."""

import dataclasses

import jax
import jax.numpy as jnp

import vibe_rl
from vibe_rl.algorithms import SAC, SACConfig, register
from vibe_rl.algorithms.replay import ReplayWrapper


class SurpriseReplay(ReplayWrapper):
    """Draws two steps for each place in a batch, and keeps the one with the larger last error."""

    errors: jax.Array

    def add(self, rollout):
        # A new step has no error yet, so it wins until it has been learned from.
        errors = self.errors.at[self.slots_for(rollout)].set(jnp.inf)
        return dataclasses.replace(super().add(rollout), errors=errors)

    def draw(self, key, count):
        one, other = self.inner.draw(key, 2 * count).reshape(2, count)
        return jnp.where(self.errors[one] >= self.errors[other], one, other)

    def update(self, indices, td_error):
        errors = self.errors.at[indices].set(td_error)
        return dataclasses.replace(super().update(indices, td_error), errors=errors)


class SurpriseSAC(SAC):
    def make_replay(self):
        uniform = super().make_replay()
        return SurpriseReplay(uniform, jnp.zeros(uniform.capacity))


register("surprise_sac", SACConfig, SurpriseSAC)

if __name__ == "__main__":
    budget = {"runner.total_timesteps": 10_000}
    result = vibe_rl.train("surprise_sac", env="Pendulum-v1", overrides=budget)
    print(result.evaluation.mean_return)
