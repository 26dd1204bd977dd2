"""What the stored files are, and the steps that `write.py` and the tests both take with them.

It uses public names only, because it has to run on the released commit as well as on today's code.
"""

import tempfile
from pathlib import Path

import equinox as eqx
import gymnasium
import jax.numpy as jnp
import numpy as np
import safetensors.numpy

import vibe_rl
from vibe_rl import sb3
from vibe_rl.cli import main

RELEASE = Path(__file__).parent / "fc426f2"
STEPS, RESUMED_STEPS = 96, 128

# Chosen so that every part of a checkpoint shapes the next updates: at step 96 episodes are under
# way, replay has wrapped round, targets lag behind their networks and schedules are not yet spent.
_NETWORK = {"hidden_sizes": (8,)}
_ON_POLICY = _NETWORK | {"lr": 0.01, "n_steps": 8}
_PPO = _ON_POLICY | {"n_minibatches": 2, "n_epochs": 2}
_OFF_POLICY = _NETWORK | {"batch_size": 8, "train_freq": 4}
_DQN = _OFF_POLICY | {"lr": 0.01, "target_update_freq": 56, "epsilon_decay_steps": 160}
_NORMALIZED = {"normalize_obs": True, "normalize_reward": True}
_SHORT = {"max_steps": 11}

# name: config class less `Config`, environment, its options, the config's fields
RUNS = {
    "ppo": ("PPO", "Pendulum-v1", _SHORT, _PPO | _NORMALIZED | {"lr_schedule": "linear"}),
    "a2c_recurrent": (
        *("A2C", "CartPole-v1", _SHORT),
        _ON_POLICY
        | {"optimizer": "rmsprop", "recurrent": True, "memory_size": 4, "sequence_length": 4},
    ),
    "dqn": ("DQN", "CartPole-v1", _SHORT, _DQN | {"n_step": 3, "dueling": True}),
    "qrdqn_pixels": (
        *("QRDQN", "PixelGridWorld-v0", _SHORT | {"size": 3}),
        _DQN
        | {"lr": 0.003, "n_quantiles": 4}
        | {"cnn_channels": (2,), "cnn_features": 8, "activation": "tanh"},
    ),
    "sac": (
        *("SAC", "Pendulum-v1", _SHORT),
        _OFF_POLICY
        | {"actor_lr": 0.01, "critic_lr": 0.01, "alpha_lr": 0.01}
        | {"tau": 0.3, "init_alpha": 0.02},
    ),
    "q_learning": (
        *("QLearning", "GridWorld-v0", _SHORT | {"size": 3}),
        {"lr": 0.5, "epsilon_decay_steps": 160},
    ),
    "ppo_gymnasium": ("PPO", "gymnasium:CartPole-v1", {}, _PPO | _NORMALIZED | {"lr": 0.003}),
}
POLICIES = {
    "encoder": ("PPO", "Pendulum-v1", _SHORT, _PPO),
    "masks": ("PPO", "Taxi-v4", {"max_episode_steps": 11}, _PPO),
}

_MODEL = {"learning_rate": 0.01, "batch_size": 8, "policy_kwargs": {"net_arch": [8]}, "seed": 0}
_REPLAY = _MODEL | {"buffer_size": 64, "learning_starts": 16, "train_freq": 4}

# name: class, environment, arguments
MODELS = {
    "sb3_ppo": ("PPO", "CartPole-v1", _MODEL | {"n_steps": 16, "n_epochs": 2}),
    "sb3_dqn": ("DQN", "CartPole-v1", _REPLAY | {"target_update_interval": 56}),
    "sb3_sac": ("SAC", "Pendulum-v1", _REPLAY | {"tau": 0.3, "ent_coef": "auto_0.02"}),
}


class Waves(eqx.Module):
    """A user's encoder."""

    linear: eqx.nn.Linear

    def __init__(self, observation_space, *, key):
        self.linear = eqx.nn.Linear(observation_space.shape[0], 8, key=key)

    def __call__(self, obs):
        return jnp.sin(self.linear(obs))


def encoder_of(name):
    return Waves if name == "encoder" else None


def path_of(name, folder=RELEASE):
    return folder / (name + (".zip" if name in MODELS else "" if name in RUNS else ".safetensors"))


def load_policy(name, folder=RELEASE):
    return vibe_rl.load_policy(path_of(name, folder), encoder=encoder_of(name))


def load_model(name, folder=RELEASE):
    """The model, ready to learn. DQN's replay is in a file of its own, and SAC's in its zip."""
    kind, env_id, _ = MODELS[name]
    model = getattr(sb3, kind).load(path_of(name, folder), env=gymnasium.make(env_id))
    if kind == "DQN":
        model.load_replay_buffer(folder / f"{name}_replay.safetensors")
    return model


def play(policy, obs, masks=None):
    """The actions and the last memory for `obs`, which is [steps, environments, ...]."""
    actions, memory = [], None
    for index, batch in enumerate(obs):
        action, memory = policy.step(batch, memory, None if masks is None else masks[index])
        actions.append(action)
    return {"actions": np.stack(actions)} | ({} if memory is None else {"memory": memory})


def resume(run):
    assert main(["resume", str(run), "--runner.total_timesteps", str(RESUMED_STEPS)]) == 0
    return vibe_rl.load_policy(run)


def learn_on(model):
    model.learn(RESUMED_STEPS - STEPS, reset_num_timesteps=False)
    with tempfile.TemporaryDirectory() as folder:
        model.save(Path(folder, "model.zip"))
        return vibe_rl.load_policy(Path(folder, "model.zip"))


def weights(policy):
    """The tensors as the running code names them, so that a later format may rename them."""
    with tempfile.TemporaryDirectory() as folder:
        policy.save(Path(folder, "policy.safetensors"))
        return safetensors.numpy.load(Path(folder, "policy.safetensors").read_bytes())
