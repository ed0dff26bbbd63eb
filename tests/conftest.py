# Before any test module imports MLX, which would bind the slow BLAS for the whole process.
import harness.stack  # noqa: F401
