"""Evaluation, action masks and callbacks, around a model that does not learn."""

from pathlib import Path

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces

from vibe_rl.errors import UsageError
from vibe_rl.sb3.common import callbacks
from vibe_rl.sb3.common.callbacks import BaseCallback, EvalCallback
from vibe_rl.sb3.common.callbacks.base import as_callback
from vibe_rl.sb3.common.env_util import make_vec_env
from vibe_rl.sb3.common.evaluation import evaluate_policy
from vibe_rl.sb3.common.logger import Logger
from vibe_rl.sb3.common.mask_reader import MaskReader
from vibe_rl.sb3.common.maskable.callbacks import MaskableEvalCallback
from vibe_rl.sb3.common.maskable.utils import get_action_masks
from vibe_rl.sb3.common.monitor import Monitor
from vibe_rl.sb3.common.vec_env import DummyVecEnv, VecMonitor, VecNormalize, unwrap_vec_normalize
from vibe_rl.sb3.common.wrappers import ActionMasker


class Corridor(gymnasium.Env):
    """Pays the action. With `masks`, only the action `time % 4` is allowed."""

    observation_space, action_space = spaces.Discrete(10), spaces.Discrete(4)

    def __init__(self, length=3, masks=False):
        self.length, self.masks = length, masks

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, self.info()

    def step(self, action):
        self.time += 1
        end = self.time == self.length
        return self.time, float(action), end, False, self.info() | {"is_success": action > 1}

    def info(self):
        return {"action_mask": self.allowed()} if self.masks else {"time": self.time}

    def allowed(self):
        return np.arange(4) == self.time % 4


class Model:
    """Takes the first allowed action, or else `action`."""

    def __init__(self, n_envs=2):
        self.env, self.logger = make_vec_env(Corridor, n_envs), Logger(None, [self])
        self.action, self.num_timesteps, self.rows, self.calls = 1, 0, [], []

    def predict(self, obs, state=None, episode_start=None, deterministic=False, action_masks=None):
        self.calls.append((state, episode_start.tolist(), deterministic))
        actions = np.full(len(obs), self.action)
        return actions if action_masks is None else action_masks.argmax(1), (state or 0) + 1

    def learn(self, total, callback):
        callback, self.num_timesteps = as_callback(callback), 0
        callback.init_callback(self)
        callback.on_training_start({"self": self, "total_timesteps": total}, {})
        callback.on_rollout_start()
        self.env.reset()
        while self.num_timesteps < total:
            _, rewards, dones, infos = self.env.step([self.action] * self.env.num_envs)
            self.num_timesteps += self.env.num_envs
            callback.update_locals({"rewards": rewards, "dones": dones, "infos": infos})
            if not callback.on_step():
                break
        callback.on_rollout_end()
        callback.on_training_end()
        return self

    def get_env(self):
        return self.env

    def get_vec_normalize_env(self):
        return unwrap_vec_normalize(self.env)

    def save(self, path):
        Path(path).write_text(str(self.num_timesteps))

    save_replay_buffer = save

    def dump_logs(self):
        self.logger.dump(self.num_timesteps)

    def write(self, values, excluded, step):
        self.rows.append((step, dict(values)))


def test_evaluation_does_not_favour_short_episodes():
    env = VecMonitor(DummyVecEnv([lambda: Corridor(1), lambda: Corridor(9)]))
    assert evaluate_policy(Model(), env, 4) == (5, 4)
    assert evaluate_policy(Model(), env, 3, return_episode_rewards=True) == ([1, 9, 9], [1, 9, 9])


def test_evaluation_carries_state_and_calls_back():
    model, seen = Model(), []

    def watch(local, _):
        seen.append((local["i"], local["reward"], local["done"], local["info"]["time"]))

    evaluate_policy(model, Monitor(Corridor(2)), 2, callback=watch)
    states, starts, greedy = zip(*model.calls, strict=True)
    assert (states, starts) == ((None, 1, 2, 3), ([True], [False], [True], [False]))
    assert all(greedy) and seen == [(0, 1, False, 1), (0, 1, True, 2)] * 2


