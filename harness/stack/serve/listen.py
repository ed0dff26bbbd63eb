"""Putting the app on a port."""

import socket

import uvicorn
from fastapi import FastAPI

from harness.core.errors import UsageError

_GRACE_SECONDS = 3  # for answers under way when the server is told to stop


def bind(host: str, port: int) -> socket.socket:
    """Claim the port without listening yet, so that a clash shows before the model is loaded."""
    listener = socket.socket(socket.AF_INET6 if ":" in host else socket.AF_INET)
    listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    try:
        listener.bind((host, port))
    except (OSError, TypeError) as error:
        listener.close()
        raise UsageError(
            f"Cannot listen on {host!r}, port {port}: {error}. Choose another --host or --port."
        ) from error
    return listener


def address(listener: socket.socket) -> str:
    host, port = listener.getsockname()[:2]
    return f"http://[{host}]:{port}/v1" if ":" in host else f"http://{host}:{port}/v1"


def server(app: FastAPI) -> uvicorn.Server:
    """Start it with `.run([listener])`."""
    config = uvicorn.Config(app, log_level="warning", timeout_graceful_shutdown=_GRACE_SECONDS)
    return uvicorn.Server(config)
