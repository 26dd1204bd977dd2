"""The work that every contestant does. This module imports nothing, so any of them can read it."""

PPO = {"n_epochs": 4, "n_minibatches": 4, "lr": 2.5e-4, "max_grad_norm": 0.5, "ent_coef": 0.01}
HIDDEN = (64, 64)

FOR_ACCELERATORS = ("ppo-huge",)  # Run only when asked for by name.
WORKLOADS = {
    "ppo-small": {"env": "CartPole-v1", "envs": 4, "n_steps": 128, "steps": 1_024_000},
    "ppo-wide": {"env": "CartPole-v1", "envs": 256, "n_steps": 64, "steps": 1_638_400},
    # Rejax slows as its buffer grows, so it gets the small one at which it is fastest.
    "dqn": {"env": "CartPole-v1", "buffer": 100_000, "peer_buffer": 2_000, "steps": 50_000},
    "dqn-1m": {"env": "CartPole-v1", "buffer": 1_000_000, "peer_buffer": 2_000, "steps": 50_000},
    "ppo-huge": {"env": "CartPole-v1", "envs": 4096, "n_steps": 64, "steps": 262_144_000},
    "ppo-gym": {"env": "CartPole-v1", "envs": 8, "n_steps": 128, "steps": 102_400},
}
