"""A standalone script's engine: a server, over plain HTTP."""

from __future__ import annotations

import base64
import contextlib
import http.client
import json
import os
import socket
import subprocess
import sys
import time
import urllib.parse
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness.claims.judge import Json
from harness.reproduce.script.files import HERE, model_files

ANSWER_FIELDS = {
    **dict.fromkeys(("finish_reason", "done_reason"), "finish_reason"),
    **dict.fromkeys(("prompt_tokens", "input_tokens", "prompt_eval_count"), "prompt_tokens"),
    **dict.fromkeys(("completion_tokens", "output_tokens", "eval_count"), "completion_tokens"),
}


class Engine:
    def __init__(self, model: Json) -> None:
        """With a `url`, the server runs already. Without one, `command` starts it."""
        self.key = os.environ.get("HARNESS_API_KEY", "")
        self.values = model_files(model) | {"python": sys.executable, "key": self.key}
        self.server = self.pid = None
        self.url = urllib.parse.urlsplit(model["url"])
        self.route = model["route"]
        if not model["url"]:
            with socket.socket() as free:
                free.bind(("127.0.0.1", 0))
                self.values["port"] = free.getsockname()[1]
            self.url = urllib.parse.urlsplit(f"http://127.0.0.1:{self.values['port']}")
            command = [self.filled(word) for word in model["command"]]
            self.server = subprocess.Popen(command, env=os.environ | model["env"])
            self.pid = self.server.pid
            while not self.ready():
                if self.server.poll() is not None:
                    raise RuntimeError(f"The server exited with status {self.server.returncode}")
                time.sleep(0.05)

    def filled(self, word: str) -> str:
        for name, value in self.values.items():
            word = word.replace(f"<{name}>", str(value))
        return word

    def send(self, method: str, route: str, body: Json | None = None) -> http.client.HTTPResponse:
        secure = self.url.scheme == "https"
        connect = http.client.HTTPSConnection if secure else http.client.HTTPConnection
        connection = connect(self.url.netloc)
        headers = {"Content-Type": "application/json", "Connection": "close"}
        if self.key:
            headers["Authorization"] = self.key if " " in self.key else f"Bearer {self.key}"
        connection.request(method, route, json.dumps(body) if body else None, headers)
        return connection.getresponse()

    def ready(self) -> bool:
        with contextlib.suppress(OSError), self.send("GET", "/health") as reply:
            loading = b'"preload_in_progress":true' in reply.read().replace(b" ", b"")
            return reply.status != 503 and not loading
        return False

    def overlap(self, requests: list[Json]) -> list[Json]:
        with ThreadPoolExecutor(len(requests)) as pool:
            pending = []
            for request in requests:
                pending.append(pool.submit(self.ask, request))
                time.sleep(0.01)
            return [future.result() for future in pending]

    def ask(self, request: Json) -> Json:
        body = with_images(request["body"]) | {"model": self.filled(request["body"]["model"])}
        try:
            with self.send("POST", self.route, body) as reply:
                if reply.status == 200:
                    return read_answer(reply, body["stream"], request.get("cancel_after"))
                kind = "refused" if reply.status < 500 else "crashed"
                if reply.status in (401, 403, 404, 429, 502, 503, 504):
                    kind = "unreachable"
                message = f"HTTP {reply.status}: {reply.read(2000).decode(errors='replace')}"
        except (OSError, http.client.HTTPException) as error:
            lost = isinstance(error, ConnectionError | http.client.HTTPException)
            refused = isinstance(error, ConnectionRefusedError)
            kind = "crashed" if self.server or (lost and not refused) else "unreachable"
            message = f"{type(error).__name__}: {error}"
            time.sleep(0.5)  # a dying server closes its connections first
        alive = self.server is None or self.server.poll() is None
        return {"failure": kind, "message": message, "alive": alive}


def with_images(value: Any) -> Any:
    """A body with each {"$image": FILE} as the base64 of that file, after its `prefix`."""
    if isinstance(value, dict) and "$image" in value:
        return value["prefix"] + base64.b64encode((HERE / value["$image"]).read_bytes()).decode()
    if isinstance(value, dict):
        return {key: with_images(item) for key, item in value.items()}
    return [with_images(item) for item in value] if isinstance(value, list) else value


def read_answer(reply: http.client.HTTPResponse, stream: bool, cancel_after: int | None) -> Json:
    """From OpenAI's reply or Ollama's, whole or streamed."""
    answer: Json = {}
    chunks: list[str] = []
    for line in reply if stream else [reply.read()]:
        data = line.removeprefix(b"data:").strip()
        if stream and not data.startswith(b"{"):
            continue
        event = json.loads(data)
        if event.get("error"):
            return {"failure": "crashed", "message": str(event["error"]), "alive": True}
        choice = (event.get("choices") or [event])[0]
        if piece := (choice.get("delta") or choice.get("message") or {}).get("content"):
            chunks.append(piece)
        fields = {**event, **choice, **(event.get("usage") or {})}
        answer |= {
            ours: fields[n] for n, ours in ANSWER_FIELDS.items() if fields.get(n) is not None
        }
        if len(chunks) == cancel_after:
            break
    return answer | {"text": "".join(chunks)}
