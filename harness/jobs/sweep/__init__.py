"""One parameter over a grid of values, and what each value is worth."""
