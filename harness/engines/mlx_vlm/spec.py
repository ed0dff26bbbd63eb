"""The `mlx-vlm` engine: its Python API. Its server shares the environment and the model folder."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from harness.checkpoints.float32 import as_float32
from harness.checkpoints.weights import checkpoint
from harness.core.engine import Setup
from harness.core.files import cached
from harness.core.record import Record, digest
from harness.engines.base import Engine, StartError
from harness.engines.mlx_vlm import survey as mlx_vlm_survey
from harness.engines.options import read_options
from harness.engines.process import Launch
from harness.engines.workers.engine import WorkerEngine
from harness.environments import installer
from harness.environments.environments import Environment, environment
from harness.stack.checkpoint import Checkpoint

PACKAGE = "mlx-vlm"
_CACHES = ("prompt_cache", "prefix_cache", "vision_cache")
# Some releases of transformers do not recognise an image processor that needs torchvision.
_WANTS_TORCH = re.compile(r"torch|Unrecognized image processor", re.IGNORECASE)


class Options(Record):
    as_installed: bool = False  # with neither the float32 copy nor the fast BLAS
    caches: bool = True  # the default of the next two
    prompt_cache: bool | None = None
    vision_cache: bool | None = None
    prefix_cache: bool = False  # its other prompt cache, which the first would shadow
    # The rest go to `generate`, if they are set.
    prefill_step_size: int | None = Field(default=None, ge=1)
    max_kv_size: int | None = Field(default=None, ge=1)
    kv_bits: int | None = Field(default=None, ge=1)
    kv_group_size: int | None = Field(default=None, ge=1)
    quantized_kv_start: int | None = Field(default=None, ge=0)


def start(setup: Setup) -> Engine:
    options = read_options(setup, Options)
    given = options.model_dump(exclude_none=True, exclude={"as_installed", "caches"})
    given.setdefault("prompt_cache", options.caches and not options.prefix_cache)
    caches = [name for name in _CACHES if given.pop(name, options.caches)]

    def start_in(found: Environment, folder: Path) -> Engine:
        launch = Launch(
            worker="harness.engines.mlx_vlm.worker:MlxVlm",
            python=found.python,
            preload=found.preload,
            env=found.env,
        )
        extras = {"folder": str(folder), "caches": caches, "generate": given}
        return WorkerEngine(setup, launch, extras).recorded(found)

    found, folder = prepare(setup)
    try:
        return start_in(found, folder)
    except StartError as error:
        # Commits that share their dependencies share a survey, but need not agree about torch.
        if found.checkout and "torch" not in found.versions and _WANTS_TORCH.search(str(error)):
            return start_in(*prepare(setup, torch=True))
        raise


def prepare(setup: Setup, *, torch: bool = False) -> tuple[Environment, Path]:
    """Where mlx-vlm runs, and the folder that it loads. Honours the option `as_installed`."""
    quicken = sys.platform == "linux" and not setup.options.get("as_installed")
    found = environment(PACKAGE, setup, torch=torch, blas=quicken)
    published = checkpoint(setup.card, layout="mlx-vlm")
    folder = as_float32(published) if quicken else published
    failure, libraries = _survey(setup, found, folder)
    if not torch and "torch" not in found.versions and _WANTS_TORCH.search(failure):
        return prepare(setup, torch=True)
    notes = ("It loads a float32 copy of the weights.",) if folder != published else ()
    return replace(found, notes=found.notes + notes, preload=libraries), folder


def _survey(setup: Setup, found: Environment, folder: Path) -> tuple[str, tuple[str, ...]]:
    """Why the release cannot prepare the model's inputs, if so, and the libraries it imports."""

    def run(work: Path) -> None:
        trust = str(setup.card.trust_remote_code)
        command = [str(found.python), mlx_vlm_survey.__file__, str(folder), trust]
        output = installer.run(
            command, f"load {setup.card.name} in {setup.engine}", found.env, setup.time_limit
        )
        line = next(line for line in output.splitlines() if line.startswith('{"failure"'))
        (work / "survey.json").write_text(line)

    source = Checkpoint(folder)
    dependencies = {**found.versions, PACKAGE: ""} if found.checkout else found.versions
    model = (source.config.get("model_type"), source.image_config.get("image_processor_type"))
    script = Path(mlx_vlm_survey.__file__).read_text()
    key = digest((script, found.python, sorted(dependencies.items()), model))
    survey = json.loads((cached("surveys", key, run) / "survey.json").read_text())
    return survey["failure"], tuple(survey["libraries"])
