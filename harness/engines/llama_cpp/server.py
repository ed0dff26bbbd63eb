"""`llama-server`, which is llama.cpp's own, and `llama-cpp-server`, which is llama-cpp-python's."""

import re
import shutil
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from harness.core.engine import Setup
from harness.core.errors import UnavailableError, UsageError, unknown_name
from harness.core.plain import DEFAULT_PENALTY_WINDOW, MAX_OUTPUT_TOKENS
from harness.engines.environments import builds
from harness.engines.environments.environments import environment, named_path
from harness.engines.http.client import IMAGE_MARKER
from harness.engines.http.dialects import (
    FILTERS,
    STANDARD,
    TOOLS_AND_JSON,
    USUAL_FIELDS,
    Dialect,
    Pages,
)
from harness.engines.http.flags import ADDRESS, flags, spelled
from harness.engines.llama_cpp.files import PRECISIONS, gguf_files
from harness.engines.llama_cpp.modes import PYTHON_SERVER, SERVER
from harness.engines.llama_cpp.spec import DOUBLED_TILE, LACKS_MODEL, NOT_GENERATION, PACKAGE
from harness.engines.process import engine_threads
from harness.engines.spec import Recipe, ServerRecipe, Spec, WorkerRecipe, command_recipe

PROGRAM, _COMMAND_LINE = "llama-server", "llama-mtmd-cli"
_MARK = "tools/mtmd/CMakeLists.txt"
# Its web page and its HTTPS client need downloads and libraries that no check does.
_BUILD_FLAGS = tuple(
    f"-DLLAMA_{name}=OFF"
    for name in ("BUILD_UI", "BUILD_WEBUI", "USE_PREBUILT_UI", "BUILD_TESTS", "CURL", "OPENSSL")
)
CONTEXT = 8192  # a model's own can be so long that its cache does not fit in memory
_ONE_ANSWER = ("--jinja", "--temp", "0", "-n", "<max_tokens>", "--prompt", "<__media__><prompt>")
_PRECISION = re.compile(r"(?<![a-z0-9])(b?f16|f32|i?q\d(?:_[a-z0-9]{1,3}){1,2})(?![a-z0-9])")
# The Python server's name for each of the package's stock handlers.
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


def _describe(pages: Pages, model: str) -> dict[str, Any]:
    template = pages.at("/props", "chat_template", kind=str) or ""
    return {
        "version": pages.at("/props", "build_info"),
        "context": pages.at("/props", "default_generation_settings", "n_ctx", kind=int),
        "defaults": pages.at("/props", "default_generation_settings", "params", kind=dict),
        "precision": _precision_in(pages.at("/props", "model_path", kind=str) or ""),
        "bos_text": "bos_token" in template and pages.at("/props", "bos_token", kind=str),
        # With another marker, its prompt cannot be put in the model's own terms.
        "shows": ("prompt",) if IMAGE_MARKER in template else (),
    }


_NAMES = STANDARD | FILTERS | {"repetition_penalty": ("repeat_penalty",)}
NATIVE = Dialect(
    "llama-server",
    _NAMES | {"penalty_window": ("repeat_last_n",)},
    fields=USUAL_FIELDS | {"grammar": "grammar", "thinking_budget": "thinking_budget_tokens"},
    max_logprobs=None,
    whole_history=MAX_OUTPUT_TOKENS,  # 0 turns the penalties off, and -1 is not always taken
    penalizes_prompt=True,
    seeds=2**31,
    bad_bytes="(?i)utf-?8|failed to parse input",
    media_marker=r"<__media_\w*_>",  # its middle is random
    thinks=True,
    owner="llamacpp",
    describe=_describe,
)
PYTHON = Dialect(
    "llama-cpp-python",
    _NAMES,
    fields=TOOLS_AND_JSON
    | {"tool_choice": "tool_choice", "grammar": "grammar", "json_schema": "response_format.schema"},
    max_logprobs=None,
    stream_usage=False,
    own_window=DEFAULT_PENALTY_WINDOW,
    penalizes_prompt=False,
    seeds=2**31,
    penalty_note="The penalty window is the server's last_n_tokens_size, over the output alone.",
    not_crashes={r"\d+ validation errors?:|exceeds? (n_ctx|context window)": "refused"},
    title="llama.cpp Python",
    describe=lambda pages, model: {"version": pages.at("/openapi.json", "info", "version")},
)


