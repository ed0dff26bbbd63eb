"""The requests whose decoding is studied, and arithmetic on their tokens and logits."""
