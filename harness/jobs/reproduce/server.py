"""The part of `reproduce.py` that starts a server, unless one is running, and speaks to it."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from typing import cast

from harness.core.plain import Json, PlainProbe, PlainRequest
from harness.core.secrets import KEY_VARIABLE
from harness.engines.http.client import HOST, Client, free_port, wait_until_ready
from harness.engines.http.settings import ServerSettings
from harness.engines.http.transport import Transport
from harness.engines.workers.protocol import filled


class Server(Client):
    def __init__(self, engine: Json) -> None:
        """With a `url`, the server runs already. Without one, `command` starts it."""
        key, port = os.environ.get(KEY_VARIABLE, "").strip(), free_port()
        values = engine | {"python": sys.executable, "key": key, "port": port}
        transport = Transport(engine["url"] or f"http://{HOST}:{port}", key, engine["time_limit"])
        super().__init__(
            transport, cast(ServerSettings, engine | {"model": filled(engine["model"], values)})
        )
        self.process = self.pid = None
        if not engine["url"]:
            env = os.environ | {name: filled(v, values) for name, v in engine["env"].items()}
            self.process = subprocess.Popen([filled(w, values) for w in engine["command"]], env=env)
            self.pid = self.process.pid
            if problem := wait_until_ready(transport, self.has_exited):
                sys.exit(f"The server {problem}")

    def has_exited(self) -> bool:
        return self.process is not None and self.process.poll() is not None

    def reply(self, request: PlainRequest, probe: PlainProbe) -> Json:
        reply = super().reply(request, probe)
        if "failure" in reply and not reply["failure"]["message"].startswith("HTTP"):
            time.sleep(0.5)  # a dying server closes its connections first
        if "failure" in reply and self.has_exited():
            return {"failure": {"kind": "crashed", "message": "the server died", "fatal": True}}
        return reply
