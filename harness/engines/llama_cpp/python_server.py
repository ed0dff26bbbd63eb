"""The `llama-cpp-server` engine: llama-cpp-python's own server."""

from dataclasses import replace

from harness.checkpoints.gguf import gguf_files
from harness.core.engine import Setup
from harness.core.errors import unknown_name
from harness.engines.base import Engine
from harness.engines.http.dialects import LLAMA_CPP_PYTHON
from harness.engines.http.discovery import precision_in
from harness.engines.http.local import HOST, MODULE_WORKER, LocalServer, Recipe, flags, spelled
from harness.engines.llama_cpp.server import CONTEXT, thread_limit
from harness.engines.llama_cpp.spec import llama_cpp_environment
from harness.engines.process import Launch

# The server's name for each of the package's stock handlers.
_CHAT_FORMATS = {
    "MTMDChatHandler": "mtmd",
    "Gemma4ChatHandler": "gemma4",
    "Llava15ChatHandler": "llava-1-5",
    "Llava16ChatHandler": "llava-1-6",
    "Llama3VisionAlphaChatHandler": "llama-3-vision-alpha",
    "MiniCPMv26ChatHandler": "minicpm-v-2.6",
    "MoondreamChatHandler": "moondream",
    "NanoLlavaChatHandler": "nanollava",
    "ObsidianChatHandler": "obsidian",
    "Qwen25VLChatHandler": "qwen2.5-vl",
}


def start(setup: Setup) -> Engine:
    return LocalServer(setup, recipe(setup))


def recipe(setup: Setup) -> Recipe:
    defaults: dict[str, object] = {
        "n_ctx": CONTEXT,
        "n_batch": 512,
        "n_threads": thread_limit(),
        "n_threads_batch": thread_limit(),
        "last_n_tokens_size": LLAMA_CPP_PYTHON.own_window,
        # By default, and as documented, a new request ends the stream of the one before it.
        "interrupt_requests": False,
    }
    chosen = flags(setup, defaults, underscores=True)
    handler = str(chosen.pop("chat_handler", setup.card.gguf.chat_handler or "MTMDChatHandler"))
    if "chat_format" not in chosen:
        if handler not in _CHAT_FORMATS:
            raise unknown_name("chat handler", handler, _CHAT_FORMATS)
        chosen["chat_format"] = _CHAT_FORMATS[handler]
    found = llama_cpp_environment(setup)
    precision = str(chosen.pop("precision", "f16"))
    model, mmproj = gguf_files(setup.card, precision, python=found.python)
    files = {"model": str(model), "clip_model_path": str(mmproj)}

    def arguments(port: int) -> list[str]:
        address = {"host": HOST, "port": port}
        return ["llama_cpp.server", *spelled(files | chosen | address, switches=False)]

    def number(name: str) -> int | None:
        value = chosen[name]
        return value if isinstance(value, int) and value > 0 else None

    preload = ("llama_cpp.server.app", "uvicorn.protocols.http.auto")
    return Recipe(
        arguments,
        Launch(worker=MODULE_WORKER, python=found.python, preload=preload, env=found.env),
        dialect=replace(LLAMA_CPP_PYTHON, own_window=number("last_n_tokens_size")),
        model=str(model),
        precision=precision_in(str(model)),
        context=number("n_ctx"),
        prefill_step=number("n_batch"),
        versions=found.versions,
        notes=(*found.notes, f"Started with {' '.join(spelled(chosen, switches=False))}."),
    )
