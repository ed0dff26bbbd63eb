"""The `mlx-vlm` engine: its Python API. Its server shares the environment and the model folder."""

import json
import shlex
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Literal

from pydantic import Field

from harness.checkpoints.twins.generic.shrink import sections
from harness.checkpoints.weights import architecture, checkpoint
from harness.core.cards import OWN, TWIN
from harness.core.checkpoint import Checkpoint
from harness.core.engine import Setup, StartError, UnsupportedModelError
from harness.core.files import cached
from harness.core.plain import Json
from harness.core.record import digest
from harness.engines.architectures import by_model_type, source_folder
from harness.engines.environments.environments import Environment, Package, environment
from harness.engines.mlx_vlm import declared
from harness.engines.mlx_vlm.modes import API
from harness.engines.mlx_vlm.twins import catalogue as twins
from harness.engines.mlx_vlm.twins import table
from harness.engines.process import run_to_end
from harness.engines.spec import (
    Options,
    OwnTests,
    OwnTwins,
    Recipe,
    Setting,
    Spec,
    WorkerRecipe,
    command_recipe,
    read_options,
)
from harness.engines.workers.launcher import IF_SAFE

# It declares MLX without a backend.
PACKAGE = Package("mlx-vlm", undeclared=("mlx",), cost="about 1 GB, and under a minute")
PREPARING = ("as_installed", "declared_only", "convert", "offload", "draft", "drafter")
_CONVERT = ("<python>", "-m", "mlx_vlm.convert", "--hf-path", "<weights>", "--mlx-path", "<out>")
_OFFLOAD = ["<python>", "-m", "mlx_vlm.moe_offload", "--build", "<weights>", "--out", "<out>"]
_COMMAND = (
    *("<python>", "-m", "mlx_vlm.generate", "--model", "<weights>", "--prompt", "<prompt>"),
    *("--max-tokens", "<max_tokens>", "--temperature", "0"),
)
_SURVEY = Path(__file__).with_name("survey.py")
_PRELOAD = (f"{IF_SAFE}mlx_vlm",)
_IS_LINUX = sys.platform == "linux"
_CACHES = ("prompt_cache", "prefix_cache", "vision_cache")


class _Options(Options):
    as_installed: bool = False  # with neither the float32 copy nor the fast BLAS
    declared_only: bool = False  # never add torch
    convert: list[str] = []  # the flags of each run of its converter, before it loads the model
    offload: bool = False  # then move the experts' weights to files that are read on demand
    draft: Literal["good", "bad"] | None = None
    drafter: Literal["dflash", "dflash2", "mtp", "eagle3", "dspark"] = "dflash"
    call: Literal["generate", "batch", "thread", "command"] = "generate"
    flags: list[str] = []  # more for the command
    images: Literal[
        "path", "url", "data-uri", "pil", "frames", "video", "video-and-image", "sound"
    ] = "path"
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
    given = options.model_dump(exclude_none=True, exclude={"exact", "caches", "flags", *PREPARING})
    required = [name for name in _CACHES if given.get(name) and not options.caches]
    given.setdefault("prompt_cache", options.caches and not options.prefix_cache)
    settings = {
        "exact": setup.exact,
        "trust_remote_code": setup.card.trust_remote_code,
        "caches": [name for name in _CACHES if given.pop(name, options.caches)],
        "required_caches": required,
        "good_draft": options.draft == "good",
        **{name: given.pop(name) for name in ("call", "images")},
        "generate": given,
    }
    base = prepare(setup, torch=torch)
    if options.call == "command":
        words = [*_COMMAND, *["--trust-remote-code"] * setup.card.trust_remote_code, *options.flags]
        words += ["--draft-model", "<draft>"] * bool(options.draft)
        return command_recipe(base, words, ["--image", "<path>"])

    def with_torch(error: StartError) -> WorkerRecipe | None:
        # Commits that share their dependencies share a survey, but need not agree about torch.
        found = base.environment
        lacks_torch = "torch" not in found.versions and twins.WANTS_TORCH.search(str(error))
        may_add = found.checkout and not options.declared_only
        return _recipe(setup, torch=True) if may_add and lacks_torch else None

    return WorkerRecipe("harness.engines.mlx_vlm.worker:MlxVlm", settings, with_torch, **vars(base))


