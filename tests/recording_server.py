"""A server of any dialect that answers on every route by rules, and keeps the bodies it got."""

import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

OWNERS = {"vllm": "vllm", "lm-studio": "organization_owner"}


def holds(have, want):
    """Whether `want` is part of `have`. A string that starts with ~ is a pattern for its JSON."""
    if isinstance(want, str) and want.startswith("~"):
        return have is not None and bool(re.search(want[1:], json.dumps(have, ensure_ascii=False)))
    if isinstance(want, dict):
        return isinstance(have, dict) and all(holds(have.get(k), v) for k, v in want.items())
    return json.dumps(have) == json.dumps(want)


def described(path, body):
    """A body as rules see it: with its route, and the number of PNG files in it."""
    return body | {"route": path, "images": json.dumps(body).count("iVBORw0KGg")}


def _reply(path, rule, streams):
    """The whole reply, or its stream's events if they differ. None for an unknown route."""
    text, thought, ending = rule["content"], rule.get("thought"), rule.get("finish", "stop")
    count = len(f"{text} {thought or ''}".split()) + 1
    usage = {"input_tokens": 90, "output_tokens": count}
    done = {"done": True, "done_reason": ending, "prompt_eval_count": 90, "eval_count": count}
    message = {"role": "assistant", "content": text, "reasoning_content": thought}
    choice = {"index": 0, "finish_reason": ending}
    output = [{"type": "message", "content": [{"type": "output_text", "text": text}]}]
    response = {"output": output, "status": "completed", "usage": usage}
    if streams and path == "/v1/responses":
        delta = {"type": "response.output_text.delta", "delta": text}
        return [delta, {"type": "response.completed", "response": response}]
    if streams and path == "/v1/messages":
        delta = {"type": "content_block_delta", "delta": {"type": "text_delta", "text": text}}
        last = {"type": "message_delta", "delta": {"stop_reason": "end_turn"}}
        return [delta, last, {"type": "message_stop"}]
    return {
        "/v1/chat/completions": {
            "choices": [choice | {"delta" if streams else "message": message}],
            "usage": usage,
        },
        "/v1/completions": {"choices": [choice | {"text": text}], "usage": usage},
        "/v1/messages": {"content": [{"type": "text", "text": text}], "stop_reason": "end_turn"},
        "/v1/responses": response,
        "/completion": {"content": text, "stop": True, "stop_type": "eos"},
        "/api/chat": done
        | {"message": {"role": "assistant", "content": text, "thinking": thought}},
        "/api/generate": done | {"response": text, "thinking": thought},
    }.get(path)


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def _send(self, status, text, media="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", media)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())

    def do_GET(self):
        kind = self.server.kind
        pages = {"/v1/models": {"data": [{"id": "mock", "owned_by": OWNERS.get(kind, "")}]}}
        pages |= self.server.pages
        if kind == "ollama":
            pages |= {"/api/version": {"version": "1"}, "/api/tags": {"models": []}}
        self._send(200 if self.path in pages else 404, json.dumps(pages.get(self.path, {})))

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.calls.append((self.path, body))
        self.server.headers.append(str(self.headers))
        seen = described(self.path, body)
        rule = next(rule for rule in self.server.rules if holds(seen, rule.get("if", {})))
        is_ollamas = self.path.startswith("/api/")
        streams = body.get("stream", is_ollamas)
        reply = _reply(self.path.partition("?")[0], rule, streams)
        if "status" in rule or reply is None:
            error = {"error": {"message": rule["content"]}}
            self._send(rule.get("status", 404), json.dumps(error))
        elif streams and not is_ollamas:
            events = [*map(json.dumps, reply if isinstance(reply, list) else [reply]), "[DONE]"]
            self._send(200, "".join(f"data: {one}\n\n" for one in events), "text/event-stream")
        else:
            self._send(200, json.dumps(reply) + "\n")


@contextmanager
def recording(kind="openai", rules=({"content": "Row F."},)):
    """The first rule whose "if" fits the body, or that has none, gives the reply."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.kind, server.rules, server.calls, server.headers = kind, rules, [], []
        server.pages = {}
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()
