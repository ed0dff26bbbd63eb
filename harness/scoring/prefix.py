"""Where two texts, or two lists of tokens, part."""

from harness.claims.edits import shared_start

__all__ = ["shared_start"]
