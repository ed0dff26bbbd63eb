"""`harness doctor`: what is usable, what is missing, and what the caches hold."""

from typing import Annotated

from rich.filesize import decimal
from typer import Argument, Option

from harness.core import cache
from harness.core.errors import unknown_name
from harness.core.files import cache_root
from harness.engines import health
from harness.report.terminal import Screen


def doctor(
    sections: Annotated[
        list[str] | None,
        Argument(metavar="[SECTION]...", help="Cache sections to list in full, or to clear."),
    ] = None,
    clear: Annotated[
        bool, Option("--clear", help="Empty the named cache sections, or all of them.")
    ] = False,
) -> None:
    screen, named = Screen(), sections or []
    for name in named:
        if name not in cache.SECTIONS:
            raise unknown_name("cache section", name, cache.SECTIONS)
    if clear:
        held = _total()
        cache.clear(named)
        screen.line(f"Removed {decimal(held - _total())} from {cache_root()}.")
        return
    cached = cache.sizes()
    if named:
        entries = [(name, *entry) for name in named for entry in cached.get(name, {}).items()]
        screen.table(("Section", "Entry", "Size"), [(s, e, decimal(n)) for s, e, n in entries])
        return
    rows = [(f.subject, "usable" if f.usable else "missing", f.detail) for f in health.examine()]
    screen.table(("For", "State", "Found, or the fix"), rows)
    screen.line()
    screen.line(f"Cache: {cache_root()}. Downloaded models are in Hugging Face's own: hf cache ls")
    screen.table(
        ("Section", "Entries", "Size", "Holds"),
        [
            (name, str(len(sizes)), decimal(sum(sizes.values())), cache.SECTIONS[name])
            for name, sizes in cached.items()
        ],
    )


def _total() -> int:
    return sum(sum(sizes.values()) for sizes in cache.sizes().values())
