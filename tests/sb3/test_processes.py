"""Workers that die or hang, closed streams, and vectors from other packages."""

import os
import signal
import subprocess
import sys
import textwrap
import time

import gymnasium
import numpy as np
import pytest

from sb3_scripts import SMALL, At, Clock
from vibe_rl.errors import ProcessError, UsageError
from vibe_rl.sb3 import PPO
from vibe_rl.sb3.common.evaluation import evaluate_policy
from vibe_rl.sb3.common.vec_env import SubprocVecEnv, VecEnvWrapper, VecMonitor, subproc_vec_env
from vibe_rl.sb3.common.vec_env.convert import as_vec_env


def troubled():
    """Built in a function, so that a worker gets the class itself and imports no test."""

    class Troubled(gymnasium.Env):
        observation_space = action_space = gymnasium.spaces.Discrete(3)

        def step(self, action):
            if action == 1:
                os.kill(os.getpid(), signal.SIGKILL)
            time.sleep(1000 if action == 2 else 0)
            return 0, 0.0, False, False, {}

    return Troubled


def test_a_worker_that_hangs_or_dies_is_named_and_close_ends(monkeypatch):
    monkeypatch.setattr(subproc_vec_env, "_SECONDS_TO_CLOSE", 0.1)
    envs = SubprocVecEnv([troubled()] * 2)
    with pytest.raises(ProcessError, match="environment 1 has died: it was killed by SIGKILL"):
        envs.step([2, 1])
    envs.timeout = 0.1
    with pytest.raises(ProcessError, match=r"environment 0 gave no answer in 0\.1 seconds"):
        envs.get_attr("action_space", 0)
    envs.close()
    assert not any(process.is_alive() for process in envs.processes)
    with pytest.raises(UsageError, match="timeout must be"):
        SubprocVecEnv([troubled()], timeout=0)


def script(tmp_path, text):
    (path := tmp_path / "script.py").write_text(textwrap.dedent(text))
    return [sys.executable, str(path)]


@pytest.mark.parametrize("killed", [False, True])
def test_no_worker_outlives_a_script_that_never_closes(killed, tmp_path):
    command = script(
        tmp_path,
        f"""
        import re, gymnasium
        from vibe_rl.sb3 import SubprocVecEnv

        class Stuck(gymnasium.Env):
            observation_space = action_space = gymnasium.spaces.Discrete(2)

            def step(self, action):
                print("stuck", flush=True)
                re.match("(a+)+b", "a" * 99)  # It never lets go of the interpreter.

        if __name__ == "__main__":
            envs = SubprocVecEnv([Stuck])
            {killed} and envs.step([0])
        """,
    )
    with subprocess.Popen(command, stdout=subprocess.PIPE, start_new_session=True) as parent:
        try:
            if killed:
                assert parent.stdout.readline() == b"stuck\n"
                parent.kill()
            parent.communicate(timeout=120)  # The pipe stays open for as long as a worker lives.
        except BaseException:
            os.killpg(parent.pid, signal.SIGKILL)
            raise
    assert parent.returncode == (-signal.SIGKILL if killed else 0)


@pytest.mark.parametrize("closed", ["pipe", "file", "never opened"])
def test_a_closed_standard_output_does_not_end_learn(closed, monkeypatch):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "w") as stream:  # Closing it flushes, as Python does at its exit.
        if closed == "file":
            stream.close()
        monkeypatch.setattr(sys, "stdout", None if closed == "never opened" else stream)
        model = PPO("MlpPolicy", Clock(), verbose=1, **SMALL)
        assert model.learn(32, progress_bar=True).num_timesteps == 32


class Agents(gymnasium.vector.VectorEnv):
    """Like SuperSuit's vectors: one agent's spaces, lists of infos, and resets within the step."""

    num_envs, observation_space, action_space = 2, Clock.observation_space, Clock().action_space

    def reset(self, seed=None, options=None):
        self.time = 0
        return np.zeros((2, 1), np.float32), [{}, {}]

    def step(self, actions):
        self.time += 1
        obs, infos, over = np.full((2, 1), self.time, np.float32), [{}, {}], self.time == 3
        if over:
            obs, infos = self.reset()[0], [{"terminal_observation": row} for row in obs]
        return obs, np.ones(2), np.zeros(2, np.uint8), np.full(2, over, np.uint8), infos


class Forwarding:
    """Like SuperSuit's wrapper for Stable-Baselines3, whose vector lacks what it forwards."""

    def __init__(self, venv):
        self.venv, self.num_envs = venv, venv.num_envs
        self.observation_space, self.action_space = venv.observation_space, venv.action_space

    def step_wait(self):
        return self.venv.step_wait()

    def env_method(self, *args):
        return self.venv.env_method(*args)

    def env_is_wrapped(self, kind, indices=None):
        return [False] * self.num_envs


def test_a_vector_with_one_agents_spaces_becomes_a_vec_env():
    wrappers = VecMonitor, VecEnvWrapper, lambda envs: envs
    for given in (Agents(), *(wrap(Forwarding(Agents())) for wrap in wrappers)):
        envs = as_vec_env(given)
        envs.seed(0), envs.reset()
        *_, (obs, _, dones, infos) = (envs.step([0, 0]) for _ in range(3))
        assert (obs.tolist(), dones.tolist()) == ([[0], [0]], [True, True])
        assert infos[1]["TimeLimit.truncated"] and infos[1]["terminal_observation"] == 3
        assert not envs.has_attr("action_masks")


@pytest.mark.slow
def test_a_model_learns_and_is_scored_on_such_a_vector():
    model = PPO("MlpPolicy", Agents(), **SMALL).learn(32)
    assert evaluate_policy(model, Agents(), 2, warn=False) == (3, 0)
    with pytest.raises(UsageError, match="cannot reach the environments"):
        model.learn(32, At(1, lambda self: self.training_env.set_attr("level", 2)))
