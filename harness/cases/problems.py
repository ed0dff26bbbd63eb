"""Collecting everything that is wrong with an input, so that it can be fixed in one go."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from harness.core.errors import UsageError
from harness.core.stored import too_deep

_SHOWN = 100
_log = logging.getLogger("harness")


class Problems:
    def __init__(self) -> None:
        self._found: list[str] = []
        self._noted: set[str] = set()

    @property
    def count(self) -> int:
        return len(self._found)

    def add(self, where: object, cause: object) -> None:
        self._found.append(f"{where}: {cause}")

    @contextmanager
    def at(self, where: object) -> Iterator[None]:
        """Record bad input met in the block, and carry on after it."""
        try:
            yield
        except UsageError as error:
            self.add(where, error)
        except RecursionError:
            self.add(where, too_deep("It"))
        except OSError as error:
            self.add(where, f"Cannot read it: {error.strerror or error}.")

    def note(self, where: object, remark: str) -> None:
        """Warn of something that is no reason to stop, the first time that it is met."""
        if remark not in self._noted:
            self._noted.add(remark)
            _log.warning("%s", f"{str(where)!r}: {remark}")

    def raise_any(self) -> None:
        found = list(dict.fromkeys(self._found))
        if len(found) == 1:
            raise UsageError(found[0])
        if found:
            rest = [f"... and {len(found) - _SHOWN:,} more."] if len(found) > _SHOWN else []
            raise UsageError("\n  ".join([f"{len(found):,} problems:", *found[:_SHOWN], *rest]))
