"""What the readers of scripts share: unknown values, the calls found, and what they may use."""

import io
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath
from typing import Any, NamedTuple

from harness.core.errors import UsageError

MAX_PASTE_BYTES = 128 * 2**20  # the file, with the data of its images
MAX_CODE = 2**20  # characters of a script, without that data
MAX_MADE = 1024 * 2**20  # bytes that reading a script may make or copy, in all
MAX_STEPS = 300_000  # each expression and each visit to a value is one
MAX_DEPTH = 64

DOUBT = "?"
_PLAIN = (str, bytes, int, float, type(None))


@dataclass(frozen=True, eq=False)
class Unknown:
    """What only running the script would tell. It is an error once it is part of the request."""

    name: str  # how it was reached: "openai.OpenAI().chat"
    line: int
    cause: str = ""  # that of an earlier value, which this one was made from
    ending: str = ""  # of a string, if that is known: enough to tell a URL's route
    dumped: Any = None  # for JSON text, the value that it spells
    given: Any = None  # for a type or a field of a pydantic model, what its brackets hold

    @property
    def why(self) -> str:
        usual = f"{self.name} on line {self.line} cannot be known without running the script"
        return self.cause or f"{usual}. Write the value in its place."

    def onward(self) -> "Unknown":
        """For a value that is made from this one."""
        return Unknown(self.name, self.line, self.why)

    def as_doubt(self) -> "Unknown":
        """Stands in a list or a dictionary for changes that are not known."""
        return Unknown(DOUBT, self.line, self.why)


class Call(NamedTuple):
    """A request that a script makes. Its headers are left behind, and with them its key."""

    url: str
    body: Any
    line: int = 0


class Budget:
    """Ends the reading of a script whose values grow, or whose loops go on, without bound."""

    def __init__(self) -> None:
        self._steps = self._made = 0

    def spend(self, steps: int = 1, size: int = 0) -> None:
        self._steps += steps
        self._made += max(size, 0)
        if self._steps > MAX_STEPS:
            raise UsageError(f"It takes over {MAX_STEPS:,} steps to read. Paste only the request.")
        if size > MAX_PASTE_BYTES or self._made > MAX_MADE:
            raise UsageError(
                f"Its values grow past {MAX_PASTE_BYTES >> 20} MiB each or {MAX_MADE >> 20} MiB "
                "in all. Make them smaller."
            )

    def leaves(self, value: Any) -> list[Any]:
        """All that a value holds. A part that it holds twice is paid for twice."""
        found, size, pending = [], 0, [(value, 0)]
        while pending:
            one, depth = pending.pop()
            if depth > MAX_DEPTH:
                raise UsageError(f"It is nested more than {MAX_DEPTH} deep. Make it flatter.")
            if isinstance(one, dict | list | tuple):
                inner = [*one, *one.values()] if isinstance(one, dict) else one
                self.spend(len(inner))
                pending += [(item, depth + 1) for item in reversed(inner)]
            else:
                size += len(one) if isinstance(one, str | bytes) else 0
                found.append(one)
        self.spend(size=size)
        return found

    def unknown_in(self, value: Any, line: int) -> Unknown | None:
        """The first part that is not plain data."""
        for leaf in self.leaves(value):
            if not isinstance(leaf, _PLAIN):
                return leaf.onward() if isinstance(leaf, Unknown) else Unknown("An object", line)
        return None

    def joined(self, parts: list[str | Unknown]) -> str | Unknown:
        ending, unknown = [], None
        for part in parts:
            if isinstance(part, Unknown):
                ending, unknown = [part.ending], unknown or part.onward()
            else:
                ending.append(part)
        self.spend(size=sum(map(len, ending)))
        return replace(unknown, ending="".join(ending)) if unknown else "".join(ending)


def decoded(data: bytes | Unknown, line: int, budget: Budget) -> str | Unknown:
    if isinstance(data, Unknown):
        return data
    budget.spend(size=len(data))
    try:
        return io.TextIOWrapper(io.BytesIO(data), encoding="utf-8-sig").read()
    except UnicodeDecodeError:
        return Unknown("", line, f"The file on line {line} is not UTF-8. Save it as UTF-8.")


class Folder:
    """A stranger's script may name any file, so only those in the paste's own folder count."""

    def __init__(self, path: Path, budget: Budget) -> None:
        self._path, self._budget = path.resolve(), budget

    def find(self, name: str) -> Path | None:
        if len(name) > 4096:
            return None
        for path in (self._path / name, self._path / PureWindowsPath(name).name):
            with suppress(OSError, ValueError, RuntimeError):
                if path.resolve().is_relative_to(self._path) and path.is_file():
                    return path
        return None

    def read(self, name: str, line: int) -> bytes | Unknown:
        if (path := self.find(name)) is None:
            short = PureWindowsPath(name[-200:]).name
            cause = f"Line {line} reads {name!r:.200}. Put {short} beside this file."
            return Unknown("a file", line, cause)
        self._budget.spend(100, path.stat().st_size)
        return path.read_bytes()
