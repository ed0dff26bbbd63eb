"""Arithmetic on the tokens and logits that an engine shows."""
