"""What someone else needs in order to run a reproduction: the engine, and the model."""

import re
import shlex
import sys
from pathlib import Path

from packaging.requirements import Requirement

from harness.core.plain import Json
from harness.engines.environments.installer import mlx_requirement, pin
from harness.engines.registry import packages
from harness.results.run import Tested

MODEL_FOLDER = "model"


def install_command(tested: Tested) -> str | None:
    """The command that installs the engine's release, beside the libraries that it ran with."""
    package = packages().get(tested.setup.name)
    versions = tested.info.versions if tested.info else {}
    if package is None or package.name not in versions:
        return None
    if package.foreign and sys.platform != "darwin":  # pip would find no wheel
        return None
    wanted = {Requirement(one).name: one for one in package.undeclared}
    mlx = mlx_requirement(tested.setup.packages)
    for name in (package.name, *package.recorded):
        version = versions.get(name, "").partition("+")[0]
        # A commit's hash is no release.
        if re.fullmatch(r"\d+\.[\w.]+", version):
            wanted[name] = pin(
                package.requirement() if name == package.name else name, version, mlx
            )
        elif name == package.name:
            wanted[name] = "./CHECKOUT"
    return shlex.join(["pip", "install", wanted.pop(package.name), *wanted.values()])


def needs_of(tested: Tested, model: Json, edges: list[int]) -> list[str]:
    """Paragraphs of advice. `model` is the script's ENGINE."""
    card, needs = tested.card, []
    if "plugin" in model:
        return [f"The engine {tested.setup.name} runs on vlm-harness, which has to be installed."]
    if model.get("url"):
        needs.append("The server has to be running; --set url=ADDRESS names another.")
    elif "command" in model:
        needs.append("It starts the server by ENGINE's command, or uses one at --set url=ADDRESS.")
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
        download += [] if card.trust_remote_code else ["--exclude", "*.py"]
        steps = [f"run: {shlex.join(download)}"]
    else:
        steps = [f"copy the folder of {card.name}"]
    if edges and not ("gguf" in model and card.gguf.model):
        steps.append(f"set size.longest_edge to {edges[0]} in its preprocessor_config.json")
    if "gguf" in model and not card.gguf.model:
        steps.append("convert it with llama.cpp's convert_hf_to_gguf.py, with and without --mmproj")
    named = "--set gguf=FILE --set mmproj=FILE" if "gguf" in model else "--set weights=FOLDER"
    return [*needs, f"To get the model on another machine, {'; '.join(steps)}; and pass {named}."]
