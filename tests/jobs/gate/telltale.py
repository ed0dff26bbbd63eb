"""A server that tells all that it was given: in its log, its errors and its answers.

python telltale.py PORT ...
"""

import base64
import json
import os
import sys
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

GIVEN = [*sys.argv[2:], *(value for name, value in os.environ.items() if "SERVER_" in name)]
print(GIVEN, flush=True)


class Handler(BaseHTTPRequestHandler):
    calls = 0

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        login = base64.b64decode(self.headers.get("Authorization", " ").split(" ")[1]).decode()
        told = [*GIVEN, self.path, body.get("user"), body.get("tags"), login.partition(":")[2]]
        Path(os.environ["TOLD"]).write_text(json.dumps(told))
        Handler.calls += 1
        message = {"content": " ".join(word for word in GIVEN if len(word) > 8) or "Hello"}
        answer = {"choices": [{"message": message, "finish_reason": "stop"}]}
        crashes = Handler.calls > 1 and "/v1/" in self.path
        self.send_response(500 if crashes else 200)
        self.end_headers()
        self.wfile.write(json.dumps({"error": str(told)} if crashes else answer).encode())


HTTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
