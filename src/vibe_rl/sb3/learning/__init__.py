"""What runs during `learn`: the loop, the training state, and the view of the user's VecEnv."""
