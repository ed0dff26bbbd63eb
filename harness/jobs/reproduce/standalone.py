"""Writing `reproduce.py`: the case as data, and below it the code that runs and judges it."""

import pprint
import re
import shutil
import textwrap
from dataclasses import asdict
from pathlib import Path

from harness.core.engine import Setup
from harness.core.errors import UsageError
from harness.core.files import write_atomically
from harness.core.generation import Exchange, Probe
from harness.core.plain import Json
from harness.core.request import Image, Request, user
from harness.core.secrets import how_to_give
from harness.core.text import printable
from harness.engines.http.engine import client_settings
from harness.engines.http.flags import variables
from harness.engines.registry import find_recipe
from harness.engines.spec import WorkerRecipe
from harness.jobs.reproduce.embedding import LOADER, PREFIX, embed, embedded_name
from harness.jobs.reproduce.needs import MODEL_FOLDER, install_command, needs_of
from harness.judge.claims.soundness import NEEDS_JSONSCHEMA, FitsSchema
from harness.judge.evidence import context_of, labelled
from harness.results.evidence import processes as processes_of
from harness.results.evidence import shows_in_requests
from harness.results.reproduction import Reproduction
from harness.results.run import Tested

SCRIPT_FILE = "reproduce.py"
INPUTS_FOLDER = "inputs"
_JUDGED = {"label", "engine", "generation", "failure", "memory"}  # of an exchange
_SERVER = "harness.jobs.reproduce.server:Server"


def write_script(reproduction: Reproduction, folder: Path) -> list[str]:
    """Write the script, and a twin's files. Returns paragraphs on what it needs in order to run."""
    tested, check = reproduction.tested, reproduction.check
    exchanges = labelled(check.evidence.exchanges)
    # A reference's answers stand as recorded, and so does what could never be sent.
    recorded = {
        index: one.model_dump(include=_JUDGED, exclude_defaults=True)
        for index, one in enumerate(exchanges)
        if one.engine != check.engine or (one.failure and one.failure.kind == "unsupported")
    }
    engines: dict[str, Json] = {}  # by how a process is started
    setups, modes = [], tested.info.modes if tested.info else {}
    processes = []
    for steps in processes_of(check.evidence):
        sent = [[_sent(exchanges[i], i) for i in step] for step in steps if step[0] not in recorded]
        setup = tested.setup.for_request(exchanges[steps[0][0]].request, modes)
        if sent:
            if (key := setup.fingerprint()) not in engines:
                suffix = f"-{len(engines) + 1}" if engines else ""
                engines[key] = _engine(tested, setup, folder, MODEL_FOLDER + suffix)
                setups.append(setup)
            first = next(iter(engines.values()))
            changed = {name: v for name, v in engines[key].items() if v != first.get(name)}
            changed |= dict.fromkeys(first.keys() - engines[key].keys())
            processes.append({"steps": sent} | ({"engine": changed} if changed else {}))
    engine = next(iter(engines.values()), {})
    data = {
        "PROCESSES": processes,
        "CLAIMS": [claim.model_dump(exclude_defaults=True) for claim in check.evidence.claims],
        "CONTEXT": context_of(check.engine, tested.card, check.evidence.expected)._asdict(),
        "RECORDED": recorded,
        "ENGINE": engine,
        "TIME_LIMIT": tested.setup.time_limit,
        "DEFAULTS": _defaults(engine) | {"probe": asdict(Probe())},
    }
    edges = [setup.card.longest_edge for setup in setups if setup.card.longest_edge]
    scripted = [setup for setup in setups if setup.card.script]
    needs = needs_of(tested.replace(setup=scripted[0]) if scripted else tested, engine, edges)
    if any(claim.kind == FitsSchema.kind for claim in check.evidence.claims):
        needs.append(f"{NEEDS_JSONSCHEMA}.")
    needs += filter(None, [how_to_give([engine, processes])])
    if not shows_in_requests(check, tested.card):
        data["CLAIMS"] = []
        needs.append(
            "The answers alone do not decide this check, so the script prints them and exits "
            "with 3. 'harness replay' on this folder judges it."
        )
    write_atomically(folder / SCRIPT_FILE, _source(reproduction, data, needs))
    return needs


def input_file(image: Image) -> str:
    """Where a reproduction keeps an image under a name that a person can open and attach."""
    ending = re.search(r"\.([A-Za-z0-9]{1,8})\Z", image.name)
    stem = re.sub(r"\W+", "-", image.label, flags=re.ASCII)[:24] or "image"
    return f"{INPUTS_FOLDER}/{stem}-{image.digest[:8]}.{ending[1].lower() if ending else 'png'}"


