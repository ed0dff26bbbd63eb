"""Where two texts part, and how many edits lie between them."""

from collections.abc import Sequence


def shared_start(first: Sequence[object], second: Sequence[object]) -> int:
    """The length of the beginning that they have in common."""
    pairs = enumerate(zip(first, second, strict=False))
    return next((index for index, (a, b) in pairs if a != b), min(len(first), len(second)))


def prefix_distances(text: str, passage: str) -> list[int]:
    """The edit distance from `passage` to each beginning of `text`, the empty one first.

    This is Myers's method: bit i of `up` or `down` says that the column of the usual table
    rises or falls at row i, so a character of `text` costs a few operations on integers.
    """
    if not passage:
        return list(range(len(text) + 1))
    masks: dict[str, int] = {}
    for index, character in enumerate(passage):
        masks[character] = masks.get(character, 0) | 1 << index
    last = 1 << len(passage) - 1
    rows = 2 * last - 1
    up, down, found = rows, 0, [len(passage)]
    for character in text:
        equal = masks.get(character, 0)
        level = (((equal & up) + up) ^ up) | equal | down
        rises, falls = down | ~(level | up), up & level
        found.append(found[-1] + bool(rises & last) - bool(falls & last))
        rises = rises << 1 | 1
        up, down = (falls << 1 | ~(level | rises)) & rows, rises & level & rows
    return found


def distance(first: str, second: str) -> int:
    return 0 if first == second else prefix_distances(*sorted((first, second), key=len))[-1]
