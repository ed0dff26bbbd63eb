"""Putting a reproduction's script together: its data, its engine, the claims and the runner."""

import ast
import pprint
import re
import shlex
import shutil
import sys
import textwrap
from pathlib import Path

from harness.claims.judge import Json
from harness.core.files import write_atomically
from harness.core.text import printable
from harness.environments.releases import PACKAGES
from harness.reproduce import evidence as plain
from harness.reproduce import script
from harness.reproduce.ports import Port, port_for
from harness.reproduce.record import Reproduction
from harness.runs.record import Tested

SCRIPT_FILE = "reproduce.py"
MODEL_FOLDER = "model"
_PINNED = ("mlx", "mlx-lm", "transformers", "torch", "torchvision")


def write_script(reproduction: Reproduction, folder: Path) -> list[str]:
    """Write the script, and a twin's files. Returns paragraphs on what it needs in order to run."""
    tested, check = reproduction.tested, reproduction.check
    port = port_for(tested)
    exchanges = check.evidence.exchanges
    # A reference's answers stand as recorded, and so does what could never be sent.
    recorded = {
        index: plain.outcome(one, index)
        for index, one in enumerate(exchanges)
        if one.engine != check.engine or (one.failure and one.failure.kind == "unsupported")
    }
    models: dict[int | None, Json] = {}
    processes = []
    for steps in plain.processes(check.evidence):
        sent = [
            [
                {"number": index, "label": plain.label(exchanges[index], index)}
                | port.request(exchanges[index].request)
                for index in step
            ]
            for step in steps
            if step[0] not in recorded
        ]
        edge = exchanges[steps[0][0]].request.longest_edge or tested.card.longest_edge
        if sent:
            if edge not in models:
                models[edge] = _model(port, edge, folder, f"-{edge}" if models else "")
            first = next(iter(models.values()))
            changed = {name: v for name, v in models[edge].items() if v != first[name]}
            processes.append({"steps": sent} | ({"model": changed} if changed else {}))
    model = next(iter(models.values()), {})
    data = {
        "MODEL": model,
        "PROCESSES": processes,
        "CLAIMS": plain.claims(check, tested.card),
        "RECORDED": recorded,
        "TIME_LIMIT": tested.setup.time_limit,
    }
    needs = _needs(tested, model, [edge for edge in models if edge])
    if not plain.shows_in_answers(check, tested.card):
        data["CLAIMS"] = []
        needs.append(
            "The answers alone do not decide this check, so the script prints them and exits "
            "with 3. 'harness replay' on this folder judges it."
        )
    write_atomically(folder / SCRIPT_FILE, _source(reproduction, port, data, needs))
    return needs


def _model(port: Port, edge: int | None, folder: Path, suffix: str) -> Json:
    setup = port.tested.setup
    model = port.model(setup.replace(card=setup.card.replace(longest_edge=edge)))
    for name, source in model.items():
        if not isinstance(source, Path):
            continue
        if setup.card.twin is None:
            at_home = source.is_relative_to(Path.home())
            model[name] = f"~/{source.relative_to(Path.home())}" if at_home else str(source)
            continue
        model[name] = MODEL_FOLDER + suffix + ("" if source.is_dir() else f"/{source.name}")
        if source.is_dir():
            hidden = shutil.ignore_patterns(".*")
            shutil.copytree(source, folder / model[name], ignore=hidden, dirs_exist_ok=True)
        else:
            write_atomically(folder / model[name], source.read_bytes())
    return model


def install_command(tested: Tested) -> str | None:
    """The command that installs the engine's release, beside the libraries that it ran with."""
    package, versions = PACKAGES.get(tested.setup.name), tested.info.versions if tested.info else {}
    if package not in versions:
        return None
    extra = "[server]" if tested.setup.name == "llama-cpp-server" else ""
    wanted = []
    for name in dict.fromkeys((package, *_PINNED)):
        version = versions.get(name, "").partition("+")[0]
        # A commit's hash is no release.
        if re.fullmatch(r"\d+\.[\w.]+", version):
            backend = "[cpu]" if name == "mlx" and sys.platform == "linux" else ""
            wanted.append(f"{name}{extra if name == package else backend}=={version}")
        elif name == package:
            wanted.append("./CHECKOUT")
    return shlex.join(["pip", "install", *wanted])


