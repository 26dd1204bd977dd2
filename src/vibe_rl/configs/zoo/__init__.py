"""RL Baselines3 Zoo's files, and the Stable-Baselines3 names that they use."""
