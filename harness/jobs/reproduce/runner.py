"""The part of `reproduce.py` that starts processes, gathers answers and sets the exit status."""

from __future__ import annotations

import argparse
import importlib
import io
import os
import signal
import subprocess
import sys
import tempfile
import traceback
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from harness.core.plain import Json
from harness.core.secrets import hidden, hidden_in_answer, how_to_give, revealed
from harness.core.text import printable, quoted
from harness.engines.workers import protocol
from harness.engines.workers.memory import footprint
from harness.judge.claims.claim import Context, Judgement, said
from harness.judge.judge import judge, load_claim

NOT_JUDGED = 3
_MISSING = 4  # a child lacks a file or the engine itself
FILES = ("weights", "gguf", "mmproj", "draft")
_MAY_LACK = (*FILES, "conversions")  # a process has None for what only the first one has
HERE = Path(sys.argv[0]).resolve().parent


class Case(NamedTuple):
    processes: list[Json]
    claims: list[Json]
    context: Json
    recorded: dict[int, Json]  # exchanges that are not asked for again, by request number
    engine: Json  # the worker's class, and its settings
    time_limit: float
    defaults: Json  # for what a request leaves out


class Fields:
    """A record's JSON, read by attribute as the judge reads the record, which needs pydantic."""

    tool_calls, top, arguments = (), (), "{}"  # the defaults that are not None

    def __init__(self, fields: Json) -> None:
        vars(self).update({name: _wrapped(value) for name, value in fields.items()})

    def __getattr__(self, name: str) -> Any:
        """For a field that was left out."""
        if name == "answer":
            return self.generation
        return Fields({}) if name == "trace" else None


