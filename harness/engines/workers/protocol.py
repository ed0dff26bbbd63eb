"""The worker's side of the protocol: one JSON object a line, on a socket of its own.

This file and every worker for someone else's engine import only the standard library, that engine
and each other. So they run in any environment, and `reproduce.py` can embed them. core/plain.py has
the forms of what they exchange:

    {"op": "start", "setup": the recipe's settings}      -> {"info": EngineInfo}
    {"op": "generate", "request": ..., "probe": Probe}   -> {"generation": Generation}
    {"op": "overlap" | "sweep", "requests": [...]}       -> {"replies": [...]}

Any of them may get {"failure": Failure} instead. Bytes and numpy arrays may stand anywhere.
"""

from __future__ import annotations

import base64
import json
import re
import socket
import time
import traceback
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

from harness.core.plain import Json, PlainGeneration, PlainProbe, PlainRequest

T = TypeVar("T")

# Short enough that even a twin is still answering when its neighbour arrives.
STAGGER_SECONDS = 0.01


class FailedError(Exception):
    """A failure of a known kind. Any other exception is the engine's crash."""

    kind = "crashed"

    def __init__(self, message: object, kind: str = "") -> None:
        super().__init__(message)
        self.kind = kind or self.kind


class RefusedError(FailedError):
    """The engine, or its set-up, cleanly rejects what it was given."""

    kind = "refused"


class UnsupportedError(FailedError):
    """The engine has no way to be asked this. At a start: it lacks the model's architecture."""

    kind = "unsupported"


class Worker:
    """An engine loaded in this process. Subclasses take the setup in their constructor."""

    info: Json

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        raise NotImplementedError

    def reply(self, request: PlainRequest, probe: PlainProbe) -> Json:
        try:
            generation = self.generate(request, probe)
        except FailedError as error:
            return failure(error)
        # A worker gives all that it saw. Arrays are large, so only what was asked for is sent.
        seen = {k: v for k, v in generation.get("trace", {}).items() if k in probe["observe"]}
        return {"generation": {**generation, "trace": seen}}

    def many(self, op: str, requests: list[PlainRequest]) -> list[Json]:
        """One reply for each request, for engines with the `overlap` or `sweep` feature."""
        raise UnsupportedError(f"The engine cannot {op} requests")


def staggered(ask: Callable[[Any], T], requests: Iterable[Any]) -> list[T]:
    """Have all the requests in flight at once, each sent a little after the last."""
    with ThreadPoolExecutor(1024) as pool:
        pending = []
        for request in requests:
            pending.append(pool.submit(ask, request))
            time.sleep(STAGGER_SECONDS)
        return [future.result() for future in pending]


def in_thread(call: Callable[[], T]) -> T:
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(call).result()


def filled(word: str, values: Json) -> str:
    """A word of a command line, with each known `<name>` replaced."""
    return re.sub(r"<(\w+)>", lambda found: str(values.get(found[1], found[0])), word)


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
                    reply = encode(worker.reply(message["request"], message["probe"]))
                else:
                    reply = encode({"replies": worker.many(message["op"], message["requests"])})
            except Exception as error:
                reply = encode(failure(error))
            channel.sendall(reply)


def failure(error: BaseException) -> Json:
    if isinstance(error, FailedError):
        return {"failure": {"kind": error.kind, "message": str(error)}}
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
