"""Where two texts, or two lists of tokens, part."""

from collections.abc import Sequence


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the beginning that they have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))
