"""The harness's own share of a default run: `python -m benchmarks.overhead [MODEL]`."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from harness.core.cards import DEFAULT_MODEL
from harness.runs.store import load_run

LIMIT = 0.05


def main() -> None:
    model = sys.argv[1] if len(sys.argv) > 1 else DEFAULT_MODEL
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "harness", "run", "--model", model, "--out", "."]
        began = time.perf_counter()
        subprocess.run(command, cwd=folder, stdout=subprocess.DEVNULL, check=False)
        wall = time.perf_counter() - began
        engines = load_run(Path(folder)).engine_seconds
    share = 1 - engines / wall
    print(f"A default run on {model}: {wall:.1f} s, of which engines took {engines:.1f} s.")
    print(f"The harness's own share: {share:.1%} (target: under {LIMIT:.0%})")


if __name__ == "__main__":
    main()
