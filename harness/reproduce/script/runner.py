"""The part of a standalone script that starts processes, gathers answers and sets the status."""

from __future__ import annotations

import argparse
import contextlib
import io
import json
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from harness.claims.judge import Json, judge_all, show

NOT_JUDGED = 3


class Case(NamedTuple):
    model: Json
    processes: list[Json]
    claims: list[Json]
    recorded: dict[int, Json]  # outcomes that are not asked for again, by request number
    time_limit: float


def main(case: Case, load: Callable[[Json], Any]) -> int:
    parser = argparse.ArgumentParser(description="The top of this file says what it shows.")
    parser.add_argument("--tries", type=int, default=1, help="for a fault that shows sometimes")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="replace a MODEL value"
    )
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.child:
            process = case.processes[int(arguments.child[0])]
            changed = dict(pair.split("=", 1) for pair in arguments.set)
            answer_all(
                load,
                process,
                case.model | process.get("model", {}) | changed,
                Path(arguments.child[1]),
            )
            return 0
        for _ in range(max(arguments.tries, 1)):
            outcomes = dict(case.recorded)
            for number in range(len(case.processes)):
                outcomes.update(run_process(case, number))
            status, reason, _ = judge_all(case.claims, [outcomes[n] for n in sorted(outcomes)])
            if status != "pass":
                break
    except Exception:
        traceback.print_exc()  # and not Python's own status, 1, which means the fault here
        return NOT_JUDGED
    verdict = {"pass": "OK", "fail": "FAULT"}.get(status, "NOT JUDGED")
    print(f"{verdict}: {''.join(c if c.isprintable() else '?' for c in reason)}")
    return {"pass": 0, "fail": 1}.get(status, NOT_JUDGED)


def run_process(case: Case, number: int) -> dict[int, Json]:
    """The outcomes of one new process, by request number."""
    requests = [request for step in case.processes[number]["steps"] for request in step]
    print(f"Process {number + 1}", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        results = Path(folder, "results")
        command = [sys.executable, *sys.argv, "--child", str(number), str(results)]
        child = subprocess.Popen(command, stdout=sys.stderr, start_new_session=True)
        try:
            status = child.wait(case.time_limit * (len(requests) + 1))
            lost = {"failure": "crashed", "message": f"the process ended with status {status}"}
        except subprocess.TimeoutExpired:
            lost = {"failure": "hung", "message": "the time limit passed"}
        finally:
            with contextlib.suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)  # with any server that it started
            child.wait()
        if not results.exists():
            lost = {"failure": "unreachable", "message": "the engine did not load; see above"}
        lines = results.read_text().splitlines() if results.exists() else []
    outcomes = {}
    for place, request in enumerate(requests):
        outcome = json.loads(lines[place]) if place < len(lines) else lost
        told = outcome.get("failure", "answered")
        text = show(outcome.get("message", outcome.get("text")), 300)
        print(f"  {show(request['label'])} {told}: {text}", flush=True)
        outcomes[request["number"]] = {**outcome, "label": request["label"]}
    return outcomes


def answer_all(load: Callable[[Json], Any], process: Json, model: Json, results: Path) -> None:
    engine = load(model)
    with results.open("w") as file:
        for step in process["steps"]:
            try:
                outcomes = engine.overlap(step) if len(step) > 1 else [engine.ask(step[0])]
            except Exception as error:
                traceback.print_exc()
                message = f"{type(error).__name__}: {error}"
                outcomes = [{"failure": "crashed", "message": message, "alive": True}] * len(step)
            memory = resident(engine.pid)
            for outcome in outcomes:
                print(json.dumps({**outcome, "memory": memory}), file=file, flush=True)


def resident(pid: int | None) -> int | None:
    with contextlib.suppress(OSError, ValueError, subprocess.CalledProcessError):
        if sys.platform == "linux":
            pages = Path(f"/proc/{pid}/statm").read_text().split()[1]
            return int(pages) * os.sysconf("SC_PAGE_SIZE")
        return int(subprocess.check_output(["ps", "-o", "rss=", "-p", str(pid or 0)])) * 1024
    return None