def test_evaluation_reports_what_the_monitor_saw():
    def scaled(env):
        return gymnasium.wrappers.TransformReward(env, lambda reward: 10 * reward)

    assert evaluate_policy(Model(), scaled(Monitor(Corridor()))) == (3, 0)
    with pytest.warns(UserWarning, match="no Monitor"):
        assert evaluate_policy(Model(), scaled(Corridor())) == (30, 0)
    with pytest.raises(AssertionError, match=r"3\.00, is not above 3\.00"):
        evaluate_policy(Model(), Monitor(Corridor()), reward_threshold=3)


@pytest.mark.parametrize(
    "build",
    [
        lambda length: Corridor(length, masks=True),
        lambda length: ActionMasker(Corridor(length), "allowed"),
        lambda length: ActionMasker(Corridor(length), lambda env: env.allowed().tolist()),
    ],
)
def test_masks_belong_to_the_step_that_comes_next(build):
    env = VecMonitor(DummyVecEnv([lambda: build(2), lambda: build(3)]))
    returns, _ = evaluate_policy(Model(), env, 4, return_episode_rewards=True)
    assert sorted(returns) == [0 + 1, 0 + 1, 0 + 1 + 2, 0 + 1 + 2]
    assert evaluate_policy(Model(), env, 2, use_masking=False)[0] == 2.5


def test_reading_masks():
    plain = make_vec_env(Corridor)
    assert MaskReader(plain)(plain.reset()) is None
    with pytest.raises(UsageError, match="no action_masks"):
        get_action_masks(plain)
    env = DummyVecEnv([lambda: ActionMasker(Corridor(masks=True), lambda _: [0, 0, 1, 1])])
    assert MaskReader(env)(env.reset()).tolist() == get_action_masks(env).tolist() == [[0, 0, 1, 1]]
    assert get_action_masks(env.envs[0]) == [0, 0, 1, 1]


def test_masks_come_in_the_native_order_and_a_conflict_is_named():
    class Both(Corridor):
        def action_masks(self):
            return [0, 0, 1, 1]

    def first_mask(env):
        envs = DummyVecEnv([lambda: env])
        return MaskReader(envs)(envs.reset())[0].tolist()

    with pytest.warns(UserWarning, match=r"info\['action_mask'\] differs.*ActionMasker"):
        assert first_mask(Both(masks=True)) == [1, 0, 0, 0]
    assert first_mask(Both()) == [0, 0, 1, 1]
    masker = ActionMasker(Both(masks=True), "action_masks")
    assert first_mask(masker) == masker.step(2)[4]["action_mask"] == [0, 0, 1, 1]
    shown = gymnasium.wrappers.TransformObservation(
        Both(masks=True),
        lambda _: {"action_mask": np.int8([0, 1, 0, 0])},
        spaces.Dict(action_mask=spaces.MultiBinary(4)),
    )
    with pytest.warns(UserWarning, match=r"obs\['action_mask'\] differs"):
        assert first_mask(shown) == [0, 1, 0, 0]


def test_a_baseline_that_takes_no_masks_gets_none():
    class Baseline:
        def predict(self, obs, state, episode_start, deterministic):
            return [2], None

    assert evaluate_policy(Baseline(), Monitor(Corridor(masks=True)))[0] == 6


def test_hooks_run_in_order_without_init_or_a_return_value():
    class Careless(BaseCallback):
        def __init__(self):
            self.events = []

        def _init_callback(self):
            self.events.append(self.training_env.num_envs)

        def _on_training_start(self):
            self.events.append("start")

        def _on_rollout_start(self):
            self.events.append("rollout")

        def _on_step(self):
            self.events.append((self.n_calls, self.num_timesteps, self.locals["rewards"].sum()))

        def _on_rollout_end(self):
            self.events.append("update")

        def _on_training_end(self):
            self.events.append("end")

    Model().learn(4, [BaseCallback(), None, careless := Careless()])
    assert careless.events == [2, "start", "rollout", (1, 2, 2), (2, 4, 2), "update", "end"]


def test_a_stop_lets_the_rest_of_the_list_see_that_step():
    last = BaseCallback()
    model = Model().learn(100, [lambda local, _: ~local["dones"].any(), last])
    assert (model.num_timesteps, last.n_calls) == (6, 3)


