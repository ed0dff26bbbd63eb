"""Twins from mlx-vlm's own config and model classes. They have no reference."""
