import logging

import jax
import pytest

import vibe_rl
from runs import column, leaf_bytes, runner, timeless_rows
from toys import COLLECTORS, FORMS, JaxToy, Toy, small
from vibe_rl.configs import TrainConfig
from vibe_rl.errors import UsageError


def train(env, callbacks, run_dir="run", **fields):
    config = TrainConfig("", small("ppo", lr=0.01), runner(**fields))
    return vibe_rl.train(config, env=env, callbacks=callbacks, run_dir=run_dir)


def weights(policy):
    return leaf_bytes(policy._weights)


@pytest.mark.parametrize("form", COLLECTORS)
def test_a_callback_watches_steers_and_stops_without_a_recompile(form, caplog):
    seen, episodes, policies = [], [], []

    def steer(point):
        seen.append((point.step, point.total_steps, point.metrics["lr"], point.config.ent_coef))
        episodes.extend(point.episodes)
        policies.append(point.policy)
        point.log(mine=point.step / 2)
        if point.step == 32:
            caplog.clear()
            point.set(lr=0, ent_coef=0.5)
        if point.step == 96:
            assert "Compiling" not in caplog.text
            point.stop()

    with jax.log_compiles(), caplog.at_level(logging.WARNING):
        result = train(FORMS[form](Toy()), [steer], total_timesteps=320)
    assert seen == [(32, 320, 0.01, 0.01), (64, 320, 0, 0.5), (96, 320, 0, 0.5)]
    assert column(episodes, "step") == list(range(3, 97, 3))
    assert set(column(episodes, "episode_return")) == set(column(episodes, "time")) == {3}
    assert weights(policies[0]) == weights(vibe_rl.load_policy("run"))  # As lr has been 0 since.
    assert column(result.metrics, "mine") == [16, 32, 48]
    assert (result.steps, result.metrics[-1]["eval_return"]) == (96, 3)


def test_watching_changes_nothing_and_a_change_survives_a_resume():
    def slow_down(point):
        if point.step == 32:
            point.set(lr=0.002)

    def stop(point):
        if point.step == 64:
            point.stop()

    env = JaxToy(Toy())
    plain, watched = train(env, [], "plain"), train(env, lambda point: point.policy, "watched")
    assert weights(plain.policy) == weights(watched.policy)
    assert timeless_rows("plain") == timeless_rows("watched")

    whole = train(env, [slow_down], "whole")
    assert train(env, [slow_down, stop], "cut").steps == 64
    assert weights(train(env, [], "cut", resume=True).policy) == weights(whole.policy)
    assert weights(whole.policy) != weights(plain.policy)


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        (lambda point: point.set(n_steps=4), "cannot set n_steps"),
        (lambda point: point.set(clip_vf=0.2), "cannot set clip_vf"),
        (lambda point: point.set(lr=-1), "algo.lr must be at least 0"),
        (lambda point: point.log(step=1), "cannot log step"),
        (object(), "a function of one argument"),
    ],
)
def test_a_wrong_request_is_refused(callback, message):
    with pytest.raises(UsageError, match=message):
        train(JaxToy(Toy()), [callback])
