"""The routes of the stack's OpenAI server."""

import asyncio
import json
import logging
import secrets
import time
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager

from fastapi import APIRouter, Depends, FastAPI, Response
from fastapi import Request as Call
from fastapi.responses import StreamingResponse
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect

from harness.cases.chat_body import parse_body, wants_usage
from harness.core.errors import HarnessError, UsageError
from harness.core.plain import Json
from harness.core.record import Record
from harness.stack.answer import Chunk
from harness.stack.model import PREFILL_STEP, Model
from harness.stack.serve import replies
from harness.stack.serve.replies import Reply
from harness.stack.serve.turns import Turns

OWNER = "vlm-harness"
_GONE = 499  # the client left; nobody reads this status


class Policy(Record):
    api_key: str | None = None
    allow_urls: bool = False
    allow_files: bool = False
    max_request_bytes: int = 64 << 20


def build_app(model: Model, name: str, policy: Policy) -> FastAPI:
    """There is one model, and it answers to any name."""
    turns, started = Turns(model), int(time.time())

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        yield
        turns.close()

    async def authorise(call: Call) -> None:
        scheme, _, key = call.headers.get("authorization", "").partition(" ")
        given = key.encode("latin-1") if scheme.lower() == "bearer" else b""
        if policy.api_key and not secrets.compare_digest(given, policy.api_key.encode()):
            raise HTTPException(401, "The API key is missing or wrong. Send it as a Bearer token.")

    routes = APIRouter()

    @routes.get("/health")
    async def health() -> Json:
        return {"status": "ok"}

    @routes.get("/models", dependencies=[Depends(authorise)])
    async def models() -> Json:
        listed = {"id": name, "object": "model", "created": started, "owned_by": OWNER}
        facts = {
            "max_model_len": model.context,
            "precision": model.precision,
            "prefill_step": PREFILL_STEP,
        }
        return {"object": "list", "data": [listed | facts]}

    @routes.post("/chat/completions", dependencies=[Depends(authorise)])
    async def complete(call: Call) -> Response:
        try:
            return await answer(call)
        except Exception as error:  # left to the framework, it would also drop the connection
            return await _failed(call, error)

    async def answer(call: Call) -> Response:
        body = await _read_body(call, policy.max_request_bytes)
        request = await asyncio.to_thread(
            parse_body, body, allow_urls=policy.allow_urls, allow_files=policy.allow_files
        )
        reply = Reply(model, name, int(body.get("top_logprobs") or 0) if request.logprobs else None)
        chunks = turns.stream(request)
        if request.stream:
            # The first token comes before the headers, so that a refusal can still be a 400.
            events = _events(reply, await anext(chunks), chunks, with_usage=wants_usage(body))
            return StreamingResponse(events, media_type="text/event-stream")
        async with aclosing(chunks):
            async for chunk in chunks:
                if chunk.generation:
                    return _json(200, reply.whole(chunk.generation))
                if await call.is_disconnected():
                    break
        return Response(status_code=_GONE)

    app = FastAPI(lifespan=lifespan, openapi_url=None)
    for prefix in ("", "/v1"):
        app.include_router(routes, prefix=prefix)
    app.add_exception_handler(HTTPException, _failed)
    return app


async def _read_body(call: Call, limit: int) -> Json:
    data = bytearray()
    async for part in call.stream():
        data += part
        if len(data) > limit:
            raise HTTPException(
                413,
                f"The request is over the limit of {limit:,} bytes. "
                "Send smaller images, or raise --max-request-mb.",
            )
    try:
        body = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The request body is not JSON: {error}.") from error
    if not isinstance(body, dict):
        raise UsageError("The request body must be a JSON object with a 'messages' list.")
    return body


async def _events(
    reply: Reply, first: Chunk, rest: AsyncGenerator[Chunk, None], *, with_usage: bool
) -> AsyncGenerator[str, None]:
    async with aclosing(rest):
        yield reply.opening() + "".join(reply.events(first, with_usage=with_usage))
        try:
            async for chunk in rest:
                for event in reply.events(chunk, with_usage=with_usage):
                    yield event
        except Exception as error:  # the status has been sent, so the stream must say it
            yield replies.event(replies.error(500, _crash(error)))


async def _failed(_: Call, error: Exception) -> Response:
    if isinstance(error, HTTPException):
        status, message = error.status_code, error.detail
    elif isinstance(error, HarnessError):
        status, message = 400, str(error)
    elif isinstance(error, ClientDisconnect):
        return Response(status_code=_GONE)
    else:
        status, message = 500, _crash(error)
    return _json(status, replies.error(status, message))


def _crash(error: Exception) -> str:
    logging.getLogger("uvicorn.error").error("A request failed", exc_info=error)
    return f"{type(error).__name__}: {error}"


def _json(status: int, content: Json) -> Response:
    return Response(json.dumps(content), status, media_type="application/json")