def recipe(setup: Setup) -> ServerRecipe | WorkerRecipe:
    binary = _binary(setup)
    defaults = {
        "model": "<gguf>",
        "mmproj": "<mmproj>",
        "ctx-size": CONTEXT,
        "threads": engine_threads(),
    }
    chosen = flags(setup, dict(defaults))
    files = gguf_files(setup.card, _precision(setup))._asdict()
    if chosen.pop("command", False):
        program = Path(shutil.which(binary) or binary).with_name(_COMMAND_LINE)
        if not program.exists():
            raise UsageError(f"There is no {program.name} beside {PROGRAM}. Build it too.")
        command = [str(program), *spelled(dict(defaults)), *_ONE_ANSWER]
        return command_recipe(Recipe(files=files), command, ["--image", "<path>"])
    if chosen.get("draft") in PRECISIONS:  # the model drafts for itself, at that precision
        files["draft"] = gguf_files(setup.card, str(chosen.pop("draft"))).gguf
        chosen["model-draft"] = "<draft>"
    return ServerRecipe([binary, *spelled(chosen | ADDRESS)], NATIVE, files=files)


def _precision(setup: Setup) -> str:
    return str(setup.options.get("precision", "f16"))


def _python_recipe(setup: Setup) -> ServerRecipe:
    defaults: dict[str, object] = {
        "n_ctx": CONTEXT,
        "n_batch": 512,
        "n_threads": engine_threads(),
        "n_threads_batch": engine_threads(),
        "last_n_tokens_size": PYTHON.own_window,
        # By default, and as documented, a new request ends the stream of the one before it.
        "interrupt_requests": False,
    }
    chosen = flags(setup, defaults, underscores=True)
    handler = str(chosen.pop("chat_handler", setup.card.gguf.chat_handler or "MTMDChatHandler"))
    if "chat_format" not in chosen:
        if handler not in _CHAT_FORMATS:
            raise unknown_name("chat handler", handler, _CHAT_FORMATS)
        chosen["chat_format"] = _CHAT_FORMATS[handler]
    found = environment(PACKAGE, setup)
    files = gguf_files(setup.card, _precision(setup), found)
    sizes = {name: v for name, v in chosen.items() if isinstance(v, int) and v > 0}
    words = {"model": "<gguf>", "clip_model_path": "<mmproj>"} | chosen | ADDRESS
    return ServerRecipe(
        ["<python>", "-m", "llama_cpp.server", *spelled(words, switches=False)],
        # Without a window of its own, none that a request asks for can match.
        replace(PYTHON, own_window=sizes.get("last_n_tokens_size", -1)),
        model="<gguf>",
        info={
            "precision": _precision_in(str(files.gguf)),
            "context": sizes.get("n_ctx"),
            "prefill_step": sizes.get("n_batch"),
        },
        files=files._asdict(),
        environment=replace(
            found.noting(f"Started with {' '.join(spelled(chosen, switches=False))}."),
            preload=("llama_cpp.server.app", "uvicorn.protocols.http.auto"),
        ),
    )


def _precision_in(gguf: str) -> str | None:
    """As the file's name gives it, which is all that a server shows."""
    found = _PRECISION.findall(PurePosixPath(gguf).stem.lower())
    return str(found[-1]) if found else None


def _binary(setup: Setup) -> str:
    if setup.version is None:
        if shutil.which(PROGRAM):
            return PROGRAM
        raise UnavailableError(
            f"{PROGRAM} is not on PATH. Install llama.cpp (brew install llama.cpp), "
            f"or name the binary as {PROGRAM}@PATH."
        )
    path = named_path(setup)
    places = [path, *(path / sub / PROGRAM for sub in ("", "bin", "build/bin"))] if path else []
    built = next((place for place in places if shutil.which(place)), None)
    # What lies in the user's own build folder may be older than the change under test.
    if path and (path / _MARK).is_file() and (setup.as_of or not built):
        built = builds.programs(path, (PROGRAM, _COMMAND_LINE), _BUILD_FLAGS) / PROGRAM
    if built:
        return str(built)
    raise UsageError(
        f"{setup.version!r} holds no {PROGRAM}. "
        "After the @, name the binary, its build folder or a checkout."
    )


_BOTH: dict[str, Any] = {
    "lacks_model": LACKS_MODEL,
    "defects": (DOUBLED_TILE,),
    "compiled": True,
    "not_generation": NOT_GENERATION,
}
_INSTALL = "Run: brew install llama.cpp, or: conda install -c conda-forge llama.cpp"
ENGINES = [
    Spec(
        "llama-cpp-server",
        _python_recipe,
        PACKAGE,
        "llama-cpp",
        "sse-starlette",
        modes=PYTHON_SERVER,
        serves=True,
        **_BOTH,
    ),
    Spec(
        PROGRAM,
        recipe,
        needs=PROGRAM,
        how_to_install=_INSTALL,
        modes=SERVER,
        mark=_MARK,
        serves=True,
        **_BOTH,
    ),
]
DIALECTS = [NATIVE, PYTHON]
