"""The memory that a process holds. It needs only the standard library."""

from __future__ import annotations

import ctypes
import os
import sys
from contextlib import suppress
from pathlib import Path

# In the kernel's rusage_info_v0, counted in 64-bit words.
_WORDS, _PHYSICAL_FOOTPRINT = 12, 9


def footprint(pid: int | None) -> int | None:
    """In bytes. On macOS the resident size would leave out Metal's buffers."""
    with suppress(OSError):
        if sys.platform == "darwin":
            usage = (ctypes.c_uint64 * _WORDS)()
            failed = ctypes.CDLL("libproc.dylib").proc_pid_rusage(pid or -1, 0, usage)
            return None if failed else int(usage[_PHYSICAL_FOOTPRINT])
        pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
        return int(pages) * os.sysconf("SC_PAGE_SIZE") or None
    return None