def _needs(tested: Tested, model: Json, edges: list[int]) -> list[str]:
    card, needs = tested.card, []
    if "class" in model:
        return [f"The engine {tested.setup.name} runs on vlm-harness, which has to be installed."]
    if model.get("url"):
        needs.append("The server has to be running; --set url=ADDRESS names another.")
    elif "command" in model:
        needs.append("It starts the server by MODEL's command, or uses one at --set url=ADDRESS.")
    if not model.keys() & {"weights", "gguf"}:
        return needs
    if card.twin:
        return [
            *needs,
            f"The model is in {MODEL_FOLDER}/: {card.name}, a tiny one with random weights in the "
            "real architecture. Its words mean nothing; only whether answers agree matters.",
        ]
    if "gguf" in model and card.gguf.model:
        source = card.gguf.repo or "where you have them"
        names = " and ".join(Path(str(name)).name for name in (card.gguf.model, card.gguf.mmproj))
        steps = [f"take {names} from {source}"]
    elif card.weights and not Path(card.weights).is_absolute():
        revision = ["--revision", card.revision] if card.revision else []
        download = ["hf", "download", card.weights, *revision, "--local-dir", MODEL_FOLDER]
        steps = [f"run: {shlex.join(download)}"]
    else:
        steps = [f"copy the folder of {card.name}"]
    if edges and not ("gguf" in model and card.gguf.model):
        steps.append(f"set size.longest_edge to {edges[0]} in its preprocessor_config.json")
    if "gguf" in model and not card.gguf.model:
        steps.append("convert it with llama.cpp's convert_hf_to_gguf.py, with and without --mmproj")
    named = "--set gguf=FILE --set mmproj=FILE" if "gguf" in model else "--set weights=FOLDER"
    return [*needs, f"To get the model on another machine, {'; '.join(steps)}; and pass {named}."]


def _source(reproduction: Reproduction, port: Port, data: Json, needs: list[str]) -> str:
    check, install = reproduction.check, install_command(reproduction.tested)
    about = [
        f"{check.id} on {check.engine} with {check.model}: {check.reason}",
        f"Run it with: python {SCRIPT_FILE}. It exits with 1 when the fault shows, 0 when it does "
        "not, and 3 when it cannot tell. Each of PROCESSES loads the engine anew.",
        *([f"It was seen with: {install}"] if install else []),
        *needs,
    ]
    # As comments, since no model's text can end one and become code.
    wrapped = [
        textwrap.fill(" ".join(printable(text).split()), 98, break_on_hyphens=False)
        for text in about
    ]
    header = textwrap.indent("\n\n".join(wrapped), "# ", lambda _: True).replace("# \n", "#\n")
    imports, bodies = {"import sys"}, []
    for name in (port.script, "files", "../../claims/judge", "runner"):
        found, body = _split(name)
        imports |= found
        bodies.append(body)
    literals = [
        f"{name} = " + pprint.pformat(value, width=96, sort_dicts=False, compact=True)
        for name, value in data.items()
    ]
    parts = [
        # Python reads an encoding from the first two lines, so they hold no text but ours.
        f"#!/usr/bin/env python3\n# A reproduction, written by vlm-harness.\n#\n{header}",
        "from __future__ import annotations",
        "\n".join(sorted(imports, key=lambda line: (line.startswith("from"), line))),
        *literals,
        *(f"\n{body}" for body in bodies),
        '\nif __name__ == "__main__":\n'
        "    sys.exit(main(Case(MODEL, PROCESSES, CLAIMS, RECORDED, TIME_LIMIT), Engine))\n",
    ]
    return "\n\n".join(parts)


def _split(name: str) -> tuple[set[str], str]:
    """A part's imports from the standard library, and all that follows them."""
    source = (Path(script.__file__).parent / f"{name}.py").read_text()
    nodes = [n for n in ast.parse(source).body if isinstance(n, ast.Import | ast.ImportFrom)]
    # One name a line, so that the parts' imports merge without repeats.
    lines = {
        f"from {node.module} import {one.name}"
        if isinstance(node, ast.ImportFrom)
        else f"import {one.name}"
        for node in nodes
        for one in node.names
    }
    kept = {line for line in lines if not line.startswith(("from harness", "from __future__"))}
    return kept, "\n".join(source.splitlines()[nodes[-1].end_lineno :]).strip()
