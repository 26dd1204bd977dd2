"""What surrounds a model, under Stable-Baselines3's module paths. Nothing here imports JAX."""

__all__: list[str] = []
