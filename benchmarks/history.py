"""Finds known faults in real releases, and shows that the same checks pass where they are absent.

    python -m benchmarks.history [NAME...]

Prints a Markdown table. Exits with 1 if any verdict is a surprise, and 2 for an unknown name.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from harness.core import markdown
from harness.runs.store import load_run


@dataclass(frozen=True)
class Trial:
    """One check on one engine."""

    engine: str
    model: str
    check: str
    options: tuple[str, ...] = ()
    against: str = "none"

    def on(self, *versions: str) -> tuple["Trial", ...]:
        return tuple(replace(self, engine=f"{self.engine}@{version}") for version in versions)


@dataclass(frozen=True)
class Fault:
    name: str
    description: str
    reason: str  # a regular expression: a failure counts only if it is for this reason
    bad: tuple[Trial, ...]
    clean: tuple[Trial, ...] = ()


def by_release(
    name: str, description: str, reason: str, trial: Trial, *, bad: str, clean: str = ""
) -> Fault:
    return Fault(name, description, reason, trial.on(*bad.split()), trial.on(*clean.split()))


# llama.cpp as the reference gets the exact prompt, so no chat handler is involved.
EXACT_WIDE = Trial("mlx", "tiny-idefics3", "crosscheck/wide", against="llama-cpp@0.3.38")

FAULTS = (
    by_release(
        "llava-next-crash",
        "The second identical call crashes",
        r"Request 2 .*crashed: ValueError.*image_newline",
        Trial("mlx-vlm", "tiny-llava-next", "repeat/same-request"),
        bad="0.4.0",
        clean="0.4.1 0.6.0 0.8.6",
    ),
    by_release(
        "llava-second-image",
        "Image B after image A differs from a fresh B",
        r"\(image [B-E]\).* fresh process",
        Trial("llama-cpp", "tiny-llava", "swap/image-first"),
        bad="0.2.69 0.2.72",
        clean="0.2.64 0.2.73 0.3.38",
    ),
    by_release(
        "moondream-kv-cache",
        "The same request twice gives two answers",
        r"Request 2 \(image A\).* fresh process",
        Trial(
            "llama-cpp", "tiny-llava", "repeat/same-request", ("chat_handler=MoondreamChatHandler",)
        ),
        bad="0.2.69 0.2.72",
        clean="0.2.73 0.3.38",
    ),
    by_release(
        "llava-next-padding",
        "Tiles are merged without unpadding",
        r"image tokens stage.*confirmed",
        Trial("mlx-vlm", "tiny-llava-next", "crosscheck/wide", against="transformers"),
        bad="0.8.6",
    ),
    by_release(
        "server-penalty",
        "`repetition_penalty` changes nothing",
        r"repetition_penalty",
        Trial("mlx-vlm-server", "tiny-idefics3", "params/repetition_penalty"),
        bad="0.5.0",
        clean="0.4.4 0.6.0 0.8.6",
    ),
    by_release(
        "server-two-images",
        "Of two images only the last is seen",
        r"first of two images",
        Trial("mlx-vlm-server", "tiny-idefics3", "chat/two-images"),
        bad="0.4.4",
        clean="0.5.0 0.6.0 0.8.6",
    ),
    by_release(
        "server-stop",
        "`stop` is accepted and ignored",
        r"stop",
        Trial("mlx-vlm-server", "tiny-idefics3", "stream/stop"),
        bad="0.4.4 0.5.0 0.6.0 0.8.6",
    ),
    Fault(
        "doubled-tile",
        "llama.cpp encodes a one-tile image twice",
        r"image tokens stage",
        bad=(replace(EXACT_WIDE, check="crosscheck/one-tile"),),
        clean=(EXACT_WIDE,),
    ),
    Fault(
        "stray-space",
        "`MTMDChatHandler` puts a space after `User:`",
        r'prompt stage: after ".*User:" comes " <image>.*confirmed',
        bad=(Trial("llama-cpp@0.3.38", "tiny-idefics3", "crosscheck/wide", against="mlx"),),
        clean=(EXACT_WIDE,),
    ),
)


def run(trial: Trial) -> tuple[str, str]:
    """The check's status and reason, from the command line that a user would type."""
    command = [sys.executable, "-m", "harness", "run", "--engine", trial.engine]
    command += ["--model", trial.model, "--against", trial.against, "--check", trial.check]
    command += ["--scenario", trial.check.partition("/")[0], "--out", "out"]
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
            against = "" if trial.against == "none" else f" against `{trial.against}`"
            said = "" if word == "clean" else markdown.text(reason)
            cells = (title, f"`{trial.engine}`{against}", f"`{trial.check}`", word, said)
            print(f"| {' | '.join(cells)} |", flush=True)
            title = ""
    return int(surprises > 0)


if __name__ == "__main__":
    sys.exit(main())
