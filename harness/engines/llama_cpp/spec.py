"""The `llama-cpp` engine: llama-cpp-python's Python API."""

from pydantic import Field

from harness.checkpoints.gguf import gguf_files
from harness.core.engine import Setup
from harness.core.errors import missing_extra, unknown_name
from harness.core.record import Record
from harness.engines.base import Engine
from harness.engines.options import read_options
from harness.engines.process import Launch
from harness.engines.workers.engine import WorkerEngine
from harness.environments.environments import Environment, environment, is_installed

PACKAGE = "llama-cpp-python"
# ggml's numbers for the types that a KV cache can have.
_CACHE_TYPES = {"f32": 0, "f16": 1, "q4_0": 2, "q4_1": 3, "q5_0": 6, "q5_1": 7, "q8_0": 8}


class Options(Record):
    precision: str = "f16"
    chat_handler: str | None = None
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


def llama_cpp_environment(setup: Setup) -> Environment:
    # It compiles for minutes, which only someone who names a release has asked for.
    if setup.version is None and not is_installed(PACKAGE):
        raise missing_extra("llama-cpp", f"The {setup.name} engine")
    return environment(PACKAGE, setup, extras=("server",))


def start(setup: Setup) -> Engine:
    options = read_options(setup, Options)
    constructor = options.model_dump(exclude_none=True, exclude={"precision", "chat_handler"})
    for name in ("type_k", "type_v"):
        if options.precision == "f32":
            constructor.setdefault(name, "f32")
        if isinstance(named := constructor.get(name), str):
            if named not in _CACHE_TYPES:
                raise unknown_name(name, named, _CACHE_TYPES)
            constructor[name] = _CACHE_TYPES[named]
    found = llama_cpp_environment(setup)
    model, mmproj = gguf_files(setup.card, options.precision, python=found.python)
    launch = Launch(
        worker="harness.engines.llama_cpp.worker:LlamaCpp",
        python=found.python,
        preload=("harness.engines.llama_cpp.worker",),
        env=found.env,
    )
    extras = {
        "model": str(model),
        "mmproj": str(mmproj),
        "chat_handler": options.chat_handler or setup.card.gguf.chat_handler,
        "constructor": constructor,
    }
    return WorkerEngine(setup, launch, extras).recorded(found)
