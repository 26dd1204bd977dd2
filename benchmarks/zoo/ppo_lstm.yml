# The figures are those of RL Baselines3 Zoo, under its names. It leaves the others at their defaults.
CartPoleNoVel-v1:
  n_timesteps: 100000
  policy: MlpLstmPolicy
  normalize: true
  n_envs: 8
  n_steps: 32
  n_epochs: 20
  batch_size: 256
  gamma: 0.98
  gae_lambda: 0.8
  learning_rate: lin_0.001
  clip_range: lin_0.2
  policy_kwargs: {lstm_hidden_size: 64, net_arch: [64], activation_fn: ReLU, ortho_init: false}
