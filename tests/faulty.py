"""A Gymnasium environment that misbehaves on request: `--env-id faulty:Faulty-v0`."""

import ctypes
import os
import random
import signal
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
from gymnasium import spaces


class Faulty(gymnasium.Env):
    """Repeat the lamp's state for a reward of 1, eight times. `fault` strikes from step `at`."""

    observation_space, action_space = spaces.Discrete(2), spaces.Discrete(2)

    def __init__(self, fault="none", at=0, at_reset=0):
        self.fault, self.at, self.at_reset = fault, at, at_reset
        self.steps = self.seedings = 0
        if fault == "licensed":
            Path("licence").touch(exist_ok=False)

    def close(self):
        if self.fault == "licensed":
            Path("licence").unlink(missing_ok=True)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.age, self.seedings = 0, self.seedings + (seed is not None)
        if self.fault == "global" and seed is not None:
            np.random.seed(seed)
            random.seed(seed)
        if self.at_reset and self.seedings >= self.at_reset:
            self.strike()
        return self.light(), {}

    def step(self, action):
        self.steps, self.age = self.steps + 1, self.age + 1
        reward, over = float(action == self.lamp), self.age == 8 and self.fault != "endless"
        if not self.at_reset and self.steps >= self.at:
            self.strike()
            if self.fault == "four_values":
                return self.light(), reward, over, {}
        if self.fault == "arrays":
            reward, over = np.array([reward]), np.array([over])
        return self.light(), reward, over, False, {"_age": self.age, "code": 123456789}

    def light(self):
        if self.fault == "global":
            self.lamp = (np.random.randint(2) + random.randrange(2)) % 2
        else:
            self.lamp = int(self.np_random.integers(2))
        return self.lamp

    def strike(self):
        match self.fault:
            case "hang":
                Path(f"stuck.{os.getpid()}").touch()
                time.sleep(3600)
            case "hang_in_c":  # It keeps the interpreter's lock.
                Path(f"stuck.{os.getpid()}").touch()
                while True:
                    ctypes.PyDLL(None).sleep(3600)
            case "die":
                os.kill(os.getpid(), signal.SIGKILL)
            case "exit":
                sys.exit(0)
            case "raise":
                raise ConnectionError("the simulator has gone")
            case "chatter":
                print("from Python")
                os.write(1, b"from a descriptor\n")
                ctypes.CDLL(None).puts(b"from C")


gymnasium.register("Faulty-v0", Faulty)
