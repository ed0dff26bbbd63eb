"""Installing an engine's releases and checkouts, each in an environment of its own."""
