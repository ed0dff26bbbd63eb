"""NexaSDK's MLX backend."""
