"""Action noise and gSDE, as the environments of both collectors receive them."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from gymnasium.spaces import Box

import vibe_rl
from runs import fit, stored, train
from toys import COLLECTORS, FORMS, GymToy, JaxToy, Toy, small
from vibe_rl.errors import UsageError
from vibe_rl.nn import uniform_mlp
from vibe_rl.nn.gsde import held_noise, state_dependent

KEY = jax.random.key(0)
STILL = Toy(length=50, slope=0.0, offset=1.0, actions=Box(-1.0, 1.0, (1,)))
# The actor never moves, and always sees the same, so actions differ by their noise alone.
FROZEN = {"actor_lr": 0.0, "critic_lr": 0.0}


def actions_of(form, algo, steps):
    options = {"total_timesteps": steps, "buffer_size": steps, "warmup_steps": 0}
    agent, state, _ = fit(FORMS[form](STILL), algo, **options)
    greedy = agent.act(state.policy, None, jnp.ones((1, 1)), None)[0].item()
    return stored(state.learner.replay).action[:, 0] - greedy


def test_gaussian_noise_is_independent():
    noise = actions_of("jax", small("ddpg", **FROZEN, action_noise_std=0.05), 2000)
    assert noise.std() == pytest.approx(0.05, rel=0.06) and abs(noise.mean()) < 0.005
    assert abs(np.corrcoef(noise[1:], noise[:-1])[0, 1]) < 0.08


@pytest.mark.parametrize("form", COLLECTORS)
@pytest.mark.slow
def test_ou_noise_wanders_and_starts_again_with_each_episode(form):
    algo = small("ddpg", **FROZEN, action_noise="ou", action_noise_std=0.1, train_freq=10)
    noise = actions_of(form, algo, 4000).reshape(-1, 50)
    kicks = noise - (1 - 0.15 * 0.01) * np.pad(noise[:, :-1], ((0, 0), (1, 0)))
    assert kicks.std() == pytest.approx(0.1 * 0.01**0.5, rel=0.05)
    assert noise[:, 0].std() == pytest.approx(0.01, rel=0.25) and noise[:, -1].std() > 0.05


@pytest.mark.slow
def test_a_policy_that_trained_with_ou_noise_has_no_memory():
    policy = vibe_rl.load_policy(train(JaxToy(STILL), small("td3", action_noise="ou")).run_dir)
    action, memory = policy.step([1.0])
    assert memory is None and policy([1.0], deterministic=False) != action


@pytest.mark.parametrize("form", COLLECTORS)
@pytest.mark.parametrize("fields", [{"train_freq": 4}, {"sde_sample_freq": 4}], ids=str)
@pytest.mark.slow
def test_sac_keeps_its_gsde_noise_for_a_rollout(form, fields):
    noise = actions_of(form, small("sac", **FROZEN, use_sde=True, **fields), 96).reshape(-1, 4)
    assert (noise == noise[:, :1]).all() and len(set(noise[:, 0])) == len(noise)


@pytest.mark.slow
def test_ppo_keeps_its_gsde_noise_for_sde_sample_freq_steps():
    taken = []

    class Recording(GymToy):
        def step(self, action):
            taken.append(action.item())
            return super().step(action)

    algo = small("ppo", lr=0.0, use_sde=True, sde_sample_freq=4, log_std_init=-3)
    fit(lambda: Recording(STILL), algo)
    actions = np.reshape(taken[:96], (-1, 4))
    assert (actions == actions[:, :1]).all() and len(set(actions[:, 0])) == len(actions)


@pytest.mark.parametrize("learns_features", [False, True])
def test_the_deviation_is_that_of_the_samples(learns_features):
    means, x = uniform_mlp([2, 5, 3], "tanh", key=KEY), jnp.array([[0.3, -1.0]])
    actor = state_dependent(means, 5, -1.0, learns_features=learns_features)
    mean, log_std = np.split(actor(x)[0], 2)
    features = np.tanh(x @ means.layers[0].weight + means.layers[0].bias[None])
    np.testing.assert_allclose(mean, means(x)[0], atol=1e-6)
    np.testing.assert_allclose(np.exp(log_std), np.linalg.norm(features) / np.e, rtol=1e-4)

    samples = actor.from_noise(x.repeat(20_000, axis=0), held_noise(KEY, (20_000,), (5, 3), None))
    np.testing.assert_allclose(samples.mean(axis=0), mean, atol=0.02)
    np.testing.assert_allclose(samples.std(axis=0), np.exp(log_std), rtol=0.03)
    gradient = jax.grad(lambda actor: actor(x)[0, 3:].sum())(actor)
    assert gradient.log_std.all() and gradient.trunk.layers[0].weight.any() == learns_features


def test_gsde_needs_box_actions():
    with pytest.raises(UsageError, match="use_sde needs Box actions"):
        fit(JaxToy(Toy()), small("a2c", use_sde=True))
