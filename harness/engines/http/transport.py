"""HTTP calls with a total time limit and a size limit, and the meaning of their failures."""

import contextlib
import ipaddress
import json
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, Literal

import httpx

from harness.core.engine import RequestError
from harness.core.generation import Failure
from harness.engines.http.credentials import KEY_VARIABLE, authorization, hidden

Kind = Literal["crashed", "hung", "malformed", "refused", "unreachable"]

CONNECT_SECONDS = 10.0
LOOKUP_SECONDS = 30.0
BASE_SIZE_LIMIT = 4 * 2**20
RETRY_WAITS = (0.5, 1.0, 2.0)  # after a 429 that names no wait of its own
MAX_RETRY_WAIT = 30.0
_MESSAGE_LIMIT = 2000

_ADVICE = {
    401: f"Put the server's key in {KEY_VARIABLE}.",
    403: f"Check the key in {KEY_VARIABLE}.",
    404: "Check the address, and the name given as --model.",
    405: "Check the address.",
    429: "Try again later, or with fewer jobs.",
}


@dataclass(frozen=True)
class Reply:
    is_stream: bool
    pieces: Iterator[bytes]
    retries: tuple[str, ...]

    def read(self) -> bytes:
        return b"".join(self.pieces)

    def lines(self) -> Iterator[bytes]:
        """Split as bytes: an answer may hold characters that `str.splitlines` also breaks at."""
        pending = b""
        for piece in self.pieces:
            *whole, pending = (pending + piece).split(b"\n")
            yield from (line.removesuffix(b"\r") for line in whole)
        if pending:
            yield pending


class Transport:
    def __init__(self, address: httpx.URL, key: str, time_limit: float) -> None:
        self.key = key
        self._address = address
        self._time_limit = time_limit
        self._client = httpx.Client(
            headers={"Accept-Encoding": "identity", **authorization(key)},
            # A reused connection that the server has just closed would look like a crash.
            limits=httpx.Limits(max_keepalive_connections=0),
            # Loading certificates is slow, and plain HTTP has no use for them.
            verify=address.scheme == "https",
            trust_env=not is_loopback(address.host),  # a proxy cannot reach our loopback
        )

    def close(self) -> None:
        self._client.close()

    def failure(self, kind: Kind, message: str) -> RequestError:
        # Hidden first, so that the cut cannot leave half a key.
        return RequestError(Failure(kind=kind, message=hidden(message, self.key)[:_MESSAGE_LIMIT]))

    def look_up(self, path: str) -> tuple[int, dict[str, Any]]:
        """The status of a GET, and the JSON object in its reply if there is one."""
        limit = min(self._time_limit, LOOKUP_SECONDS)
        with self._call(path, None, limit, 4 * BASE_SIZE_LIMIT) as (response, reply):
            if response.status_code == 429:  # a missing page would make it another kind of server
                raise self._status_failure(response, reply)
            return response.status_code, as_object(reply.read())

    @contextmanager
    def post(self, path: str, body: object, size_limit: int = BASE_SIZE_LIMIT) -> Iterator[Reply]:
        """A successful reply. Leaving the block closes the connection."""
        with self._call(path, body, self._time_limit, size_limit) as (response, reply):
            if not response.is_success:
                raise self._status_failure(response, reply)
            if "html" in response.headers.get("content-type", ""):
                raise self.failure(
                    "unreachable", f"{path} is a web page, not a chat route. Check the address."
                )
            yield reply

    @contextmanager
    def _call(
        self, path: str, body: object, limit: float, size_limit: int
    ) -> Iterator[tuple[httpx.Response, Reply]]:
        retries: list[str] = []
        with _Deadline(limit) as deadline:
            request = self._client.build_request(
                "GET" if body is None else "POST",
                self._address.copy_with(path=path),
                content=None if body is None else json.dumps(body),
                headers={} if body is None else {"Content-Type": "application/json"},
                timeout=httpx.Timeout(None, connect=min(limit, CONNECT_SECONDS)),
                extensions={"trace": deadline.watch},
            )
            try:
                while True:
                    with contextlib.closing(self._client.send(request, stream=True)) as response:
                        wait = _retry_wait(response, len(retries))
                        if wait is None or wait >= deadline.left():
                            media = response.headers.get("content-type", "")
                            pieces = self._pieces(response, size_limit, deadline)
                            yield response, Reply("event-stream" in media, pieces, tuple(retries))
                            return
                    retries.append(f"The server answered 429; sent again after {wait:g} s.")
                    time.sleep(wait)
            except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
                where = self._address.netloc.decode()
                raise self.failure(
                    "unreachable", f"cannot connect to {where} ({error}). Is the server running?"
                ) from None
            except httpx.HTTPError as error:
                if deadline.passed:
                    raise self.failure("hung", f"no whole answer within {limit:g} s") from None
                raise self.failure("crashed", f"the connection was cut ({error})") from None

    def _pieces(
        self, response: httpx.Response, size_limit: int, deadline: "_Deadline"
    ) -> Iterator[bytes]:
        size = 0
        for piece in response.iter_bytes():
            size += len(piece)
            if size > size_limit:
                raise self.failure("malformed", f"the reply ran past {size_limit >> 20} MiB")
            yield piece
        if deadline.passed:  # a reply with no stated length seems to end when we cut it
            raise httpx.ReadTimeout("cut at the time limit")

    def _status_failure(self, response: httpx.Response, reply: Reply) -> RequestError:
        status = response.status_code
        if response.is_redirect:
            # Following it could hand the key and the images to another host.
            target = response.headers.get("location", "another address")
            return self.failure(
                "unreachable", f"HTTP {status} redirects to {target}. Give that as --engine."
            )
        content = reply.read()
        if "html" in response.headers.get("content-type", ""):
            detail = "a web page"
        else:
            detail = error_text(as_object(content)) or content.decode(errors="replace")
        parts = [f"HTTP {status}: {' '.join(detail.split()).rstrip('.') or 'no reason given'}."]
        if reply.retries:
            parts.append(f"It was sent {len(reply.retries) + 1} times, after answers of 429.")
        return self.failure(_kind(status), " ".join([*parts, _ADVICE.get(status, "")]).strip())


