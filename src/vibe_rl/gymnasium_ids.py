"""Offers the built-in environments to Gymnasium, as `vibe_rl/<id>`, without importing JAX."""

_REWARD_THRESHOLDS = {
    "Acrobot-v1": -100.0,
    "BitFlip-v0": None,
    "CartPole-v1": 475.0,
    "GridWorld-v0": None,
    "MountainCar-v0": -110.0,
    "MountainCarContinuous-v0": 90.0,
    "Optical-COST239-v0": None,
    "Optical-COST266-v0": None,
    "Optical-JPN48-v0": None,
    "Optical-NSFNET-v0": None,
    "Optical-USNET-v0": None,
    "Pendulum-v1": None,
    "PixelGridWorld-v0": None,
    "Platformer-Endless-v0": None,
    "Platformer-Hillside-v0": None,
    "Platformer-Pipeworks-v0": None,
}


def register_with_gymnasium() -> None:
    """Add every built-in environment to Gymnasium's registry. A second call does nothing."""
    import gymnasium

    for env_id, threshold in _REWARD_THRESHOLDS.items():
        if f"vibe_rl/{env_id}" not in gymnasium.registry:
            # No `max_episode_steps`: its TimeLimit would cut short a larger `max_steps` option.
            gymnasium.register(
                f"vibe_rl/{env_id}",
                entry_point="vibe_rl.env.gymnasium_adapter:GymnasiumAdapter",
                reward_threshold=threshold,
                kwargs={"env_id": env_id},
            )