def _wrapped(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return [*map(_wrapped, value)]
    return Fields(value) if isinstance(value, dict) else value


def judged(claims: list[Json], exchanges: list[Json], context: Context) -> Judgement:
    records = _wrapped([{"engine": context.engine} | one for one in exchanges])
    return judge([load_claim(claim, records) for claim in claims], context)[0]


def main(case: Case) -> int:
    parser = argparse.ArgumentParser(description="The top of this file says what it shows.")
    parser.add_argument("--tries", type=int, default=1, help="for a fault that shows sometimes")
    parser.add_argument(
        "--set", action="append", default=[], metavar="KEY=VALUE", help="replace an ENGINE value"
    )
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    os.environ.setdefault("MLX_ENABLE_TF32", "0")  # as in the run that it reproduces
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        if arguments.child:
            process = case.processes[int(arguments.child[0])]
            changed = dict(pair.split("=", 1) for pair in arguments.set)
            engine = case.engine | process.get("engine", {}) | changed
            engine = {k: v for k, v in engine.items() if v is not None or k not in _MAY_LACK}
            answer_all(engine, process["steps"], case.defaults, Path(arguments.child[1]))
            return 0
        for _ in range(max(arguments.tries, 1)):
            exchanges = dict(case.recorded)
            for number in range(len(case.processes)):
                exchanges.update(run_process(case, number))
            ordered = [exchanges[number] for number in sorted(exchanges)]
            status, reason = judged(case.claims, ordered, Context(**case.context))[:2]
            if status != "pass":
                break
    except Exception:
        traceback.print_exc()  # and not Python's own status, 1, which means the fault here
        return NOT_JUDGED
    verdict = {"pass": "OK", "fail": "FAULT"}.get(status, "NOT JUDGED")
    print(f"{verdict}: {printable(hidden(reason)) or 'the fault does not show'}")
    return {"pass": 0, "fail": 1}.get(status, NOT_JUDGED)


def run_process(case: Case, number: int) -> dict[int, Json]:
    """The exchanges of one new process, by request number."""
    requests = [request for step in case.processes[number]["steps"] for request in step]
    print(f"Process {number + 1}", flush=True)
    with tempfile.TemporaryDirectory() as folder, tempfile.TemporaryFile() as log:
        results = Path(folder, "results")
        command = [sys.executable, *sys.argv, "--child", str(number), str(results)]
        child = subprocess.Popen(command, stdout=log, stderr=log, start_new_session=True)
        try:
            status = child.wait(case.time_limit * (len(requests) + 1))
            lost = {"kind": "crashed", "message": f"the process ended with status {status}"}
        except subprocess.TimeoutExpired:
            lost = {"kind": "hung", "message": "the time limit passed"}
        finally:
            with suppress(OSError):
                os.killpg(child.pid, signal.SIGKILL)  # with any server that it started
            child.wait()
        log.seek(0)
        print(hidden(log.read().decode(errors="replace")), end="", file=sys.stderr)
        if not results.exists():
            # A mode is tried only where the plain way loads, so then this is the fault.
            is_mode = "mode" in requests[0]["request"] and child.returncode != _MISSING
            kind = "crashed" if is_mode else "unreachable"
            lost = {"kind": kind, "message": "the engine did not load; see above"}
        lines = results.read_bytes().splitlines() if results.exists() else []
    exchanges = {}
    for place, request in enumerate(requests):
        reply: Json = {"failure": {**lost, "fatal": True}}
        if place < len(lines):
            reply = hidden_in_answer(protocol.decode(lines[place]))
        if failure := reply.get("failure"):
            shown = f"{failure['kind']}: {quoted(hidden(failure['message']), 300)}"
        else:
            shown = f"answered: {quoted(said(_wrapped(reply)), 300)}"
        print(f"  {quoted(request['label'], 100)} {shown}")
        exchanges[request["number"]] = {**reply, "label": request["label"]}
    return exchanges


def answer_all(engine: Json, steps: list[list[Json]], defaults: Json, results: Path) -> None:
    """In a new process: load the engine, send each step, and write one reply a line."""
    engine = revealed(engine | ({"command": [], "env": {}} if engine.get("url") else {}))
    if advice := how_to_give(engine):
        print(advice)
        sys.exit(_MISSING)
    for name in filter(engine.__contains__, FILES):
        engine[name] = str((HERE / Path(engine[name]).expanduser()).resolve())
        if not Path(engine[name]).exists():
            print(f"{engine[name]} is missing. The top of this script says how to get it.")
            sys.exit(_MISSING)
    module, _, name = engine.pop("worker").partition(":")
    try:
        load = getattr(importlib.import_module(module), name)
    except ImportError:
        traceback.print_exc()
        sys.exit(_MISSING)
    for step_number, command in enumerate(engine.pop("conversions", ())):
        values = engine | {
            "python": sys.executable,
            "out": results.with_name(f"model-{step_number}"),
        }
        subprocess.run([protocol.filled(word, values) for word in command], check=True)
        engine["weights"] = str(values["out"])
    worker = load(engine)
    with results.open("wb", buffering=0) as file:
        for step in steps:
            requests = [_whole(one["request"], defaults) for one in step]
            try:
                probe = defaults["probe"] | step[0].get("probe", {})
                if len(step) == 1:
                    replies = [worker.reply(requests[0], probe)]
                else:
                    replies = worker.many("overlap", requests)
            except Exception as error:
                replies = [protocol.failure(error)] * len(step)
            memory = footprint(getattr(worker, "pid", os.getpid()))
            file.writelines(protocol.encode({**reply, "memory": memory}) for reply in replies)


def _whole(request: Json, defaults: Json) -> Json:
    """With its images read, and the values that it leaves out."""

    def loaded(part: Any) -> Any:
        if isinstance(part, str):
            return part
        described = {name: value for name, value in part.items() if name != "file"}
        return defaults["part"] | described | {"data": (HERE / part["file"]).read_bytes()}

    messages = [
        defaults["message"] | one | {"parts": list(map(loaded, one["parts"]))}
        for one in request["messages"]
    ]
    sampling = defaults["request"]["sampling"] | request.get("sampling", {})
    return {**defaults["request"], **request, "messages": messages, "sampling": sampling}
