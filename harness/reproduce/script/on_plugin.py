"""A standalone script's engine: the bundled stack or a plug-in, which are written for harness."""

from __future__ import annotations

import importlib
import os
from typing import Any

from harness.claims.judge import Json
from harness.reproduce.script.files import HERE


class Engine:
    def __init__(self, model: Json) -> None:
        from harness.core.engine import Setup

        module, _, name = model["class"].partition(":")
        plugin = getattr(importlib.import_module(module), name)
        setup = Setup(engine=model["engine"], card=model["card"], options=model["options"])
        self.plugin = plugin(setup)
        self.pid = os.getpid()

    def ask(self, request: Json) -> Json:
        from harness.core.errors import HarnessError
        from harness.core.generation import Probe

        try:
            return as_outcome(self.plugin.generate(as_record(request), Probe()))
        except HarnessError as error:
            return as_outcome(error)

    def overlap(self, requests: list[Json]) -> list[Json]:
        return [as_outcome(one) for one in self.plugin.overlap([as_record(r) for r in requests])]


def as_record(request: Json) -> Any:
    from harness.core.request import Image, Message, Request

    def part(one: Any) -> str | Image:
        if isinstance(one, str):
            return one
        return Image.of((HERE / one["file"]).read_bytes(), name=one["name"])

    messages = [
        Message(role=message["role"], parts=tuple(map(part, message["parts"])))
        for message in request["messages"]
    ]
    return Request(messages=tuple(messages), **request["settings"])


def as_outcome(result: Any) -> Json:
    from harness.core.engine import RequestError
    from harness.core.errors import UsageError

    if isinstance(result, Exception):
        kind = "refused" if isinstance(result, UsageError) else "crashed"
        kind = result.failure.kind if isinstance(result, RequestError) else kind
        return {"failure": kind, "message": f"{type(result).__name__}: {result}", "alive": True}
    outcome = result.model_dump(include={"finish_reason", "prompt_tokens", "completion_tokens"})
    return {**outcome, "text": "".join(result.chunks or [result.text])}
