"""Opening the text files that users write. No encoding is guessed, because no guess is safe."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path
from typing import BinaryIO, TextIO

import webencodings

from harness.core.errors import UsageError

_named: ContextVar[str | None] = ContextVar("encoding", default=None)
named_encoding = _named.get
# Python's names for the codecs that drop a byte-order mark.
_UNMARKED = {"utf-8": "utf-8-sig", "utf-16le": "utf-16", "utf-16be": "utf-16"}
# Exports pad cells with NULs. Anywhere else they are valid UTF-8, but no text.
_STRAY_NUL = re.compile(r'\0[^\0,;|\t\r\n"]|[\r\n]\0')


class EncodingError(UsageError):
    def __init__(self, cause: str) -> None:
        super().__init__(
            f"{cause} Save the file as UTF-8, or name its encoding with --encoding NAME (such as "
            "cp1252, cp1250 or gbk) or with 'encoding' in harness.toml."
        )
        self.cause = cause


def known_encoding(name: str) -> str:
    try:
        "".encode(name)
    except (LookupError, ValueError):
        raise UsageError(
            f"Unknown encoding {name!r}. Give one of Python's names, such as cp1252 or shift_jis."
        ) from None
    return name


@contextmanager
def text_encoding(name: str | None) -> Iterator[None]:
    """Inside the block, this is the encoding of files that are not UTF-8 and have no mark."""
    token = _named.set(known_encoding(name) if name else _named.get())
    try:
        yield
    finally:
        _named.reset(token)


def open_text(path: Path) -> TextIO:
    """The file with its byte-order mark removed and every line ending made a newline."""
    # A pipe can be read only once.
    file = path.open("rb") if path.is_file() else io.BytesIO(path.read_bytes())
    try:
        # One command may read a legacy table beside a model's answers, which are UTF-8.
        if named := _named.get():
            with suppress(EncodingError):
                return io.TextIOWrapper(file, _checked(file, "utf-8"))
        return io.TextIOWrapper(file, _checked(file, named or "utf-8"))
    except BaseException:
        file.close()
        raise


def _checked(file: BinaryIO, name: str) -> str:
    """The codec of the file's mark, or else `name`, once all of the file has decoded with it."""
    codec = codecs.lookup(name)
    decoder = webencodings.IncrementalDecoder(webencodings.Encoding(codec.name, codec), "strict")
    line, chunk = 1, b"."
    file.seek(0)
    while chunk:
        try:
            text = decoder.decode(chunk := file.read(2**20), final=not chunk)
        except UnicodeError as error:
            if isinstance(error, UnicodeDecodeError):
                line += error.object[: error.start].count(b"\n")
            raise EncodingError(f"Line {line} is not {decoder.encoding.name.upper()}.") from error
        if _STRAY_NUL.search(text.rstrip("\0")):
            raise EncodingError("It has NUL bytes, so it is not text, or is UTF-16 with no mark.")
        line += text.count("\n")
    file.seek(0)
    return str(_UNMARKED.get(decoder.encoding.name, name))
