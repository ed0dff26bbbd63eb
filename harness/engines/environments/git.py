"""Reading a git repository. No checkout, work tree, ref or index of the user's changes."""

import os
import re
import subprocess
from datetime import datetime
from functools import partial
from pathlib import Path

from harness.core.engine import StartError
from harness.core.errors import UnavailableError

# A git hook exports these. Left set, they would make our checkouts change the user's repository.
REPOSITORY_VARIABLES = (
    *("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_OBJECT_DIRECTORY"),
    *("GIT_ALTERNATE_OBJECT_DIRECTORIES", "GIT_PREFIX"),
)


def commit_of(repo: Path, name: str) -> str:
    """Empty if the name is no commit's."""
    return git(
        repo,
        "rev-parse",
        "--verify",
        "--quiet",
        "--end-of-options",
        f"{name}^{{commit}}",
        check=False,
    )


def clone(repo: Path, commit: str, tree: Path) -> None:
    git(repo, "clone", "--quiet", "--shared", "--no-checkout", str(repo), str(tree))
    # What the user's clone lacks comes from its origin, since fetching into it would write to it.
    origin = git(repo, "remote", "get-url", "origin", check=False)
    # The clone is cached, so a token in that URL is given to each command and never written.
    found = re.match(r"(https?://)[^/]*@([^/]*/)", origin)
    login = f"url.{found[0]}.insteadOf={found[1]}{found[2]}" if found else ""
    online = partial(git, tree, setting=login)
    if origin:
        url = found[1] + origin[found.start(2) :] if found else origin
        git(tree, "config", "remote.origin.url", url)
    if git(repo, "config", "--bool", "remote.origin.promisor", check=False) == "true":
        git(tree, "config", "remote.origin.promisor", "true")
    # A clone of a shallow repository gets only what its branches reach.
    for source in (str(repo), "origin"):
        if not commit_of(tree, commit):
            online("fetch", "--quiet", "--depth=1", source, commit, check=source == "origin")
    online("checkout", "--quiet", "--detach", commit)
    for entry in git(tree, "ls-tree", "-r", "-z", commit).split("\0"):
        fields, _, path = entry.partition("\t")
        if fields.startswith("160000"):
            pinned, local = fields.split()[2], repo / path
            # The user's own copy of a submodule saves a download for every commit.
            if (local / ".git").exists():
                clone(local, pinned, tree / path)
            else:
                online("submodule", "update", "--init", "--recursive", "--", path)


def git(
    folder: Path, *arguments: str, given: str = "", setting: str = "", check: bool = True
) -> str:
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    settings = ["-c", setting] if setting else []
    try:
        done = subprocess.run(
            ["git", "-C", str(folder), "-c", f"core.hooksPath={os.devnull}", *settings, *arguments],
            input=given,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            env=env | {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0"},
            check=False,
        )
    except FileNotFoundError as error:
        raise UnavailableError("This needs git, which is not on PATH. Install it.") from error
    if done.returncode and check:
        last = done.stderr.strip().rpartition("\n")[2]
        raise StartError(f"git {arguments[0]} failed: {last}", done.stderr)
    return "" if done.returncode else done.stdout.rstrip("\n")


def commit_date(checkout: Path, revision: str) -> datetime:
    shown = git(checkout, "show", "-s", "--no-show-signature", "--format=%cI", revision)
    return datetime.fromisoformat(shown)
