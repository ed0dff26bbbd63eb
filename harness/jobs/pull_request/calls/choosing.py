"""Which of the engine's tests may reach a change, by the words that they share with it."""

import ast
import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PurePosixPath

from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.statements import Function
from harness.jobs.pull_request.uses import Code
from harness.jobs.pull_request.words import callers_of, outer_names, words_around, words_near

BUDGET, MOST = 40, 160  # tests for each changed file, and in all
_NAMED, _NEAR, _AROUND = 6, 3, 1  # the weight of a word, by where the change has it


def likely_tests(diff: Diff, code: Code, pattern: str, files: list[str]) -> dict[str, list[str]]:
    """By test file. Those of either side count, since a change may add and delete them."""
    words: dict[tuple[str, str], set[str]] = {}
    for root in (diff.base, diff.checkout):
        for path in sorted(root.glob(pattern)):
            name, text = path.relative_to(root).as_posix(), path.read_text("utf-8", "replace")
            is_same = root == diff.checkout and name not in diff.aside
            if not is_same and any(_module(file) in text for file in files):
                words |= {(name, test): own for test, own in tests_in(path)}
    counts, best = Counter(word for own in words.values() for word in own), Counter[object]()
    for file in files:
        edit, module = diff.edits[file], _module(file)
        named = {module, *(one.name.rpartition(".")[2] for one in (*edit.come, *edit.went))}
        weights = dict.fromkeys(words_around(code, file, edit), _AROUND)
        near = words_near(code, file, edit) | callers_of(code, file, outer_names(edit))
        weights |= dict.fromkeys(near, _NEAR) | dict.fromkeys(named | outer_names(edit), _NAMED)
        scores = Counter[object]()
        for key, own in words.items():
            shared = sorted(own & weights.keys()) if module in own else ()
            scores[key] = round(
                sum(weights[w] * math.log(2 * len(words) / counts[w]) for w in shared)
            )
        best |= Counter(dict(scores.most_common(BUDGET)))
    chosen, found = dict(best.most_common(MOST)), defaultdict(list)
    for name, test in filter(chosen.__contains__, words):
        found[name].append(test)
    return found


def tests_in(path: Path) -> Iterator[tuple[str, set[str]]]:
    """Each with its words: its own, its set-up's, and those of the helpers and imports it uses."""
    with suppress(OSError, SyntaxError, ValueError):
        lines = (source := path.read_text("utf-8")).split("\n")

        def words(node: ast.stmt) -> set[str]:
            return set(re.findall(r"\w+", " ".join(lines[node.lineno - 1 : node.end_lineno])))

        top, meanings = ast.parse(source).body, dict[str, set[str]]()
        for node in top:
            if isinstance(node, ast.Import | ast.ImportFrom):
                for one in node.names:
                    origin = f"{getattr(node, 'module', '')} {one.name}"
                    meanings[one.asname or one.name] = set(re.findall(r"\w+", origin))
            elif isinstance(node, Function) and not _is_test(node):
                meanings[node.name] = words(node)
        for node in top:
            members = node.body if isinstance(node, ast.ClassDef) else [node]
            shared = {word for one in members if not _is_test(one) for word in words(one)}
            prefix = f"{node.name}::" if isinstance(node, ast.ClassDef) else ""
            for test in (one for one in members if isinstance(one, Function) and _is_test(one)):
                own = words(test) | shared
                for _ in range(2):
                    own = own.union(*(meanings[word] for word in own & meanings.keys()))
                yield prefix + test.name, own


def _is_test(node: ast.stmt) -> bool:
    return isinstance(node, Function) and node.name.startswith("test")


def _module(file: str) -> str:
    """The word by which a test imports it: that of its package or, at the top, its own."""
    path = PurePosixPath(file)
    return path.parent.name if len(path.parts) > 2 else path.stem
