"""A release of mlx-vlm as a git repository, and those of its statements that generate text."""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from harness.core.releases import find_release, source_files
from harness.engines.environments.git import REPOSITORY_VARIABLES
from harness.engines.mlx_vlm.spec import NOT_GENERATION
from harness.engines.spec import specs
from harness.jobs.pull_request.relevance import matches
from harness.jobs.pull_request.statements import Definition, Statement, statements_of

RELEASE = "0.8.6"
ARCHITECTURES = "Architectures"
# A file belongs to the first part that has a pattern for it.
PARTS = {
    "Caches": ("models/cache.py", "apc*", "*_cache.py", "kv_quant.py", "turboquant.py"),
    ARCHITECTURES: ("models/*/*",),
    "Code that models share": ("models", "kernels"),
    "Generation": ("generate", "sample_utils.py", "tokenizer_utils.py", "structured.py"),
    "The server": ("server",),
    "Speculative decoding": ("speculative",),
    "Tool parsers": ("tools",),
    "Convert": ("convert.py", "quant*", "fp8.py", "split_mtp.py"),
    "Loading, prompts and the rest": ("*",),
}


def repository(folder: Path, release: str = RELEASE) -> Path:
    """The release's source as one commit, whose id is the same every time."""
    [source] = source_files("mlx-vlm", release, ".").glob("mlx_vlm-*")
    shutil.copytree(source, folder)
    date = str(find_release("mlx-vlm", release).date)
    signed = {"NAME": "vlm-harness", "EMAIL": "none", "DATE": date}
    env = {name: value for name, value in os.environ.items() if name not in REPOSITORY_VARIABLES}
    env |= {f"GIT_{role}_{k}": v for role in ("AUTHOR", "COMMITTER") for k, v in signed.items()}
    for words in ("init -q -b main", "add -A", f"commit -q --no-gpg-sign -m {release}"):
        subprocess.run(["git", *words.split()], cwd=folder, env=env, check=True)
    return folder


def part_of(file: str) -> str:
    path = file.removeprefix("mlx_vlm/")
    return next(part for part, patterns in PARTS.items() if matches(patterns, path))


def in_scope(repo: Path) -> Iterator[tuple[str, list[Statement]]]:
    """By file, the statements inside functions. The others run whenever the file is imported."""
    for path in sorted(repo.glob("mlx_vlm/**/*.py")):
        file = path.relative_to(repo).as_posix()
        if not (matches((*NOT_GENERATION, "*/tests"), file) or specs()["mlx-vlm"].other_job(file)):
            inner = (one for one in statements_of(path.read_bytes()) if not one.at_import)
            yield file, [one for one in inner if not isinstance(one.node, Definition)]
