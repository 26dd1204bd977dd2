"""What Stable-Baselines3 keeps from its predecessor."""
