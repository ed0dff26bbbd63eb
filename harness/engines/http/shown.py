"""What a server can show of the prompt that it builds from a chat."""

import re
from collections.abc import Collection

from harness.core.engine import RequestError
from harness.core.generation import Observable, Trace
from harness.engines.http.bodies import Json
from harness.engines.http.credentials import hidden_in_data
from harness.engines.http.discovery import IMAGE_MARKER, Server
from harness.engines.http.transport import Transport, as_object

_MEDIA_MARKER = re.compile(r"<__media_\w*_>")  # llama-server's own, with a random middle


def trace(
    transport: Transport, server: Server, body: Json, observe: Collection[Observable]
) -> Trace:
    def ask(path: str) -> Json:
        chat = {"model": body["model"], "messages": body["messages"]}
        try:
            with transport.post(server.root + path, chat) as reply:
                return as_object(reply.read())
        except RequestError:
            return {}  # a proxy may pass on the chat route alone; the answer still stands

    wanted = set(observe) & set(server.dialect.shows)
    if "prompt" in wanted and isinstance(prompt := ask("/apply-template").get("prompt"), str):
        prompt = server.opening + _MEDIA_MARKER.sub(IMAGE_MARKER, prompt).removeprefix(
            server.opening
        )
        return Trace(prompt=hidden_in_data(prompt, transport.key))
    if "prompt_ids" in wanted:
        ids = ask("/tokenize").get("tokens")
        if isinstance(ids, list) and all(isinstance(token, int) for token in ids):
            return Trace(prompt_ids=ids)
    return Trace()
