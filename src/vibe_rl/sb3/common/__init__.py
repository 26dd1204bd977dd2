"""What surrounds a model, under Stable-Baselines3's module paths."""

__all__: list[str] = []
