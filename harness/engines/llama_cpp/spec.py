"""The `llama-cpp` engine: llama-cpp-python's Python API."""

from dataclasses import replace
from pathlib import Path
from typing import Literal

from pydantic import Field

from harness.core.check import Check
from harness.core.engine import Setup
from harness.core.errors import unknown_name
from harness.engines.environments.environments import Package, environment
from harness.engines.llama_cpp.files import gguf_files
from harness.engines.llama_cpp.modes import API
from harness.engines.spec import Defect, Options, Spec, WorkerRecipe, read_options

_QUICK_BUILD = Path(__file__).with_name("quick_build.cmake")
PACKAGE = Package(
    "llama-cpp-python",
    module="llama_cpp",
    extras=("server",),  # small, and it saves the server a second environment
    build={"SKBUILD_CMAKE_DEFINE": f"CMAKE_PROJECT_llama.cpp_INCLUDE={_QUICK_BUILD}"},
    cost="it compiles for several minutes",
    recorded=("numpy",),
)
LACKS_MODEL = (
    r"GGUF export does not handle|unknown (model architecture|projector type)"
    r"|converter failed: .*Model \S+ is not supported"
)
# The bundled cross-checks whose images each fit one tile.
_ONE_TILE = ("one-tile", "two-images", "several-turns", "later-image", "long-prompt")
_WORKER = "harness.engines.llama_cpp.worker:LlamaCpp"
# ggml's numbers for the types that a KV cache can have.
_CACHE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8}


class _Options(Options):
    precision: str = "f16"
    chat_handler: str | None = None
    draft: Literal["good", "bad"] | None = None
    images: Literal["data-uri", "url"] = "data-uri"
    thread: bool = False  # call it from another thread than the one that loaded it
    # The rest go to the `Llama` constructor, if they are set.
    n_ctx: int | None = Field(default=None, ge=0)
    n_batch: int | None = Field(default=None, ge=1)
    n_ubatch: int | None = Field(default=None, ge=1)
    n_threads: int | None = Field(default=None, ge=1)
    n_threads_batch: int | None = Field(default=None, ge=1)
    n_gpu_layers: int | None = Field(default=None, ge=-1)
    main_gpu: int | None = None
    split_mode: int | None = None
    tensor_split: list[float] | None = None
    flash_attn: bool | None = None
    offload_kqv: bool | None = None
    op_offload: bool | None = None
    swa_full: bool | None = None
    use_mmap: bool | None = None
    use_mlock: bool | None = None
    logits_all: bool | None = None
    type_k: int | str | None = None
    type_v: int | str | None = None
    last_n_tokens_size: int | None = None
    rope_freq_base: float | None = None
    rope_freq_scale: float | None = None
    rope_scaling_type: int | None = None
    lora_path: str | None = None
    lora_scale: float | None = None
    kv_overrides: dict[str, bool | int | float | str] | None = None


def _recipe(setup: Setup) -> WorkerRecipe:
    options = read_options(setup, _Options)
    ways = {"draft", "images", "thread"}
    ours = {"exact", "precision", "chat_handler", *ways}
    constructor = options.model_dump(exclude_none=True, exclude=ours)
    for name in ("type_k", "type_v"):
        if options.precision == "f32":
            constructor.setdefault(name, "f32")
        if isinstance(named := constructor.get(name), str):
            if named not in _CACHE_TYPES:
                raise unknown_name(name, named, _CACHE_TYPES)
            constructor[name] = _CACHE_TYPES[named]
    found = environment(PACKAGE, setup)
    files = gguf_files(setup.card, options.precision, found)._asdict()
    settings = {
        "exact": setup.exact,
        "twin": bool(setup.card.twin),
        "chat_handler": options.chat_handler or setup.card.gguf.chat_handler,
        "constructor": constructor,
        "ways": options.model_dump(include=ways),
    }
    found = replace(found, preload=(_WORKER,))
    return WorkerRecipe(_WORKER, settings, files=files, environment=found)


def _has_twice_the_image_tokens(check: Check) -> bool:
    evidence, ours = check.evidence, check.evidence.actual or ""
    is_doubled = ours.isdecimal() and evidence.expected == str(2 * int(ours))
    is_one_tile = check.id.removeprefix("crosscheck/") in _ONE_TILE
    return is_one_tile and evidence.stage == "image tokens" and is_doubled


DOUBLED_TILE = Defect(
    "llama.cpp encodes an image that fits one tile twice; transformers encodes it once.",
    _has_twice_the_image_tokens,
)
# Of llama.cpp and of llama-cpp-python.
NOT_GENERATION = (
    *("ci", "docker", "media", "pocs", "scripts", "Makefile"),
    *("tools/server/webui", "tools/server/public*", "tools/ui", "tools/*bench", "tools/perplexity"),
)
ENGINES = [
    Spec(
        "llama-cpp",
        _recipe,
        PACKAGE,
        extra="llama-cpp",
        needs=PACKAGE.name,
        lacks_model=LACKS_MODEL,
        modes=API,
        compiled=True,
        not_generation=NOT_GENERATION,
        defects=(DOUBLED_TILE,),
    )
]
