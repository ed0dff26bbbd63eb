"""Adds a kind of part, and requires mypy to name each place that must handle it. Run by lint."""

import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

ADDED = {
    "harness/core/request.py": (
        "Part = str | Image",
        "class Audio(Record):\n    digest: str\n\n\nPart = str | Image | Audio",
    ),
    "harness/core/plain.py": (
        "PlainPart = Union[str, PlainImage",
        'class PlainAudio(TypedDict):\n    kind: Literal["audio"]\n    name: str\n    data: bytes\n'
        "PlainPart = Union[str, PlainImage, PlainAudio",
    ),
}
PLACES = {
    "harness/core/request.py",  # what an engine must declare, and whose bytes are loaded
    "harness/engines/base.py",  # its plain form
    "harness/engines/workers/requests.py",  # how workers and the HTTP routes spell it
    "harness/jobs/reproduce/issue.py",
    "harness/jobs/reproduce/standalone.py",
    "harness/stack/tokenizer.py",
}


def main():
    with tempfile.TemporaryDirectory() as folder:
        cache = shutil.copytree(".mypy_cache", Path(folder, "cache"))
        command = [sys.executable, "-m", "mypy", "--cache-dir", cache]
        for name, (old, new) in ADDED.items():
            changed = Path(folder, Path(name).name)
            changed.write_text(Path(name).read_text().replace(old, new, 1))
            command += ["--shadow-file", name, changed]
        printed = subprocess.run(command, capture_output=True, text=True).stdout
    print(printed)
    missed = PLACES - set(re.findall(r"(?m)^(\S+?):\d+: error: .*Audio", printed))
    return f"A new kind of part gets past {', '.join(sorted(missed))}." if missed else 0


if __name__ == "__main__":
    sys.exit(main())
