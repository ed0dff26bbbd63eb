"""An engine's command line, run once for each request. All that it prints is the answer."""

from __future__ import annotations

import subprocess
import sys

from harness.core.plain import Json, PlainGeneration, PlainProbe, PlainRequest
from harness.engines.workers import image_forms, protocol, requests
from harness.engines.workers.protocol import filled


class Command(protocol.Worker):
    def __init__(self, setup: Json) -> None:
        self._setup = setup | {"python": sys.executable}
        self.info = {"sampling": ["max_tokens"]}

    def generate(self, request: PlainRequest, probe: PlainProbe) -> PlainGeneration:
        values = {**self._setup, **request["sampling"], "prompt": requests.text_of(request)}
        words = [filled(word, values) for word in self._setup["words"]]
        with image_forms.offered(request, "path") as paths:
            words += [filled(w, {"path": path}) for path in paths for w in self._setup["image"]]
            done = subprocess.run(words, capture_output=True, input=b"")
        log = done.stderr.decode(errors="replace").strip()
        print(log, file=sys.stderr)
        if done.returncode:
            last = log.rpartition("\n")[2]
            raise protocol.FailedError(f"the command ended with status {done.returncode}: {last}")
        return {"text": done.stdout.decode(errors="replace")}
