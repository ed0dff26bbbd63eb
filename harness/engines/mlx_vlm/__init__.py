"""mlx-vlm: its Python API and its server."""
