"""A server that someone else runs, named by its URL."""

import httpx

from harness.core.engine import Setup
from harness.core.errors import UsageError, unknown_name
from harness.engines.base import Engine
from harness.engines.http.credentials import api_key
from harness.engines.http.engine import BODY_OPTION, HttpEngine, find_server
from harness.engines.http.transport import Transport


def start(setup: Setup) -> Engine:
    for key in setup.options:
        if key != "dialect" and not key.startswith(BODY_OPTION):
            raise unknown_name("option for a URL", key, ["dialect", f"{BODY_OPTION}{key}"])
    address = _address(setup.engine)
    transport = Transport(address, api_key(), setup.time_limit)
    try:
        return HttpEngine(setup, transport, find_server(setup, transport, address.path))
    except BaseException:
        transport.close()
        raise


def _address(url: str) -> httpx.URL:
    try:
        address = httpx.URL(url)
        if address.host and 0 < (80 if address.port is None else address.port) < 2**16:
            return address
    except httpx.InvalidURL:
        pass
    raise UsageError(f"{url!r} is not a server's address. Write it as http://127.0.0.1:8080/v1.")
