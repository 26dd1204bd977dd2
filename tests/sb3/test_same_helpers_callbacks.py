"""When callbacks are called, beside Stable-Baselines3."""

import importlib
from pathlib import Path

import numpy as np
import pytest

from both import assert_same, on_both
from sb3_scripts import REPLAY, SMALL, Clock

HOOKS = ("training_start", "rollout_start", "step", "rollout_end", "training_end")


def model_of(library, name):
    root = importlib.import_module(library("callbacks").__name__.partition(".common")[0])
    env = library("env_util").make_vec_env(Clock, 2)
    return getattr(root, name)("MlpPolicy", env, **(SMALL if name == "PPO" else REPLAY))


def recorder(library, calls, label, stop_at=None):
    def hook(name):
        def record(self):
            dones = self.locals["dones"].tolist() if name == "step" else None
            calls.append((label, name, self.n_calls, self.num_timesteps, dones))
            return self.n_calls != stop_at

        return record

    hooks = {f"_on_{name}": hook(name) for name in HOOKS}
    return type("Recorder", (library("callbacks").BaseCallback,), hooks)()


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_hooks_come_in_the_same_order(name):
    def play(library):
        model, calls = model_of(library, name), []
        every = library("callbacks").EveryNTimesteps(7, recorder(library, calls, "child"))
        model.learn(50, [recorder(library, calls, "first"), every])
        calls.append(model.num_timesteps)
        model.learn(20, recorder(library, calls, "more"), reset_num_timesteps=False)
        calls.append(model.num_timesteps)
        model.learn(99, [recorder(library, calls, "stops", 19), recorder(library, calls, "last")])
        calls.append(model.num_timesteps)
        model.learn(99, library("callbacks").StopTrainingOnMaxEpisodes(3))
        return [*calls, model.num_timesteps]

    assert_same(*on_both(play))


@pytest.mark.parametrize("name", ["PPO", "DQN"])
def test_evaluations_and_checkpoints_fall_on_the_same_steps(name):
    def play(library):
        module, calls = library("callbacks"), []
        folder = Path(module.__name__)
        evaluation = module.EvalCallback(
            library("env_util").make_vec_env(Clock),
            recorder(library, calls, "best"),
            recorder(library, calls, "after", stop_at=3),
            *(2, 9, folder, folder),
            verbose=0,
        )
        # There, only the callback after an evaluation is given `locals`.
        evaluation.callback_on_new_best.locals = evaluation.callback.locals = {"dones": np.ones(0)}
        model = model_of(library, name)
        model.learn(200, [evaluation, module.CheckpointCallback(10, folder, "m", True)])
        files = sorted(path.name for path in folder.iterdir())
        scores = dict(np.load(folder / "evaluations.npz"))
        steps = [call[:4] for call in calls]
        return steps, files, scores, evaluation.best_mean_reward, model.num_timesteps

    assert_same(*on_both(play))
