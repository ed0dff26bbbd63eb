"""Finds known faults in real releases, and shows that the same checks pass where they are absent.

    python -m benchmarks.history [NAME...]

Prints a Markdown table. Exits with 1 if any verdict is a surprise, and 2 for an unknown name.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.known_faults import FAULTS, Fault, Trial
from harness.core import markdown
from harness.jobs.run.store import load_run


def run(trial: Trial) -> tuple[str, str]:
    """The check's status and reason, from the command line that a user would type."""
    command = [sys.executable, "-m", "harness", "run", "--engine", trial.engine]
    command += ["--model", trial.model, "--check", trial.check]
    command += ["--against", trial.against] if trial.against else []
    command += ["--scenario", trial.check.partition("/")[0], "--out", "out"]
    command += ["--time-limit", "120"]  # one of the faults is a hang
    command += [word for option in trial.options for word in ("--engine-option", option)]
    # In a folder of its own, so that this project's harness.toml does not apply.
    with tempfile.TemporaryDirectory() as folder:
        done = subprocess.run(command, cwd=folder, capture_output=True, text=True)
        record = Path(folder, "out", "run.json")
        checks = load_run(record).checks if record.is_file() else ()
    if not checks:
        return "error", done.stderr.strip().rpartition("\n")[2]
    check = next((check for check in checks if check.id == trial.check), checks[0])
    return (check.status if check.id == trial.check else "error"), check.reason


def verdict(fault: Fault, trial: Trial, status: str, reason: str) -> tuple[str, bool]:
    """In words, and whether it is the expected one."""
    if trial in fault.bad and status in ("fail", "known") and re.search(fault.reason, reason):
        return "found", True
    if trial in fault.clean and status == "pass":
        return "clean", True
    return f"**surprise** ({status})", False


def main() -> int:
    parser = argparse.ArgumentParser(description="Find known faults in real releases.")
    names = [fault.name for fault in FAULTS]
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(names))
    wanted = parser.parse_args().names or names
    for name in sorted(set(wanted) - set(names)):
        parser.error(f"Unknown fault {name!r}. Choose from {', '.join(names)}.")
    print("| Fault | Release | Check | Verdict | Reason |\n|---|---|---|---|---|")
    surprises = 0
    for fault in (fault for fault in FAULTS if fault.name in wanted):
        title = f"{fault.description} (`{fault.name}`)"
        for trial in (*fault.bad, *fault.clean):
            status, reason = run(trial)
            word, expected = verdict(fault, trial, status, reason)
            surprises += not expected
            against = "" if trial.against in (None, "none") else f" against `{trial.against}`"
            said = "" if word == "clean" else markdown.text(reason)
            cells = (title, f"`{trial.engine}`{against}", f"`{trial.check}`", word, said)
            print(f"| {' | '.join(cells)} |", flush=True)
            title = ""
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
