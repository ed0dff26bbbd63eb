"""The bundled MLX stack, as an engine and as a server."""
