"""The `mlx` and `mlx-server` engines: the bundled stack, alone and behind `harness serve`."""

from dataclasses import replace
from typing import Any

from harness.checkpoints.weights import checkpoint
from harness.core.engine import Mode, Setup
from harness.core.errors import UsageError
from harness.core.request import Sampling
from harness.engines.environments.environments import Environment, Package, environment, named_path
from harness.engines.http.dialects import USUAL_FIELDS, Dialect, same
from harness.engines.http.flags import ADDRESS, flags, spelled
from harness.engines.plugins import STACK_PRELOAD, plugin_recipe
from harness.engines.spec import Recipe, ServerRecipe, Spec, WorkerRecipe, command_recipe
from harness.engines.workers.launcher import IF_SAFE, OTHER_HARNESS

_PACKAGE = Package("vlm-harness", module="harness", published=False)
# The names that every commit of the harness knows; see `harness._moved`.
_OTHER_WORKER = "harness.workers.plugin:PluginWorker"
_OTHER_STACK = "harness.workers.bundled:Bundled"
_OTHER_PRELOAD = tuple(IF_SAFE + name for name in (_OTHER_WORKER, _OTHER_STACK, *STACK_PRELOAD))
_LACKS_MODEL = "The bundled stack does not implement"
_COMMAND = (
    *("<python>", "-m", "harness", "generate", "--model", "<weights>", "--prompt", "<prompt>"),
    *("--max-tokens", "<max_tokens>"),
)
_MODES = {
    **{name: Mode(options={"dtype": name}) for name in ("float16", "bfloat16")},
    "batch": Mode(),
    "prompt-cache": Mode(options={"prompt_cache": True}),
}
_API_MODES = _MODES | {
    "thread": Mode(options={"thread": True}),
    "command-line": Mode(options={"command": True}),
}
_SERVER_MODES = _MODES | {
    "image-url": Mode(options={"images": "url", "allow-urls": True}),
    "image-path": Mode(options={"images": "path", "allow-files": True}),
    "defaults": Mode(defaults={"temperature": 0, "top_p": 1, "repetition_penalty": 1}),
}

HARNESS = Dialect(
    "vlm-harness",
    same(*Sampling.model_fields, "prefill_step", "longest_edge"),
    fields=USUAL_FIELDS | {"grammar": "grammar", "thinking_budget": "thinking_budget"},
    not_crashes={"The bundled stack cannot": "unsupported"},
    features=("stream", "overlap", "logprobs", "prefill_step", "refuses"),
    owner="vlm-harness",
    has_schema=False,
    describe=lambda pages, model: {
        "context": pages.listed(model, "max_model_len", int),
        "precision": pages.listed(model, "precision", str),
        "prefill_step": pages.listed(model, "prefill_step", int),
    },
)


def _api(setup: Setup) -> WorkerRecipe:
    # Here and not in the worker, so that a download does not count against the time limit.
    weights = checkpoint(setup.card)
    if setup.options.get("command"):
        found = _other_copy(setup) if setup.version else environment(_PACKAGE, setup)
        base = Recipe(files={"weights": weights}, environment=found)
        words = [*_COMMAND, "--dtype", str(setup.options.get("dtype", "float32"))]
        words += ["--trust-remote-code"] * setup.card.trust_remote_code
        return command_recipe(base, words, ["--image", "<path>"])
    if setup.version is None and not setup.pins:
        return plugin_recipe(setup, "harness.engines.mlx.worker:Bundled")
    found = replace(_other_copy(setup), preload=_OTHER_PRELOAD)
    return replace(plugin_recipe(setup, _OTHER_STACK), worker=_OTHER_WORKER, environment=found)


def _server(setup: Setup) -> ServerRecipe:
    if setup.version or setup.pins:
        found = _other_copy(setup)
    else:
        served = (
            "harness.stack.serve.app",
            "harness.stack.serve.listen",
            "harness.jobs.selftest.faults",
            "typer",
        )
        found = replace(environment(_PACKAGE, setup), preload=STACK_PRELOAD + served)
    defaults = {
        "model": "<weights>",
        "dtype": "float32",  # as for the mlx engine, so that one baseline holds on every platform
        "trust-remote-code": setup.card.trust_remote_code,
    }
    chosen = flags(setup, defaults)
    chosen["no-prompt-cache"] = chosen.pop("prompt-cache", True) is False
    command = ["<python>", "-m", "harness", "serve", *spelled(chosen | ADDRESS)]
    files = {"weights": checkpoint(setup.card)}
    return ServerRecipe(command, HARNESS, files=files, environment=found)


def _other_copy(setup: Setup) -> Environment:
    if setup.version and not named_path(setup):
        raise UsageError(
            f"{setup.engine!r} names no checkout. The bundled stack has no releases: "
            "after the @, give the path of a vlm-harness checkout."
        )
    found = environment(_PACKAGE, setup)
    # Without the safe path, a harness in the current folder would be imported in its place.
    return replace(found, env=found.env | {OTHER_HARNESS: "1", "PYTHONSAFEPATH": "1"})


def _runs(model_type: str) -> bool:
    from harness.stack.families import MODULES

    return model_type in MODULES


# The harness around the stack. The checks that judge a checkout are never the checkout's own.
_NOT_GENERATION = (
    *("datasets", "models", "constraints.txt", "harness/api.py", "harness/testing"),
    *(f"harness/{name}" for name in ("cases", "checks", "jobs", "judge", "report", "results")),
)
_BOTH: dict[str, Any] = {
    "runs": _runs,
    "lacks_model": _LACKS_MODEL,
    "not_generation": _NOT_GENERATION,
    "standard_models": ("tiny-idefics3", "tiny-qwen3-vl"),
}
ENGINES = [
    Spec("mlx", _api, needs="mlx", modes=_API_MODES, mark="harness/stack/model.py", **_BOTH),
    Spec("mlx-server", _server, needs="mlx", modes=_SERVER_MODES, serves=True, **_BOTH),
]
DIALECTS = [HARNESS]