def prepare(setup: Setup, *, torch: bool = False) -> Recipe:
    """Where mlx-vlm runs, and what it loads, by the options in `PREPARING`."""
    from harness.checkpoints.float32 import as_float32
    from harness.engines.mlx_vlm.drafts import own_draft

    options = read_options(setup, _Options)
    if setup.card.own_type:
        if table.babbles(setup.card.own_type) and not setup.as_of:
            raise UnsupportedModelError(f"{setup.card.name} says no words, so it needs --base")
        torch = torch or twins.needs_torch(setup.card.own_type)
        if not (setup.card.weights and Path(setup.card.weights).is_dir()):
            setup = setup.replace(card=setup.card.replace(weights=str(_own_twin(setup))))
    elif setup.card.twin and twins.is_unread(model_type := architecture(setup.card) or ""):
        raise UnsupportedModelError(
            f"mlx-vlm reads {model_type} only with its vendor's config and tensor names, and this "
            "twin has transformers'. One named own:FOLDER has the engine's"
        )
    if setup.card.twin == "moondream":
        raise UnsupportedModelError(
            "mlx-vlm takes moondream's tokenizer from the hub, and never the checkpoint's own"
        )
    quicken = _IS_LINUX and not options.as_installed
    found = replace(environment(PACKAGE, setup, torch=torch, blas=quicken), preload=_PRELOAD)
    published = checkpoint(setup.card, layout="original")
    folder = as_float32(published) if quicken else published
    failure, libraries = _survey(setup, found, folder)
    may_add_torch = not (torch or options.declared_only or "torch" in found.versions)
    if may_add_torch and twins.WANTS_TORCH.search(failure):
        return prepare(setup, torch=True)
    if folder != published:
        found = found.noting("It loads a float32 copy of the weights.")
    files = {"weights": folder}
    if options.draft:
        package = source_folder(PACKAGE, setup)
        files["draft"] = own_draft(folder, options.drafter, package, _unmeasured(setup))
    if options.offload and not any(map(_has_experts, sections({**Checkpoint(folder).config}))):
        raise UnsupportedModelError("The model has no experts")
    conversions = [[*_CONVERT, *shlex.split(flags)] for flags in options.convert]
    return Recipe(
        files=files,
        conversions=(*conversions, *[_OFFLOAD] * options.offload),
        environment=replace(found, libraries=libraries),
    )


def _has_experts(section: Json) -> bool:
    return any(value for key, value in section.items() if key.endswith("experts"))


def _unmeasured(setup: Setup, torch: bool = False) -> Environment:
    """For what makes a twin or reads a parser. That is no check, so its lines do not count."""
    found = environment(PACKAGE, setup.replace(measured=()), torch=torch, blas=_IS_LINUX)
    return replace(found, preload=(*_PRELOAD, *twins.PRELOAD))


def _for_tests(setup: Setup) -> Environment:
    found = environment(
        PACKAGE, setup.replace(packages=(*setup.packages, "pytest")), blas=_IS_LINUX
    )
    return replace(found, preload=(*_PRELOAD, *twins.PRELOAD, "pytest"))


def _own_twin(setup: Setup) -> Path:
    types = architectures(setup)[setup.card.own_type or ""]
    return twins.twin(source_folder(PACKAGE, setup), setup.card, types, partial(_unmeasured, setup))


def settings(setup: Setup, *, of_server: bool = False) -> dict[str, Setting]:
    package, kind = source_folder(PACKAGE, setup), architecture(setup.card)
    names = [name for name, types in architectures(setup).items() if kind in types]
    is_variable = names and str(setup.card.twin).startswith((TWIN, OWN))
    own = declared.config_keys(package / "models" / names[0]) if is_variable else {}
    own |= declared.layouts(package) if setup.card.twin and not of_server else {}
    programs = ("server",) if of_server else ("convert", "generate")
    return own | declared.flags(_unmeasured(setup), programs)


def _large() -> list[str]:
    return [name for name in table.table()["types"] if table.row(name).is_large]


