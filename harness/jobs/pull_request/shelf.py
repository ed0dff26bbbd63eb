"""Where a base's results are kept, and which paths tell it from the bases before it."""

import json
import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from datetime import datetime
from functools import cache
from pathlib import Path

from harness.core.cards import Card
from harness.core.engine import Setup
from harness.core.errors import HarnessError
from harness.core.files import cached, write_atomically
from harness.core.record import digest
from harness.engines.environments import checkouts
from harness.engines.environments.environments import environment
from harness.engines.registry import find_spec
from harness.jobs.pull_request.diff import Diff, fingerprint
from harness.jobs.pull_request.relevance import looks_inert
from harness.jobs.pull_request.uses import Code

_CONTENTS = "contents.json"
_MOST_OTHERS = 5  # the bases that were used last


class Shelf:
    """The cache's folder for one base, for an engine that is set up to run there."""

    def __init__(self, diff: Diff, setup: Setup) -> None:
        self.folder = cached("bases", diff.commit, lambda _: None, expires=True)
        self._base, self._is_followed = diff.base, bool(setup.measured)
        self.engine = setup.fingerprint()  # equal wherever a result may be carried over
        if self._is_followed:
            _contents(self.folder, self._base)
            with suppress(HarnessError):  # the checks say why it cannot be installed
                libraries = _libraries(setup.engine, setup.as_of, setup.packages)
                anywhere = setup.replace(engine=setup.name, as_of=None)
                self.engine = digest((anywhere.fingerprint(), diff.prefix, libraries))

    def own(self, key: str) -> list[Path]:
        """The oldest first."""
        return sorted(self.folder.glob(f"{key}-*.json"), key=_written)

    def others(self, key: str) -> Iterator[tuple[Path, frozenset[str]]]:
        """The files of other bases that this one lacks, each with the paths that differ there."""
        found = self.folder.parent.glob(f"*/{_CONTENTS}") if self._is_followed else ()
        folders = sorted({path.parent for path in found} - {self.folder}, key=_written)
        for other in reversed(folders[-_MOST_OTHERS:]):
            for path in other.glob(f"{key}-*.json"):
                changed = _changed(other, self.folder, self._base)
                if changed is not None and not (self.folder / path.name).exists():
                    yield path, changed


def _written(path: Path) -> float:
    with suppress(OSError):  # another run is trimming the cache
        return path.stat().st_mtime
    return 0


@cache
def _libraries(engine: str, as_of: datetime | None, packages: tuple[str, ...]) -> str:
    """By their versions. Each day has its own environment, but most days' are alike."""
    setup = Setup(engine=engine, card=Card(), as_of=as_of, packages=packages)
    package = find_spec(setup).package
    found = environment(package, setup) if package else None
    prefixes = (Path(sys.prefix), *([found.python.parents[1]] if found else ()))
    folders = [one for prefix in prefixes for one in prefix.glob("lib/*/site-packages")]
    folders += map(Path, found.env["PYTHONPATH"].split(":")) if found else ()
    installed = [sorted(one.name for one in folder.glob("*.dist-info")) for folder in folders]
    return digest((installed, checkouts.requirements(Path(setup.version or ""), ())))


@cache
def _contents(folder: Path, base: Path) -> dict[str, str]:
    """A digest for each file, and for the names in each folder, whose key ends in a slash."""
    with suppress(OSError, ValueError):
        return dict(json.loads((folder / _CONTENTS).read_bytes()))
    contents, listed = {}, defaultdict[str, set[str]](set)
    for path in checkouts.files(base):
        parts = path.relative_to(base).parts
        contents["/".join(parts)] = fingerprint(path)
        for depth, name in enumerate(parts):
            listed["".join(f"{one}/" for one in parts[:depth])].add(name)
    contents |= {name: digest(sorted(names)) for name, names in listed.items()}
    contents |= {name.removesuffix("/"): "a folder" for name in listed if name}
    write_atomically(folder / _CONTENTS, json.dumps(contents))
    return contents


@cache
def _changed(other: Path, own: Path, base: Path) -> frozenset[str] | None:
    """As `measuring/sitecustomize.py` writes paths. None if nothing can be carried over."""
    try:
        before = dict(json.loads((other / _CONTENTS).read_bytes()))
    except (OSError, ValueError):
        return None
    now, code = _contents(own, base), Code(base)
    changed = {name for name, _ in before.items() ^ now.items()}
    files = (name for name in changed if f"{name.rstrip('/')}/" not in before.keys() | now.keys())
    # Compiled code reads its files unseen, and a link hides which file was read.
    for name in filter(None, files):
        is_seen = name.endswith(".py") and not (base / name).is_symlink()
        if not (is_seen or looks_inert(base, name, code)):
            return None
    return frozenset(changed | {name.removesuffix(".py") for name in changed})
