"""Small models and callbacks for the tests of what scripts do to them."""

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Discrete

from runs import leaf_bytes
from vibe_rl.sb3.common.callbacks import BaseCallback

NET = {"policy_kwargs": {"net_arch": [8]}, "seed": 0}
SMALL = {"n_steps": 16, "batch_size": 16, "n_epochs": 2, **NET}
REPLAY = {"learning_starts": 16, "batch_size": 8, "buffer_size": 200, **NET}


class Clock(gymnasium.Env):
    """Shows the time in its episode, and pays the number of steps that it has ever taken."""

    observation_space = Box(-np.inf, np.inf, (1,))

    def __init__(self, length=5, actions=None):
        self.length, self.action_space = length, actions or Discrete(2)
        self.actions, self.on_step = [], None

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.time = (options or {}).get("time", 0)
        return self.observe(), {}

    def step(self, action):
        if self.on_step:
            self.on_step()
        self.time += 1
        self.actions.append(action)
        return self.observe(), float(len(self.actions)), self.time == self.length, False, {}

    def observe(self):
        return np.array([self.time], np.float32)


class At(BaseCallback):
    """Calls `action(self)` once, at a step or at an event such as "rollout_end"."""

    def __init__(self, when, action):
        super().__init__()
        self.when, self.action = when, action

    def _fire(self, moment):
        if moment == self.when:
            self.when = None
            return self.action(self) is not False
        return True

    def _on_step(self):
        return self._fire(self.n_calls)

    def _on_rollout_start(self):
        self._fire("rollout_start")

    def _on_rollout_end(self):
        self._fire("rollout_end")


def stop_at(step):
    return At(step, lambda _: False)


def assign(when, **values):
    return At(when, lambda self: [setattr(self.model, *pair) for pair in values.items()])


def weights(model):
    return leaf_bytes(model.policy._weights.network)


def stored(model):
    """The columns of the file that `save_replay_buffer` writes."""
    import safetensors.numpy

    model.save_replay_buffer("replay.safetensors")
    arrays = safetensors.numpy.load_file("replay.safetensors")
    return {name.rpartition(".")[2]: x.squeeze() for name, x in arrays.items()}
