"""Which changed files may matter to what an engine generates."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path, PurePosixPath

from harness.engines.spec import Spec
from harness.jobs.pull_request.imports import Imports
from harness.jobs.pull_request.uses import Code

_FOR_PEOPLE = re.compile(
    r"(^|/)((README|CHANGELOG|CONTRIBUTING)(\.\w+)?\.(md|rst|txt)|LICENSE[^/]*|CITATION\.cff"
    r"|harness\.toml|noxfile\w*\.py|mkdocs\.yml|[^/]*\.pyc)$|^\.harness/"
)
_TESTS = re.compile(r"(^|/)(\.[^/]*|tests?|[^/]*\.egg-info|test_[^/]*\.py|conftest\.py)(/|$)")
_ASIDE = re.compile(r"(^|/)(docs?|examples|benchmarks|reports)(?=/)")
_PROSE, _PICTURES = (".md", ".rst"), (".ipynb", ".png", ".jpg", ".jpeg", ".gif", ".svg")


def looks_inert(root: Path, name: str, code: Code) -> bool:
    """Docs, tests and the like, unless they lie where a template would, or the code names them."""
    if _FOR_PEOPLE.search(name):
        return True
    if _TESTS.search(name):
        return name.endswith(".py") or not code.naming(name)
    if folder := _ASIDE.search(name):
        is_imported = in_package(root, name[: folder.end()])
        return not (is_imported if name.endswith(".py") else code.naming(name))
    if name.endswith(_PROSE) and in_package(root, name):
        return False
    return name.endswith(_PROSE + _PICTURES) and not code.naming(name)


def in_package(root: Path, name: str) -> bool:
    return any((root / one / "__init__.py").exists() for one in PurePosixPath(name).parents[:-1])


def matches(patterns: Iterable[str], name: str) -> bool:
    """A pattern stands for a file, or for a folder with all that it holds."""
    paths = [name, *map(str, PurePosixPath(name).parents[:-1])]
    cleaned = (str(PurePosixPath(one.replace("\\", "/").strip("/"))) for one in patterns)
    return any(fnmatchcase(path, pattern) for pattern in cleaned for path in paths)


def other_jobs(files: Iterable[str], spec: Spec, code: Code) -> dict[str, str]:
    """The job of each file that is out of scope. What a model in scope borrows is not."""
    jobs = {file: job for file in files if (job := spec.other_job(file))}
    # An engine's shared code imports every job, so only its neighbours' imports are followed.
    folders = {PurePosixPath(file).parents[1] for file in jobs if file.count("/") > 2}
    beside = {f for f in code.texts if f.count("/") > 2 and PurePosixPath(f).parents[1] in folders}
    in_scope = (file for file in beside if not spec.other_job(file))
    borrowed = Imports(code, ()).reached_from(in_scope, through=beside)
    return {file: job for file, job in jobs.items() if file not in borrowed}
