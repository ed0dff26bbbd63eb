"""A chat body as it is pasted from a bug report."""

import ast
import json
import re
import shlex
from contextlib import suppress
from pathlib import Path

from harness.cases import limits
from harness.cases.chat_body import parse_pasted
from harness.cases.text_files import open_text
from harness.core.errors import UsageError
from harness.core.request import Request

_FENCE = re.compile(r"^```[^\n]*\n(.*?)^```", re.DOTALL | re.MULTILINE)


def read_body(path: Path) -> tuple[Request, tuple[str, ...]]:
    """The request in a file, and a note for each field that was dropped.

    The body may be JSON or a Python literal: bare, in a Markdown fence or in a curl command.
    """
    try:
        limits.check_bytes(path.stat().st_size, limits.MAX_IMAGE_BYTES)
        with open_text(path) as file:
            return parse_pasted(_body(file.read()), folder=path.parent)
    except UsageError as error:
        raise UsageError(f"{path}: {error}") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply to read.") from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error


def _body(text: str) -> object:
    text = next((block for block in _FENCE.findall(text) if "messages" in block), text).strip()
    if re.match(r"(\$ )?curl\b", text):
        with suppress(ValueError):
            text = next((word for word in shlex.split(text) if '"messages"' in word), text)
    start = max(text.find("{"), 0)
    try:
        body, end = json.JSONDecoder(strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(text[start : text.rfind("}") + 1])
        raise UsageError(f"The JSON is broken: {error}. Paste the whole request body.") from error
    if text[end:].lstrip(", \n").startswith("{"):
        raise UsageError("It holds several requests. Keep one, or run them all with --dataset.")
    return body
