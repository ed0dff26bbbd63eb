"""How long work has taken, and how long it has left."""

import sys
import time
from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")
QUIET_SECONDS = 20.0  # the longest that a log goes without a line


def time_left(began: float, done: int, total: int) -> str:
    """A clause, or nothing while there is no rate to go by. `began` is from `time.monotonic`."""
    if not 0 < done < total:
        return ""
    seconds = (time.monotonic() - began) * (total - done) / done
    return (
        f", about {seconds / 60:.0f} min left" if seconds > 90 else f", about {seconds:.0f} s left"
    )


def ticking(items: Iterable[T], total: int, what: str) -> Iterator[T]:
    """The items, with a line on stderr now and then if they come slowly."""
    began = last = time.monotonic()
    for done, item in enumerate(items, 1):
        if time.monotonic() - last > QUIET_SECONDS:
            print(f"...   {done}/{total} {what}{time_left(began, done, total)}", file=sys.stderr)
            last = time.monotonic()
        yield item
