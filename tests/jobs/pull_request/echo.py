"""A plug-in whose answer is a digest of its request."""

import zlib

from harness.core.generation import Generation
from harness.engines.workers.plugin import Plugin


class Echo(Plugin):
    def generate(self, request, probe):
        seen = [image.digest for image in request.images]
        if len(seen) > 9:
            seen = seen[:9]
        text = f"saw {zlib.crc32(repr(seen).encode())}"
        return Generation(text=text, finish_reason="stop", prompt_tokens=5 + 20 * len(seen))
