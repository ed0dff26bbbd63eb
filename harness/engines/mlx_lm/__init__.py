"""mlx-lm, which runs models that take only text."""