def test_a_callback_from_another_library_that_returns_nothing_goes_on():
    class Foreign:
        def __getattr__(self, name):
            return lambda *args: None

    assert Model().learn(8, Foreign()).num_timesteps == Model().learn(8, None).num_timesteps == 8


def test_eval_callback_logs_keeps_the_best_and_stops_at_the_threshold():
    def improve(local, _):
        local["self"].action = {4: 2, 8: 1, 12: 3}.get(local["self"].num_timesteps, 0)

    scoring = EvalCallback(
        Monitor(Corridor()),
        callback_on_new_best=[callbacks.StopTrainingOnRewardThreshold(9)],
        n_eval_episodes=2,
        eval_freq=2,
        log_path="logs",
        best_model_save_path="best",
    )
    model = Model().learn(100, [improve, scoring])
    assert Path("best/best_model.zip").read_text() == "12" == str(model.num_timesteps)
    history = np.load("logs/evaluations.npz")
    assert history["timesteps"].tolist() == [4, 8, 12]
    assert history["results"].tolist() == [[6, 6], [3, 3], [9, 9]]
    assert history["successes"][:, 0].tolist() == [True, False, True]
    step, row = model.rows[1]
    assert (step, row["eval/mean_reward"], row["eval/success_rate"]) == (8, 3, 0)


@pytest.mark.parametrize(("min_evals", "evaluations"), [(0, 4), (3, 6)])
def test_training_stops_when_nothing_improves(min_evals, evaluations):
    stop = callbacks.StopTrainingOnNoModelImprovement(2, min_evals)
    scoring = MaskableEvalCallback(Monitor(Corridor()), callback_after_eval=stop, eval_freq=1)
    assert len(Model().learn(100, scoring).rows) == evaluations


def test_training_stops_after_so_many_episodes_in_each_environment():
    assert Model().learn(100, callbacks.StopTrainingOnMaxEpisodes(2)).num_timesteps == 12


def test_checkpoints_have_the_names_that_scripts_expect():
    model = Model()
    model.env = VecNormalize(model.env)
    model.learn(10, callbacks.CheckpointCallback(3, "saves", "v1.5", True, True))
    assert sorted(path.name for path in Path("saves").iterdir()) == [
        "v1.5_6_steps.zip",
        "v1.5_replay_buffer_6_steps.pkl",
        "v1.5_vecnormalize_6_steps.pkl",
    ]


def test_an_interval_counts_timesteps_and_starts_again_with_them():
    every = callbacks.LogEveryNTimesteps(5)
    assert [step for step, _ in Model().learn(12, every).learn(12, every).rows] == [6, 12, 6, 12]
    Model().learn(12, callbacks.EveryNTimesteps(5, child := BaseCallback()))
    assert child.n_calls == 2


def test_tensorboard_callback_averages_the_last_infos():
    model = Model()
    model.env.set_attr("length", 6, 0)
    model.learn(12, callbacks.TensorboardCallback())
    assert model.logger.name_to_value == {"info/time": 4, "info/is_success": 0}


def test_the_progress_bar_keeps_off_standard_output(capsys):
    Model().learn(12, [callbacks.ProgressBarCallback(), lambda *_: print("x", end="")])
    out, err = capsys.readouterr()
    assert out == "x" * 6 and "12/12" in err


@pytest.mark.parametrize(
    ("mistake", "message"),
    [
        (lambda: as_callback(BaseCallback), "must be an instance"),
        (lambda: as_callback([3]), "not 3"),
        (lambda: callbacks.CheckpointCallback(0, "."), "save_freq"),
        (lambda: EvalCallback(Corridor(), n_eval_episodes=0), "n_eval_episodes"),
        (lambda: Model().learn(2, callbacks.StopTrainingOnRewardThreshold(1)), "on_new_best"),
        (lambda: ActionMasker(Corridor(), "missing"), "'missing'"),
    ],
)
def test_a_mistake_is_named(mistake, message):
    with pytest.raises(UsageError, match=message):
        mistake()
