"""A request as it is pasted from a bug report."""

import ast
import json
import re
from contextlib import suppress
from pathlib import Path, PureWindowsPath
from typing import Any

from harness.cases import images, limits
from harness.cases.chat_body import parse_pasted
from harness.cases.shell import EXPANSION, MARKED, Script, unmarked
from harness.core.encoding import open_text
from harness.core.errors import UsageError
from harness.core.request import Request

_FENCE = re.compile(r"^ *```[^\n]*\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
_BODY = re.compile(r"""["'](messages|input|prompt)\\?["']\s*:""")
_COMMAND = re.compile(r"^[ \t]*(?:[$%>#] )?(?:(?:export )?\w+=\S|cat |echo |.*?\bcurl\b)", re.M)
_IMAGE_FIELDS = ("url", "image_url", "image", "images", "data")
# What people leave in an image's place: the shell's forms, %NAME%, {name}, <name> or NAME.
_STAND_IN = re.compile(
    rf"(?:data:[^,]*,)?\s*({EXPANSION}|%\w+%|\{{.*\}}|<.*>|\.\.\.|(?:[A-Z0-9]+_)+[A-Z0-9]+)", re.S
)


def read_body(path: Path) -> tuple[Request, tuple[str, ...]]:
    """The request in a file, and a note for each field that was dropped or filled in.

    The body may be JSON or a Python literal: bare, in a Markdown fence or in a curl command.
    """
    try:
        paste = _Paste(_text(path), path.parent)
        body = paste.filled(paste.body())
        request, notes = parse_pasted(body, folder=path.parent, url=paste.url)
    except UsageError as error:
        raise UsageError(f"{path}: {unmarked(str(error))}") from error
    except RecursionError as error:
        raise UsageError(f"{path} is nested too deeply to read.") from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return request, (*paste.notes, *notes)


class _Paste:
    def __init__(self, text: str, folder: Path) -> None:
        blocks = _FENCE.findall(text)
        self._text = next((block for block in blocks if _BODY.search(block)), text)
        self._folder = folder
        self.notes: list[str] = []
        # A variable may be set in an earlier block than the command's.
        script = "\n".join(blocks) if self._text != text else text
        is_command = re.search(r"\bcurl\b", self._text) and not text.lstrip().startswith("{")
        start = _COMMAND.search(script) if is_command else None
        self._script = Script(script[start.start() :].lstrip("$%># \t") if start else "")
        words = self._script.words
        self.url = next((w for w in words if re.fullmatch(r"\S*/(api|v1|completion)\S*", w)), "")

    def body(self) -> object:
        words = self._script.words
        named = (found[1] for word in words if (found := re.fullmatch(r"(?:-d)?@(.{2,})", word)))
        if text := next((w for w in words if _BODY.search(w) and "{" in w), None):
            return _parsed(text)
        if (name := next(named, None)) is None:
            return _parsed(self._text)
        if (file := self._beside(name)) is None:
            raise UsageError(
                f"It sends the file {name!r}. Put that beside it, or replay that file."
            )
        return _parsed(_text(file))

    def filled(self, value: Any, field: str = "") -> Any:
        """With each image that the shell would have put in."""
        if isinstance(value, dict):
            return {name: self.filled(one, name) for name, one in value.items()}
        if isinstance(value, list):
            return [self.filled(one, field) for one in value]
        if not isinstance(value, str) or field == "model":
            return value
        if field in _IMAGE_FIELDS and (found := _STAND_IN.fullmatch(unmarked(value).strip())):
            return self._image(unmarked(self._script.expanded(found[1])))
        if found := MARKED.search(value):
            raise UsageError(_not_run(found[0], f"its {field}") + " Write the value in its place.")
        return value

    def _image(self, written: str) -> str:
        words = re.findall(r""""([^"$]+)"|'([^']+)'|((?:\\ |[^\s"'|<>()`$;=])+)""", written)
        names = ["".join(word).replace("\\ ", " ") for word in words]
        names = [name for name in names if name.lower().endswith(images.SUFFIXES)]
        if len(files := {file for name in names if (file := self._beside(name))}) != 1:
            advice = f"Put {Path(names[0]).name} beside this file, or write" if names else "Write"
            cause = (
                _not_run(written, "an image")
                if re.match(EXPANSION, written)
                else f"{written!r:.80} only stands in for an image."
            )
            raise UsageError(
                f"{cause} {advice} the path of the image as the whole value, as in "
                '"url": "page.png".'
            )
        file = files.pop()
        self.notes.append(f"Took the image {file.name} for {written!r:.80}, which was not run.")
        return str(file)

    def _beside(self, name: str) -> Path | None:
        """A stranger's command may name any file, so only those in the request's folder count."""
        folder = self._folder.resolve()
        for path in (folder / name, folder / PureWindowsPath(name).name):
            with suppress(OSError, ValueError):
                if path.resolve().is_relative_to(folder) and path.is_file():
                    return path
        return None


def _not_run(written: str, what: str) -> str:
    return f"The shell would fill in {what} from {unmarked(written)!r:.100}, and nothing is run."


def _text(path: Path) -> str:
    limits.check_bytes(path.stat().st_size, limits.MAX_IMAGE_BYTES)
    with open_text(path) as file:
        return file.read()


def _parsed(text: str) -> object:
    start = max(text.find("{"), 0)
    try:
        body, end = json.JSONDecoder(strict=False).raw_decode(text, start)
    except json.JSONDecodeError as error:
        with suppress(ValueError, SyntaxError, TypeError):
            return ast.literal_eval(text[start : text.rfind("}") + 1])
        if found := MARKED.match(text, error.pos):
            cause = _not_run(found[0], "a value")
            raise UsageError(f"{cause} Write the value in its place.") from error
        raise UsageError(f"The JSON is broken: {error}. Paste the whole request body.") from error
    if text[end:].lstrip(", \n").startswith("{"):
        raise UsageError("It holds several requests. Keep one, or run them all with --dataset.")
    return body
