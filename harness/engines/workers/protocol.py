"""The worker's side of the protocol: one JSON object a line, on a socket of its own.

This file and every worker for someone else's engine import only the standard library and that
engine, so they run by path in any environment. Messages mirror the records in `harness.core`:

    {"op": "start", "setup": Setup + extras}             -> {"info": EngineInfo}
    {"op": "generate", "request": ..., "probe": Probe}   -> {"generation": Generation}
    {"op": "overlap" | "sweep", "requests": [...]}       -> {"replies": [...]}

Any of them may get {"failure": Failure} instead. An image part carries its bytes as "data", and a
generation its observed values as "trace". Bytes and numpy arrays may stand anywhere.
"""

from __future__ import annotations

import base64
import json
import socket
import traceback
from collections.abc import Callable
from typing import Any

Json = dict[str, Any]


class RefusedError(Exception):
    """The engine, or its set-up, cleanly rejects what it was given."""


class UnsupportedError(Exception):
    """The engine has no way to be asked this."""


class Worker:
    """An engine loaded in this process. Subclasses take the setup in their constructor."""

    info: Json

    def generate(self, request: Json, probe: Json) -> Json:
        raise NotImplementedError

    def many(self, op: str, requests: list[Json]) -> list[Json]:
        """One reply for each request, for engines with the `overlap` or `sweep` feature."""
        raise UnsupportedError(f"The engine cannot {op} requests")


def encode(message: Json) -> bytes:
    return json.dumps(message, default=_pack).encode() + b"\n"


def decode(line: bytes) -> Json:
    message: Json = json.loads(line, object_hook=_unpack)
    return message


def serve(channel: socket.socket, load: Callable[[Json], Worker]) -> None:
    with channel.makefile("rb") as lines:
        try:
            worker = load(decode(lines.readline())["setup"])
            channel.sendall(encode({"info": worker.info}))
        except Exception as error:
            channel.sendall(encode(failure(error)))
            return
        for line in lines:
            message = decode(line)
            try:
                if message["op"] == "generate":
                    generation = worker.generate(message["request"], message["probe"])
                    reply = encode({"generation": generation})
                else:
                    reply = encode({"replies": worker.many(message["op"], message["requests"])})
            except Exception as error:
                reply = encode(failure(error))
            channel.sendall(reply)


def failure(error: BaseException) -> Json:
    if isinstance(error, RefusedError):
        return {"failure": {"kind": "refused", "message": str(error)}}
    if isinstance(error, UnsupportedError):
        return {"failure": {"kind": "unsupported", "message": str(error)}}
    traceback.print_exception(type(error), error, error.__traceback__)
    return {"failure": {"kind": "crashed", "message": f"{type(error).__name__}: {error}"}}


def _pack(value: Any) -> Any:
    if isinstance(value, bytes):
        return {"$bytes": base64.b64encode(value).decode()}
    if getattr(value, "shape", None) == ():
        return value.item()
    return {"$array": value.tobytes(), "dtype": str(value.dtype), "shape": list(value.shape)}


def _unpack(value: Json) -> Any:
    if "$bytes" in value:
        return base64.b64decode(value["$bytes"])
    if "$array" in value:
        import numpy as np

        return np.frombuffer(value["$array"], value["dtype"]).reshape(value["shape"]).copy()
    return value
