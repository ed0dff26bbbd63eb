import harness.stack  # noqa: F401 - before any test imports MLX, which binds its BLAS then
