"""The `mlx-vlm` engine: its Python API. Its server shares the environment and the model folder."""

import json
import re
import sys
from dataclasses import replace
from pathlib import Path

from pydantic import Field

from harness.checkpoints.weights import architecture, checkpoint
from harness.core.engine import Setup, StartError, UnsupportedModelError
from harness.core.files import cached
from harness.core.record import digest
from harness.engines.spec import Options, Spec, WorkerRecipe, read_options
from harness.environments import installer
from harness.environments.environments import Environment, Package, environment

# It declares MLX without a backend.
PACKAGE = Package("mlx-vlm", undeclared=("mlx[cpu]",) if sys.platform == "linux" else ())
_SURVEY = Path(__file__).with_name("survey.py")
_VENDOR_LAYOUT = ("hunyuan_vl", "kimi_k25", "molmo2", "step3p7", "unlimited_ocr")
_CACHES = ("prompt_cache", "prefix_cache", "vision_cache")
# Some releases of transformers do not recognise an image processor that needs torchvision.
_WANTS_TORCH = re.compile(r"torch|Unrecognized image processor", re.IGNORECASE)


class _Options(Options):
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


def _recipe(setup: Setup, *, torch: bool = False) -> WorkerRecipe:
    options = read_options(setup, _Options)
    given = options.model_dump(exclude_none=True, exclude={"exact", "as_installed", "caches"})
    given.setdefault("prompt_cache", options.caches and not options.prefix_cache)
    settings = {
        "exact": setup.exact,
        "trust_remote_code": setup.card.trust_remote_code,
        "caches": [name for name in _CACHES if given.pop(name, options.caches)],
        "generate": given,
    }
    found, folder = prepare(setup, torch=torch)

    def with_torch(error: StartError) -> WorkerRecipe | None:
        # Commits that share their dependencies share a survey, but need not agree about torch.
        lacks_torch = "torch" not in found.versions and _WANTS_TORCH.search(str(error))
        return _recipe(setup, torch=True) if found.checkout and lacks_torch else None

    worker = "harness.engines.mlx_vlm.worker:MlxVlm"
    return WorkerRecipe(worker, settings, with_torch, files={"weights": folder}, environment=found)


def prepare(setup: Setup, *, torch: bool = False) -> tuple[Environment, Path]:
    """Where mlx-vlm runs, and the folder that it loads. Honours the option `as_installed`."""
    from harness.checkpoints.float32 import as_float32

    if setup.card.twin and (model_type := architecture(setup.card)) in _VENDOR_LAYOUT:
        raise UnsupportedModelError(
            f"mlx-vlm reads {model_type} only in its vendor's layout, and a twin has transformers'"
        )
    quicken = sys.platform == "linux" and not setup.options.get("as_installed")
    found = environment(PACKAGE, setup, torch=torch, blas=quicken)
    published = checkpoint(setup.card, layout="original")
    folder = as_float32(published) if quicken else published
    failure, libraries = _survey(setup, found, folder)
    if not torch and "torch" not in found.versions and _WANTS_TORCH.search(failure):
        return prepare(setup, torch=True)
    if folder != published:
        found = found.noting("It loads a float32 copy of the weights.")
    return replace(found, preload=libraries), folder


def _survey(setup: Setup, found: Environment, folder: Path) -> tuple[str, tuple[str, ...]]:
    """Why the release cannot prepare the model's inputs, if so, and the libraries it imports."""
    from harness.stack.checkpoint import Checkpoint

    def run(work: Path) -> None:
        trust = str(setup.card.trust_remote_code)
        command = [str(found.python), str(_SURVEY), str(folder), trust]
        output = installer.run(
            command, f"load {setup.card.name} in {setup.engine}", found.env, setup.time_limit
        )
        line = next(line for line in output.splitlines() if line.startswith('{"failure"'))
        (work / "survey.json").write_text(line)

    source = Checkpoint(folder)
    dependencies = {**found.versions, PACKAGE.name: ""} if found.checkout else found.versions
    model = (source.config.get("model_type"), source.image_config.get("image_processor_type"))
    script = _SURVEY.read_text()
    key = digest((script, found.python, sorted(dependencies.items()), model))
    survey = json.loads((cached("surveys", key, run) / "survey.json").read_text())
    return survey["failure"], tuple(survey["libraries"])


def architectures(setup: Setup) -> dict[str, list[str]]:
    found = environment(PACKAGE, setup)
    command = [str(found.python), str(_SURVEY)]
    output = installer.run(command, f"list the models of {setup.engine}", found.env)
    return dict(json.loads(output.splitlines()[-1]))


ENGINES = [Spec("mlx-vlm", _recipe, PACKAGE, architectures=architectures)]
