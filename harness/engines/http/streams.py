"""The framing of a streamed reply: its lines, and the server-sent events that they make."""

from __future__ import annotations

import codecs
import json
import re
from collections.abc import Iterable, Iterator

from harness.engines.http.transport import as_object


def lines(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Each line as soon as it ends, with CR, LF or both. No other character ends one."""
    pending, after_cr = b"", False
    for piece in pieces:
        fresh = piece.removeprefix(b"\n") if after_cr else piece
        *whole, pending = re.split(rb"\r\n?|\n", pending + fresh)
        after_cr = piece.endswith(b"\r")
        yield from whole
    if pending:
        yield pending


def events(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """The data of each event, without those that only keep the connection open."""
    name, parts = b"", list[bytes]()
    for line in lines(pieces):
        field, _, value = line.removeprefix(codecs.BOM_UTF8).partition(b":")
        if field == b"event":
            name = value.strip()
        elif field == b"data":
            parts.append(value.strip())
        elif not line:
            data = b"\n".join(parts).strip()
            if name == b"error" and not as_object(data).get("error"):
                error = as_object(data) or data.decode(errors="replace") or "no reason given"
                yield json.dumps({"error": error}).encode()
            # A ping may have any name, and its data need not be JSON.
            elif data and (name in (b"", b"message") or data == b"[DONE]" or as_object(data)):
                yield data
            name, parts = b"", []
    if parts == [b"[DONE]"]:  # anything else without its blank line was cut short
        yield parts[0]