def _own_twins(setup: Setup) -> dict[str, bool]:
    return twins.offered(source_folder(PACKAGE, setup), tuple(architectures(setup)))


def _survey(setup: Setup, found: Environment, folder: Path) -> tuple[str, tuple[str, ...]]:
    """Why the release cannot prepare the model's inputs, if so, and the libraries it imports."""
    trust = str(setup.card.trust_remote_code)

    def run(work: Path) -> None:
        words = ["-m", f"{__package__}.survey", str(work / "survey.json"), str(folder), trust]
        title = f"A first look at {setup.engine}"
        run_to_end(found, [str(found.python), *words], setup.time_limit, title)

    source = Checkpoint(folder)
    dependencies = {**found.versions, PACKAGE.name: ""} if found.checkout else found.versions
    model = (source.config.get("model_type"), source.image_config.get("image_processor_type"))
    script = _SURVEY.read_text()
    key = digest((script, found.python, sorted(dependencies.items()), model, trust))
    survey = json.loads((cached("surveys", key, run) / "survey.json").read_text())
    return survey["failure"], tuple(survey["libraries"])


# The folders in models/ that generate no text. Any other is taken to, so that a new one is checked.
_OTHER_MODELS = {
    "embeddings and classification": (
        *("*embedding*", "*bert*", "col*", "*_jev", "clef", "d1", "d1_*", "decider2", "gliner2_5"),
        *("laya", "lfm2_encoder", "llama_bidirec", "mistral_contrastive", "openai_privacy_filter"),
    ),
    "image, video and action output": (
        *("*_image", "bonsai", "flux*", "ideogram4", "idol", "mage_flow", "minimax_h3", "smolvla"),
    ),
    "speech": ("nemotron_voicechat",),
    "detection and depth": (
        *("*depth*", "*detr*", "dinov2", "moge3", "pp_doclayout_v3", "sam3*", "sapiens2"),
        *("siglip", "yolo*"),
    ),
}
_OTHER_FILES = {
    "embeddings and classification": (
        *("decide.py", "decision.py", "embedding_loader.py", "encoder_loader.py", "reranker*.py"),
        *("privacy_filter.py", "token_classification.py"),
        *("server/decisions.py", "server/embeddings.py", "server/reranking.py"),
    ),
    "image, video and action output": (
        *("generate/image.py", "generate/edit_image.py", "generate/image_defaults.py"),
        *("generate/three_d.py", "generate/video_generation.py", "server/meshes.py"),
    ),
    "speech": ("generate/audio.py", "server/audio*.py", "server/realtime.py"),
    "training": ("trainer", "lora.py", "train*.py", "_train_worker.py", "export.py"),
}
OTHER_JOBS = tuple(name for names in _OTHER_MODELS.values() for name in names)
OUT_OF_SCOPE = {
    job: (
        *(f"mlx_vlm/models/{name}/*" for name in _OTHER_MODELS.get(job, ())),
        *(f"mlx_vlm/{name}" for name in _OTHER_FILES.get(job, ())),
    )
    for job in _OTHER_MODELS | _OTHER_FILES
}
_PARTS = ("mistral4",)  # of another folder's model
architectures = partial(by_model_type, PACKAGE, "*/__init__.py", OTHER_JOBS + _PARTS)
OWN_TWINS = OwnTwins(_own_twins, _own_twin, twins.is_unread, _large)
STANDARD_MODELS = ("tiny-qwen3-vl", "twin:gemma4", "twin:qwen3_5")
NOT_GENERATION = (
    *("mlx_vlm/chat_ui.py", "mlx_vlm/evals"),
    *("agents", "computer_use", "dev", "scripts", "skills"),
)
ENGINES = [
    Spec(
        "mlx-vlm",
        _recipe,
        PACKAGE,
        modes=API,
        architectures=architectures,
        settings=settings,
        own_twins=OWN_TWINS,
        own_tests=OwnTests("mlx_vlm/tests/test_*.py", _for_tests),
        not_generation=NOT_GENERATION,
        out_of_scope=OUT_OF_SCOPE,
        standard_models=STANDARD_MODELS,
    )
]
