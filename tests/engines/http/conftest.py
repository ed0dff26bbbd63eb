import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from harness.core.generation import Probe
from harness.engines.registry import find_setup, start_engine

USAGE = {"prompt_tokens": 7, "completion_tokens": 2}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        page = self.server.pages.get(self.path)
        status = self.server.missing if page is None else 200
        self.send(status, page or {}, headers={"Retry-After": "0"})

    def do_POST(self):
        self.body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append(self)
        try:
            self.server.reply(self)
        except ConnectionError:
            self.server.abandoned.set()

    def begin(self, status=200, media="text/event-stream", headers=None):
        self.send_response(status)
        for name, value in {"Content-Type": media, **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()

    def send(self, status, content, media="application/json", headers=None):
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.begin(status, media, {"Content-Length": len(data), **(headers or {})})
        self.wfile.write(data)

    def answer(self, text="Hello", usage=USAGE):
        choice = {"message": {"content": text}, "finish_reason": "stop"}
        self.send(200, {"choices": [choice], "usage": usage})

    def event(self, data):
        text = data if isinstance(data, str) else json.dumps(data, ensure_ascii=False)
        self.wfile.write(f"data: {text}\r\n\r\n".encode())

    def chunk(self, text, **choice):
        self.event({"choices": [{"delta": {"content": text}, **choice}]})

    def log_message(self, *_):
        pass


class ScriptedServer(ThreadingHTTPServer):
    """Shows `pages` to a GET, and hands each POST to `reply`."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.pages, self.calls, self.reply = {}, [], Handler.answer
        self.missing = 404
        self.abandoned, self.over = threading.Event(), threading.Event()

    def start(self, path="/v1", model="m", time_limit=60, **options):
        setup = find_setup(self.url + path, model, options=options)
        return start_engine(setup.replace(time_limit=time_limit))

    def ask(self, request, probe=None, **how):
        engine = self.start(**how)
        try:
            return engine.attempt(request, probe or Probe())
        finally:
            engine.close()


@pytest.fixture
def server(monkeypatch):
    monkeypatch.delenv("HARNESS_API_KEY", raising=False)
    with ScriptedServer() as scripted:
        threading.Thread(target=scripted.serve_forever, args=(0.005,)).start()
        yield scripted
        scripted.over.set()
        scripted.shutdown()
