"""A chat server whose faults are listed in the file `faults` of its working folder.

python scripted_server.py PORT
"""

import hashlib
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

FAULTS = Path("faults").read_text().split() if Path("faults").exists() else []
SEEN = []


def every(count):
    """True in one process of `count`, going by a file that outlives them."""
    counter = Path("counter")
    number = int(counter.read_text()) + 1 if counter.exists() else 1
    counter.write_text(str(number))
    return number % count == 0


def answer(body):
    asked = json.dumps(body["messages"])
    SEEN.append(asked)
    if len(SEEN) == 2:
        if "aborts" in FAULTS:
            os._exit(9)
        if "leak" in FAULTS or ("flaky-leak" in FAULTS and every(2)):
            asked += "leak"
        if "false-alarm" in FAULTS and not Path("alarmed").exists():
            Path("alarmed").touch()
            asked += "noise"
    if "loops" in FAULTS or ("loops-on-field" in FAULTS and "a_field" in body):
        return "It says " + "over and over again, " * 30
    text = hashlib.sha256(asked.encode()).hexdigest()[:12]
    return text + ("\n```\n<script>@someone \x1b[31m" if "hostile" in FAULTS else "")


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.reply(404, "{}")

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if "down" in FAULTS:
            return self.reply(500, '{"error": "no backend"}')
        if "echoes-key" in FAULTS:
            print(sys.argv)
            return self.reply(500, json.dumps({"error": self.headers["Authorization"]}))
        text = answer(body)
        ending = {"finish_reason": "stop" if "wrong-ending" in FAULTS else "length"}
        if not body.get("stream"):
            return self.reply(
                200, json.dumps({"choices": [{"message": {"content": text}} | ending]})
            )
        events = [*({"delta": {"content": letter}} for letter in text), {"delta": {}} | ending]
        lines = [f"data: {json.dumps({'choices': [event]})}\n\n" for event in events]
        return self.reply(200, "".join(lines) + "data: [DONE]\n\n", "text/event-stream")

    def reply(self, status, text, kind="application/json"):
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(text.encode())))
        self.end_headers()
        self.wfile.write(text.encode())


ThreadingHTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
