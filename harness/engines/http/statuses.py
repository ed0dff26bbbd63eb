"""What an HTTP status says of the engine, and how long a busy server is waited for."""

from __future__ import annotations

import time
from email.utils import mktime_tz, parsedate_tz

from harness.core.secrets import KEY_VARIABLE

BUSY = (429, 503, 529)
RETRY_WAITS = (0.5, 1.0, 2.0)  # for a busy server that names no wait of its own
MAX_RETRY_WAIT = 120.0
ADVICE = {
    401: f"Put the server's key in {KEY_VARIABLE}.",
    403: f"Check the key in {KEY_VARIABLE}.",
    404: "Check the address, and the name given as --model.",
    405: "Check the address.",
    **dict.fromkeys(BUSY, "Try again later, or with fewer jobs."),
}
# The Messages and Responses routes name an error where others number it.
_NAMED = {"overloaded_error": 529, "rate_limit_error": 429, "rate_limit_exceeded": 429}


def failure_kind(status: int) -> str:
    if status in (400, 413, 415, 422, 501):
        return "refused"
    # Any other comes from a key, a quota, a wrong route or a gateway, before the engine.
    return "crashed" if status in (500, 507) else "unreachable"


def error_kind(error: object) -> str:
    """For an error in a reply whose status line said 200, as a stream's has to."""
    names = [str(error.get(key)) for key in ("code", "type")] if isinstance(error, dict) else []
    codes = (int(name) if name.isdecimal() else _NAMED.get(name, 0) for name in names)
    # Engines put numbers of their own there too, so only the plainest are taken for a status.
    status = next((c for c in codes if c in (400, 422, 429) or 502 <= c <= 599), 500)
    return failure_kind(status)


def retry_wait(retry_after: str, retries: int) -> float | None:
    """Seconds until a busy server is asked again, or None if it is not."""
    if retries == len(RETRY_WAITS):
        return None
    try:
        date = parsedate_tz(retry_after)
        asked = max(mktime_tz(date) - time.time(), 0) if date else float(retry_after)
    except (ValueError, OverflowError):
        return RETRY_WAITS[retries]
    return asked if 0 <= asked <= MAX_RETRY_WAIT else None
