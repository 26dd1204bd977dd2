# The figures are those of RL Baselines3 Zoo, under its names. It leaves the others at their defaults.
MiniGrid-DoorKey-5x5-v0:
  n_timesteps: 100000
  env_wrapper: minigrid.wrappers.FlatObsWrapper
  normalize: true
  n_envs: 8
  n_steps: 128
  learning_rate: 0.00025
