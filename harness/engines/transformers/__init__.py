"""transformers: the authority on what an architecture computes."""
