"""HTTP calls with a time limit and a size limit. urllib makes them, as `reproduce.py` must too."""

from __future__ import annotations

import ipaddress
import json
import socket
import ssl
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from http.client import HTTPException, HTTPMessage, HTTPResponse, InvalidURL
from typing import Any, NamedTuple
from urllib import request as web
from urllib.error import URLError
from urllib.parse import quote, urlsplit

from harness.core.plain import Json
from harness.core.secrets import hidden
from harness.engines.http.statuses import ADVICE, BUSY, failure_kind, retry_wait
from harness.engines.workers.protocol import FailedError

CONNECT_SECONDS = 10.0
LOOKUP_SECONDS = 30.0
BASE_SIZE_LIMIT = 4 * 2**20
_MESSAGE_LIMIT = 2000


class Reply(NamedTuple):
    status: int
    headers: HTTPMessage
    pieces: Iterator[bytes]
    retries: list[str]

    def is_a(self, media: str) -> bool:
        return media in self.headers.get("content-type", "").lower()

    def read(self) -> bytes:
        return b"".join(self.pieces)


class Transport:
    """Each call has a new connection: a reused one that the server closed looks like a crash."""

    def __init__(self, url: str, key: str, time_limit: float) -> None:
        self.url, self.time_limit = urlsplit(url), time_limit
        self._headers = {"Content-Type": "application/json", "User-Agent": "vlm-harness"}
        if key:
            has_scheme = key.startswith(("Basic ", "Bearer "))
            self._headers["Authorization"] = key if has_scheme else f"Bearer {key}"

    def failure(self, kind: str, message: str) -> FailedError:
        # Hidden first, so that the cut cannot leave half a key.
        return FailedError(hidden(message)[:_MESSAGE_LIMIT], kind)

    def look_up(self, path: str) -> tuple[int, Json]:
        """The status of a GET, and the JSON object in its reply if there is one."""
        limit = min(self.time_limit, LOOKUP_SECONDS)
        with self._call(path, None, limit, 4 * BASE_SIZE_LIMIT) as reply:
            # To take a gateway's failure for a missing page would make it another kind of server.
            if reply.status in (429, 502, 504) or reply.status >= 520:
                raise self._status_failure(reply)
            return reply.status, as_object(reply.read())

    @contextmanager
    def post(self, path: str, body: Json, size_limit: int = BASE_SIZE_LIMIT) -> Iterator[Reply]:
        """A successful reply. Leaving the block closes the connection."""
        with self._call(path, json.dumps(body).encode(), self.time_limit, size_limit) as reply:
            if not 200 <= reply.status < 300:
                raise self._status_failure(reply)
            if reply.is_a("html"):
                message = f"{path} is a web page, not a chat route. Check the address."
                raise self.failure("unreachable", message)
            yield reply

    @contextmanager
    def _call(self, path: str, body: bytes | None, limit: float, size: int) -> Iterator[Reply]:
        retries, host = list[str](), self.url.netloc
        target = quote(f"{path}?{self.url.query}".rstrip("?"), safe="/%?&=:@+,;")
        try:
            while True:
                end = time.monotonic() + limit  # a wait does not shorten the engine's time
                request = web.Request(f"{self.url.scheme}://{host}{target}", body, self._headers)
                with _opened(request, end) as response:
                    status = response.status
                    # To a look-up, 503 is an answer: the server is still loading.
                    is_busy = status in BUSY and (body or status != 503)
                    wait = retry_wait(response.headers.get("retry-after", ""), len(retries))
                    if wait is None or not is_busy:
                        yield Reply(status, response.headers, _pieces(response, size, end), retries)
                        return
                retries.append(f"The server answered {status}; sent again after {wait:g} s.")
                time.sleep(wait)
        except (URLError, InvalidURL) as error:
            message = f"cannot connect to {host} ({error.args[0]}). Is the server running?"
            raise self.failure("unreachable", message) from None
        except (OSError, HTTPException) as error:
            if time.monotonic() >= end:
                raise self.failure("hung", f"no whole answer within {limit:g} s") from None
            raise self.failure("crashed", f"the connection was cut ({error})") from None

    def _status_failure(self, reply: Reply) -> FailedError:
        status = reply.status
        if 300 <= status < 400:
            # Following it could hand the key and the images to another host.
            target = reply.headers.get("location", "another address")
            message = f"HTTP {status} redirects to {target}. Give that as --engine."
            return self.failure("unreachable", message)
        content = b"a web page" if reply.is_a("html") else reply.read()
        detail = error_text(as_object(content)) or content.decode(errors="replace")
        parts = [f"HTTP {status}: {' '.join(detail.split()).rstrip('.') or 'no reason given'}."]
        if reply.retries:
            parts.append(f"It was sent {len(reply.retries) + 1} times, since the server was busy.")
        return self.failure(
            failure_kind(status), " ".join([*parts, ADVICE.get(status, "")]).strip()
        )


