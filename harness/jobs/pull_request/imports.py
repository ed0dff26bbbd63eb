"""Which files and architectures may reach a change, by their imports and the names that they use.

It goes by the text alone, since parsing a large engine takes longer than running a twin. What it
finds is a guess, which coverage then confirms.
"""

import math
import re
from collections import defaultdict
from collections.abc import Iterable
from functools import cache, cached_property
from pathlib import PurePosixPath

from harness.jobs.pull_request.statements import Edit
from harness.jobs.pull_request.uses import Code
from harness.jobs.pull_request.words import callers_of, outer_names, words_near

_IMPORT = re.compile(
    r"^[ \t]*(?:from +(\.*)([\w.]*) +import +(\([^)]*\)|.*)|import +([\w., ]+))", re.MULTILINE
)
_DRAFTER = re.compile(r"_(mtp|assistant|dflash|dspark)$")  # it runs beside what it names
_MOST_NAMESAKES = 2


class Imports:
    def __init__(self, code: Code, architectures: Iterable[str]) -> None:
        self._code, self._names = code, {_bare(name): name for name in architectures}
        self.owner, self._imported = cache(self._owner), cache(self._read)

    def reached_from(self, files: Iterable[str], through: set[str] | None = None) -> set[str]:
        """With all that they import at any time, by way of any file or of those in `through`."""
        todo = [*files]
        found = set(todo)
        for file in todo:
            new = self._imported(file) - found
            todo += new if through is None else new & through
            found |= new
        return found

    def borrowers(self, file: str) -> list[str]:
        """The other architectures that import the file, those that do so directly first."""
        todo, found = [file], dict[str, None]()
        for one in todo:
            todo += [other for other in self._importers[one] if other not in todo]
        for owner in map(self.owner, todo):
            found |= {owner: None} if owner and owner != self.owner(file) else {}
        return [*found]

    def likely(self, file: str, edit: Edit | None) -> list[str]:
        """The architectures that may run the change, the likeliest first."""
        borrowers = self.borrowers(file)
        if edit is None:
            return borrowers
        names, near = outer_names(edit), words_near(self._code, file, edit)
        named = [name for name in self._texts if name in near and name != self.owner(file)]
        if self.owner(file):
            users = borrowers
        else:
            names |= callers_of(self._code, file, names)
            using = {one for name in names for one in self._holding(name)}
            users = [one for one in borrowers if one in using] + sorted(using - {*borrowers})
            users = users if file in self._below_architectures else []
        scores: dict[str, float] = defaultdict(float)
        telling = sorted(word for word in names | near if len(word) > 1)
        for word in telling if users else ():
            for one in (holding := self._holding(word)):
                scores[one] += math.log(len(self._texts) / len(holding)) * (1 + 2 * (word in names))
        ranked = sorted(users, key=lambda one: -round(scores[one], 6))
        return [*dict.fromkeys((*named, *self.namesakes(file)[:_MOST_NAMESAKES], *ranked))]

    def namesakes(self, file: str) -> list[str]:
        """Shared code named like a kind of model, as diffusion.py is, may serve only that kind."""
        kind = PurePosixPath(file).stem.partition("_")[0]
        found = [name for name in self._texts if kind in name.split("_")]
        return sorted(found) if len(found) > 1 and not self.owner(file) else []

    @cached_property
    def _below_architectures(self) -> set[str]:
        return self.reached_from(filter(self.owner, self._code.texts))

    def _holding(self, word: str) -> list[str]:
        whole = re.compile(rf"{re.escape(word)}\b(?<!\w{re.escape(word)})")
        return [name for name, text in self._texts.items() if whole.search(text)]

    @cached_property
    def _texts(self) -> dict[str, str]:
        """By architecture."""
        texts = defaultdict(list)
        for file, text in self._code.texts.items():
            texts[self.owner(file)].append(text)
        return {name: "\n".join(own) for name, own in texts.items() if name}

    @cached_property
    def _importers(self) -> dict[str, list[str]]:
        """Among the architectures' files."""
        found = defaultdict(list)
        for file in filter(self.owner, self._code.texts):
            for imported in self._imported(file):
                found[imported].append(file)
        return found

    def _owner(self, file: str) -> str | None:
        """By a folder's name, or else the file's. Projects write qwen3_vl, qwen3-vl and qwen3vl."""
        path = PurePosixPath(file)
        parts = (_bare(_DRAFTER.sub("", one)) for one in (*path.parent.parts, path.stem))
        return next((self._names[part] for part in parts if part in self._names), None)

    def _read(self, file: str) -> frozenset[str]:
        texts, modules = self._code.texts, list[tuple[str, ...]]()
        for dots, source, names, plain in _IMPORT.findall(texts.get(file, "")):
            start = PurePosixPath(file).parts[: -len(dots)] if dots else ()
            module = (*start, *filter(None, source.split(".")))
            modules += [module, *((*module, name) for name in re.findall(r"\w+", names))]
            modules += [tuple(name.split(".")) for name in re.findall(r"[\w.]+", plain)]
        return frozenset(
            path
            for module in map("/".join, modules)
            for root in ("", "src/")
            for path in (f"{root}{module}.py", f"{root}{module}/__init__.py")
            if path in texts
        )


def _bare(name: str) -> str:
    return re.sub(r"[-_]", "", name.lower())