def as_object(content: bytes) -> dict[str, Any]:
    try:
        parsed = json.loads(content)
    except (ValueError, RecursionError):
        return {}
    return parsed if isinstance(parsed, dict) else {}


def error_text(reply: dict[str, Any]) -> str:
    error = reply.get("error") or reply.get("detail") or reply.get("message") or ""
    text = str((error.get("message") or error) if isinstance(error, dict) else error)
    return text.encode(errors="replace").decode()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


def _kind(status: int) -> Kind:
    if status in (400, 413, 415, 422, 501):
        return "refused"
    # Keys, quotas, wrong routes and gateways come between us and the engine.
    return "unreachable" if status < 500 or status in (502, 503, 504) else "crashed"


def _retry_wait(response: httpx.Response, retries: int) -> float | None:
    if response.status_code != 429 or retries == len(RETRY_WAITS):
        return None
    try:
        asked = float(response.headers.get("retry-after", ""))
    except ValueError:
        return RETRY_WAITS[retries]
    return asked if 0 <= asked <= MAX_RETRY_WAIT else None


class _Deadline:
    """Cuts a call's connection when its time is up.

    httpx limits each read, not the whole call, so a server that trickles bytes would never end.
    """

    def __init__(self, seconds: float) -> None:
        self.passed = False
        self._end = time.monotonic() + seconds
        self._sockets: list[socket.socket] = []
        self._timer = threading.Timer(seconds, self._cut)
        self._timer.daemon = True

    def __enter__(self) -> "_Deadline":
        self._timer.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._timer.cancel()
        for connection in self._sockets:
            connection.close()

    def left(self) -> float:
        return self._end - time.monotonic()

    def watch(self, event: str, info: dict[str, Any]) -> None:
        if event.endswith("connect_tcp.complete"):
            # A copy, because TLS takes the original over.
            self._sockets.append(info["return_value"].get_extra_info("socket").dup())
            if self.passed:
                self._cut()

    def _cut(self) -> None:
        self.passed = True
        for connection in self._sockets:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
