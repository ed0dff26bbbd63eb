"""Edit distance for the judge, which has no library in `reproduce.py`.

difflib counts no edits, and on a page of 3,000 characters the usual table takes 4.8 s, where
this takes 11 ms. Code that `reproduce.py` does not embed uses rapidfuzz.
"""


def prefix_distances(text: str, passage: str, *, anywhere: bool = False) -> list[int]:
    """The edit distance from `passage` to each beginning of `text`, the empty one first.

    With `anywhere`, it is to the best stretch that ends there, wherever that starts.
    This is Myers's method: bit i of `up` or `down` says that the column of the usual table
    rises or falls at row i, so a character of `text` costs a few operations on integers.
    """
    if not passage:
        return [0 if anywhere else end for end in range(len(text) + 1)]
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
        rises = rises << 1 | (not anywhere)
        up, down = (falls << 1 | ~(level | rises)) & rows, rises & level & rows
    return found


def distance(first: str, second: str) -> int:
    return 0 if first == second else prefix_distances(*sorted((first, second), key=len))[-1]