def _defaults(engine: Json) -> Json:
    """A plug-in's worker has its own, and that of another commit would refuse ours."""
    is_embedded = engine.get("worker", "").startswith(PREFIX)
    request = Request(messages=()).model_dump(mode="json")
    return {
        "request": request if is_embedded else {"sampling": {}},
        "message": user().model_dump(mode="json") if is_embedded else {},
        "part": Image(digest="0").model_dump(include={"kind", "name"}) if is_embedded else {},
    }


def _sent(exchange: Exchange, index: int) -> Json:
    request = exchange.request.model_dump(mode="json", exclude_defaults=True)
    request |= exchange.request.model_dump(include=request.keys() & {"tools", "response_format"})
    for message, fields in zip(exchange.request.messages, request["messages"], strict=True):
        fields |= message.model_dump(include=fields.keys() & {"tool_calls"})
        for part, described in zip(message.parts, fields["parts"], strict=True):
            if not isinstance(part, str):
                described["file"] = input_file(part)
    sent = {"number": index, "label": exchange.label, "request": request}
    probe = {name: v for name in ("observe", "force") if (v := getattr(exchange, name))}
    return sent | ({"probe": probe} if probe else {})


def _engine(tested: Tested, setup: Setup, folder: Path, model_folder: str) -> Json:
    """The worker that drives the engine, with its settings. A twin's files are copied."""
    recipe = None if setup.is_url else find_recipe(setup)
    files = recipe.files if recipe else {}
    engine: Json = {
        name: _portable(path) if not setup.card.twin else _copied(path, folder, model_folder)
        for name, path in files.items()
        if name != "draft"
    }
    if "draft" in files:
        engine["draft"] = _copied(files["draft"], folder, f"{model_folder}/draft")
    if recipe and recipe.conversions:
        engine["conversions"] = list(recipe.conversions)
    if isinstance(recipe, WorkerRecipe):
        worker = recipe.worker if recipe.is_plugin else embedded_name(recipe.worker)
        return {"worker": worker} | engine | recipe.settings
    if tested.info is None or tested.info.wire is None:
        raise UsageError(f"The record does not say how {setup.engine} was spoken to. Run it again.")
    engine |= {"url": "" if recipe else setup.engine, "time_limit": setup.time_limit}
    client = client_settings(setup, tested.info)
    if recipe:
        engine |= {"command": recipe.command, "env": recipe.variables | variables(setup)}
        named = {str(path): f"<{name}>" for name, path in files.items()}
        client["model"] = recipe.model or named.get(client["model"], client["model"])
    return {"worker": embedded_name(_SERVER), **engine, **client}


def _portable(path: Path) -> str:
    return f"~/{path.relative_to(Path.home())}" if path.is_relative_to(Path.home()) else str(path)


def _copied(source: Path, folder: Path, name: str) -> str:
    if source.is_dir():
        hidden = shutil.ignore_patterns(".*")
        shutil.copytree(source, folder / name, ignore=hidden, dirs_exist_ok=True)
        return name
    write_atomically(folder / name / source.name, source.read_bytes())
    return f"{name}/{source.name}"


def _source(reproduction: Reproduction, data: Json, needs: list[str]) -> str:
    check, install = reproduction.check, install_command(reproduction.tested)
    paragraphs = [
        f"{check.id} on {check.engine} with {check.model_run}: {check.reason}",
        f"Run it with: python {SCRIPT_FILE}. It exits with 1 when the fault shows, 0 when it does "
        "not, and 3 when it cannot tell. Each of PROCESSES loads the engine anew.",
        *([f"It was seen with: {install}"] if install else []),
        *needs,
    ]
    # As comments, since no model's text can end one and become code.
    wrapped = [
        textwrap.fill(" ".join(printable(text).split()), 98, break_on_hyphens=False)
        for text in paragraphs
    ]
    header = textwrap.indent("\n\n".join(wrapped), "# ", lambda _: True).replace("# \n", "#\n")
    literals = [
        f"{name} = " + pprint.pformat(value, width=96, sort_dicts=False, compact=True)
        for name, value in data.items()
    ]
    modules = ["harness.jobs.reproduce.runner"]
    if (worker := data["ENGINE"].get("worker", "")).startswith(PREFIX):
        modules.insert(0, "harness" + worker.removeprefix(PREFIX).partition(":")[0])
    parts = [
        # Python reads an encoding from the first two lines, so they hold no text but ours.
        f"#!/usr/bin/env python3\n# A reproduction, written by vlm-harness.\n#\n{header}",
        "from __future__ import annotations",
        "import importlib.util\nimport re\nimport sys\nfrom math import inf, nan",
        *literals,
        f"\n{LOADER}",
        f"from {PREFIX}.jobs.reproduce.runner import Case, main",
        f"sys.exit(main(Case({', '.join(data)})))",
        f"\n{embed(modules)}",
    ]
    return "\n\n".join(parts)
