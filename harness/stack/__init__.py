"""The bundled MLX inference stack."""
