"""Paths, open files, buffers and Pillow's images in a Python script. Nothing is written."""

import io
import json
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

import PIL.Image

from harness.cases import images
from harness.cases.pasted.values import Budget, Folder, Unknown, decoded
from harness.core.errors import UsageError

# What a function that is given the wrong plain data raises.
FAILURES = (TypeError, ValueError, LookupError, ArithmeticError, AttributeError, OSError)
_SAVED_AS = ("PNG", "JPEG", "WEBP", "BMP", "GIF", "TIFF")


@dataclass(eq=False)
class Stateful:
    """An open file or a buffer with its bytes, or an image with its pixels."""

    held: Any
    is_text: bool = False
    is_at_end: bool = False
    spoiled: Unknown | None = None  # something that is not known here may have changed it


class Files:
    def __init__(self, folder: Folder, budget: Budget) -> None:
        self._folder, self.budget = folder, budget

    def content(self, source: Any, line: int) -> bytes | Unknown:
        """Of a path, an open file or a buffer."""
        match source:
            case str() | PurePosixPath():
                return self._folder.read(str(source), line)
            case Stateful(held=bytes() | Unknown() as held):
                return source.spoiled or held
        return source.onward() if isinstance(source, Unknown) else Unknown("The file", line)

    def attribute(self, owner: Any, name: str, line: int) -> Any:
        if isinstance(owner, PurePosixPath) and name in ("parent", "name", "suffix", "stem"):
            return getattr(owner, name)
        pixels = owner.held if isinstance(owner, Stateful) and not owner.spoiled else None
        if isinstance(pixels, PIL.Image.Image) and name in (
            "size",
            "width",
            "height",
            "mode",
            "format",
        ):
            return getattr(pixels, name)
        return Unknown(f".{name}", line)

    def function(self, name: str, args: list[Any], named: dict[str, Any], line: int) -> Any:
        """NotImplemented for one that is not known here."""
        match name.removeprefix("PIL.").removeprefix("pathlib.").removeprefix("io."), args:
            case "Path", _:
                parts = [str(one) if isinstance(one, PurePosixPath) else one for one in args]
                if all(isinstance(part, str) and len(part) < 4096 for part in parts):
                    return PurePosixPath(*parts)
                return self.budget.unknown_in(parts, line) or Unknown("The path", line)
            case "open", [path, *rest]:
                mode = rest[0] if rest else named.get("mode", "r")
                is_utf8 = named.get("encoding") in (None, "utf-8", "utf8", "UTF-8")
                if mode not in ("r", "rt", "rb") or not is_utf8:
                    return Unknown("The file", line)
                return Stateful(self.content(path, line), is_text=mode != "rb")
            case "json.load", [Stateful() as file]:
                return self._json(self.content(file, line), line)
            case "BytesIO", [] | [bytes() | Unknown()]:
                return Stateful(args[0] if args else b"")
            case "Image.open", [source]:
                data = self.content(source, line)
                return data if isinstance(data, Unknown) else self._opened(data, line)
            case "Image.new", _:
                return self._drawn(PIL.Image.new, args, named, line)
        return NotImplemented

    def method(
        self,
        owner: Any,
        name: str,
        args: list[Any],
        named: dict[str, Any],
        line: int,
        doubt: Unknown | None,
    ) -> Any:
        match owner, name, args:
            case PurePosixPath(), "resolve" | "absolute" | "expanduser", []:
                return owner
            case PurePosixPath(), "exists" | "is_file", []:
                return True  # a missing one is named when it is read
            case PurePosixPath(), "open", _:
                return self.function("open", [owner, *args], named, line)
            case PurePosixPath(), "read_bytes" | "read_text", _:
                file = self.function(
                    "open", [owner, "rb" if name == "read_bytes" else "r"], named, line
                )
                return self.method(file, "read", [], {}, line, doubt)
            case Stateful(spoiled=Unknown() as cause), _, _:
                owner = cause
            case Stateful(is_at_end=True), "read", []:
                return "" if owner.is_text else b""
            case Stateful(), "read" | "getvalue" | "getbuffer", []:
                owner.is_at_end |= name == "read"
                data = self.content(owner, line)
                return decoded(data, line, self.budget) if owner.is_text else data
            case Stateful(), "seek" | "close" | "load" | "show", [] | [0]:
                owner.is_at_end &= name != "seek"
                return None
            case Stateful(held=PIL.Image.Image() as pixels), "convert" | "resize" | "copy", _:
                self.budget.spend(size=4 * pixels.width * pixels.height)
                return self._drawn(getattr(pixels, name), args, named, line)
            case Stateful(held=PIL.Image.Image() as pixels), "save", [Stateful() as buffer, *rest]:
                again = Unknown("The buffer", line) if buffer.held else None
                buffer.held = doubt or again or self._saved(pixels, rest, named, line)
                buffer.is_at_end = True
                return None
        unknown = owner if isinstance(owner, Unknown) else Unknown(f".{name}()", line)
        for one in (owner, *args):
            if isinstance(one, Stateful):
                one.spoiled = unknown
        return unknown

    def _json(self, data: bytes | Unknown, line: int) -> Any:
        if isinstance(data, Unknown):
            return data
        self.budget.spend(size=len(data))
        try:
            return json.loads(data)
        except ValueError:
            return Unknown("", line, f"The file on line {line} is not JSON. Mend it.")

    def _opened(self, data: bytes, line: int) -> Stateful | Unknown:
        try:
            with images.opened(data) as pixels:
                self.budget.spend(size=4 * pixels.width * pixels.height)
                pixels.load()
        except UsageError as error:
            return Unknown("", line, f"Line {line} opens an image. {error}")
        return Stateful(pixels)

    def _drawn(
        self, draw: Any, args: list[Any], named: dict[str, Any], line: int
    ) -> Stateful | Unknown:
        args, named = [*map(_filter, args)], {key: _filter(value) for key, value in named.items()}
        if unknown := self.budget.unknown_in([args, named], line):
            return unknown
        for given in (*args, *named.values()):
            match given:
                case [int(width), int(height)]:
                    self.budget.spend(size=4 * max(width, 64) * max(height, 64))
        try:
            return Stateful(draw(*args, **named))
        except FAILURES:
            return Unknown("The image", line)

    def _saved(
        self, pixels: PIL.Image.Image, args: list[Any], named: dict[str, Any], line: int
    ) -> bytes | Unknown:
        if unknown := self.budget.unknown_in([args, named], line):
            return unknown
        kind = str(args[0] if args else named.get("format")).upper()
        if kind not in _SAVED_AS or named.keys() - {"format", "quality", "optimize"}:
            return Unknown("The saved image", line)
        self.budget.spend(1000 + pixels.width * pixels.height // 200)
        buffer = io.BytesIO()
        try:
            pixels.save(buffer, **named | {"format": kind})
        except FAILURES:
            return Unknown("The saved image", line)
        return buffer.getvalue()


def _filter(value: Any) -> Any:
    """The number that a name such as Image.LANCZOS stands for."""
    name = value.name.rpartition(".")[2] if isinstance(value, Unknown) else ""
    return PIL.Image.Resampling.__members__.get(name, value)