@contextmanager
def _opened(request: web.Request, end: float) -> Iterator[HTTPResponse]:
    """The response, whatever its status. Its connection is cut at the time `end`."""

    def cut(sock: socket.socket) -> None:
        with suppress(OSError):
            socket.socket.shutdown(sock, socket.SHUT_RDWR)  # beneath any TLS that is being read

    class Handler(web.HTTPHandler, web.HTTPSHandler):
        def do_open(self, http_class: Any, req: web.Request, **settings: Any) -> HTTPResponse:
            class Connection(http_class):  # type: ignore[misc]
                def request(self, *arguments: Any, **named: Any) -> None:
                    self.connect()
                    # The timeouts of urllib and httpx are for each read: given 1 s, both read on
                    # for the 5 s that a server took to trickle one header.
                    self.sock.settimeout(None)
                    timer = threading.Timer(end - time.monotonic(), cut, [self.sock])
                    timer.start()
                    stack.callback(timer.cancel)
                    with suppress(OSError):  # a server may refuse a body before it is all sent
                        super().request(*arguments, **named)

            return super().do_open(Connection, req, **settings)

    proxies = {} if is_loopback(urlsplit(request.full_url).hostname or "") else web.getproxies()
    proxy = proxies.get(request.type) or proxies.get("all")
    opener = web.OpenerDirector()  # unlike the usual one, it follows no redirect
    opener.add_handler(web.ProxyHandler({request.type: proxy} if proxy else {}))
    opener.add_handler(web.UnknownHandler())
    opener.add_handler(Handler(context=_certificates()))
    with ExitStack() as stack:
        yield stack.enter_context(opener.open(request, timeout=CONNECT_SECONDS))


def _pieces(response: HTTPResponse, size_limit: int, end: float) -> Iterator[bytes]:
    size = 0
    while piece := response.read1(2**16):
        size += len(piece)
        if size > size_limit:
            raise FailedError(f"the reply ran past {size_limit >> 20} MiB", "malformed")
        yield piece
    # A reply with no stated length seems to end when it is cut at the time limit.
    if response.length or time.monotonic() >= end:
        raise ConnectionError("the reply is incomplete")


def as_object(content: bytes) -> Json:
    with suppress(ValueError, RecursionError):
        if isinstance(parsed := json.loads(content), dict):
            return parsed
    return {}


def error_text(reply: Json) -> str:
    error: Any = reply.get("error") or reply.get("detail") or reply.get("message") or ""
    text = str((error.get("message") or error) if isinstance(error, dict) else error)
    return text.encode(errors="replace").decode()


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"


@cache
def _certificates() -> ssl.SSLContext:
    context = ssl.create_default_context()
    with suppress(ImportError):  # some builds of Python for macOS know no authority of their own
        import certifi

        context.load_verify_locations(certifi.where())
    return context
