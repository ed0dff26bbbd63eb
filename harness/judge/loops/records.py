"""Loops as stored records. `harness.judge.loops.detect` finds them."""

from harness.core.score import Loop
from harness.judge.loops.detect import detect_loop


def find_loop(text: str) -> Loop | None:
    """The loop that covers most of the text, if there is one."""
    return worst_loop(text, None)[0]


def worst_loop(text: str, reference: str | None) -> tuple[Loop | None, int]:
    """The loop that adds most to the reference, and its copies beyond the reference's own."""
    loop, repeats = detect_loop(text, reference)
    return Loop(**loop._asdict()) if loop else None, repeats
