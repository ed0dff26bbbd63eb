"""Runs `python -m MODULE ...` in a child of the launcher, which has done the slow imports."""

from __future__ import annotations

import os
import runpy
import sys
import traceback
from typing import Any


class Worker:
    """The server takes over the process, so no request ever comes through the protocol."""

    def __init__(self, setup: dict[str, Any]) -> None:
        # A server may let these override the address on its command line.
        for name in ("HOST", "PORT", "CONFIG_FILE"):
            os.environ.pop(name, None)
        sys.argv = setup["arguments"]
        try:
            runpy.run_module(sys.argv[0], run_name="__main__", alter_sys=True)
        except SystemExit as ending:
            # The server has said why. A traceback after that would bury it.
            if isinstance(ending.code, str):
                print(ending.code, file=sys.stderr)
            os._exit(ending.code if isinstance(ending.code, int) else int(bool(ending.code)))
        except Exception:
            # Left to the protocol, a converter's crash would end with status 0, and be cached.
            traceback.print_exc()
            os._exit(1)
        os._exit(0)
