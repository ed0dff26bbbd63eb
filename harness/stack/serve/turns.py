"""Lets overlapping requests take turns on the model, one token each."""

import asyncio
from collections.abc import AsyncGenerator
from concurrent.futures import ThreadPoolExecutor

import mlx.core as mx

from harness.core.request import Request
from harness.stack.answer import Chunk
from harness.stack.model import Model

_IN_FLIGHT = 8  # each holds its keys and values; later requests wait


class Turns:
    """Requests are never batched, so an answer cannot depend on its neighbours."""

    def __init__(self, model: Model) -> None:
        self._model = model
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="model")
        self._places = asyncio.Semaphore(_IN_FLIGHT)

    async def stream(self, request: Request) -> AsyncGenerator[Chunk, None]:
        """Closing it abandons the request."""
        async with self._places:
            chunks = self._model.stream(request)
            try:
                while chunk := await asyncio.wrap_future(self._thread.submit(next, chunks, None)):
                    yield chunk
            finally:
                self._thread.submit(chunks.close)  # after the token that may be under way

    def close(self) -> None:
        """MLX aborts the process if a thread ends with its streams and compiled functions alive."""
        self._thread.submit(mx.clear_streams)
        self._thread.shutdown()
