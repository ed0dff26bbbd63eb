"""What a standalone script needs for each kind of engine, in that engine's own words."""

import base64
import re
from abc import ABC, abstractmethod
from dataclasses import replace
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

from harness.checkpoints.gguf import gguf_files
from harness.checkpoints.weights import checkpoint
from harness.claims.judge import Json
from harness.core.engine import Setup, Wire
from harness.core.request import DEFAULT_PENALTY_WINDOW, Image, Request
from harness.engines.http.bodies import chat_body, settings
from harness.engines.http.dialects import DIALECTS
from harness.engines.http.engine import BODY_OPTION, prefixed
from harness.engines.http.local import Recipe, variables
from harness.engines.registry import MODULES
from harness.runs.record import Tested

INPUTS_FOLDER = "inputs"
_PORT = 987654321  # no real one, so that it can be found in a command line again
_LLAMA_CONTEXT = 5120


class Port(ABC):
    script: str  # the module in `harness.reproduce.script` that drives the engine

    def __init__(self, tested: Tested) -> None:
        self.tested = tested

    @abstractmethod
    def model(self, setup: Setup) -> Json:
        """How to load it. A `Path` among the values is a model file or folder."""

    @abstractmethod
    def request(self, request: Request) -> Json: ...


def port_for(tested: Tested) -> Port:
    if tested.info and tested.info.wire:
        return _Http(tested, tested.info.wire)
    ports: dict[str, type[_LlamaCpp | _MlxVlm | _Transformers]] = {
        "llama-cpp": _LlamaCpp,
        "mlx-vlm": _MlxVlm,
        "transformers": _Transformers,
    }
    return ports.get(tested.setup.name, _Plugin)(tested)


def input_file(image: Image) -> str:
    """Where a reproduction keeps an image under a name that a person can open and attach."""
    ending = _file_name(image).rpartition(".")[2].lower()
    label = re.sub(r"\W+", "-", image.label, flags=re.ASCII)[:24] or "image"
    return f"{INPUTS_FOLDER}/{label}-{image.digest[:8]}.{ending if ending.isalnum() else 'png'}"


def _file_name(image: Image) -> str:
    return re.sub(r"[^\w.-]", "_", Path(image.name).name).lstrip(".")[-60:] or "image"


def _messages(request: Request) -> list[Json]:
    def part(one: str | Image) -> str | Json:
        return one if isinstance(one, str) else {"file": input_file(one), "name": _file_name(one)}

    return [{"role": m.role, "parts": list(map(part, m.parts))} for m in request.messages]


def _if_set(**values: object) -> Json:
    return {name: value for name, value in values.items() if value is not None}


def _streams(request: Request) -> bool:
    return request.stream or request.cancel_after is not None


class _Plugin(Port):
    script = "on_plugin"

    def model(self, setup: Setup) -> Json:
        plugins = {point.name: point.value for point in entry_points(group="harness.engines")}
        return {
            "engine": setup.name,
            "class": plugins.get(setup.name, "harness.workers.bundled:Bundled"),
            "card": setup.card.model_dump(mode="json", exclude_defaults=True),
            "options": setup.options,
        }

    def request(self, request: Request) -> Json:
        rest = request.model_dump(mode="json", exclude={"messages"}, exclude_defaults=True)
        return {"messages": _messages(request), "settings": rest}


class _MlxVlm(Port):
    script = "on_mlx_vlm"
    _CACHES = ("prompt_cache", "prefix_cache", "vision_cache")

    def model(self, setup: Setup) -> Json:
        usual, prefix = setup.options.get("caches", True), setup.options.get("prefix_cache", False)
        # As in the engine: the prompt cache would shadow the prefix cache.
        wanted = {"prompt_cache": usual and not prefix, "vision_cache": usual} | setup.options
        return {
            "weights": checkpoint(setup.card, layout="mlx-vlm"),
            "trust_remote_code": setup.card.trust_remote_code,
            "caches": [name for name in self._CACHES if wanted.get(name)],
        }

    def request(self, request: Request) -> Json:
        sampling, loading = request.sampling, ("as_installed", "caches", *self._CACHES)
        window = sampling.penalty_window
        window = DEFAULT_PENALTY_WINDOW if window is None else window
        options = {
            **sampling.model_dump(exclude={"penalty_window", "penalize_prompt", "stop"}),
            "logit_bias": sampling.logit_bias or None,
            **{f"{kind}_context_size": window for kind in ("repetition", "frequency", "presence")},
            **{name: v for name, v in self.tested.setup.options.items() if name not in loading},
            **_if_set(prefill_step_size=request.prefill_step),
        }
        delivery = _if_set(stream=_streams(request) or None, cancel_after=request.cancel_after)
        return {"messages": _messages(request), "options": options} | delivery


class _LlamaCpp(Port):
    script = "on_llama_cpp"

    def model(self, setup: Setup) -> Json:
        options = dict(setup.options)
        precision = str(options.pop("precision", "f16"))
        handler = options.pop("chat_handler", setup.card.gguf.chat_handler)
        gguf, mmproj = gguf_files(setup.card, precision)
        cache = {"type_k": "f32", "type_v": "f32"} if precision == "f32" else {}
        usual = {"n_ctx": _LLAMA_CONTEXT, "logits_all": True, "verbose": False} | cache
        return {"gguf": gguf, "mmproj": mmproj, "chat_handler": handler, "options": usual | options}

    def request(self, request: Request) -> Json:
        sampling = request.sampling
        same = {"max_tokens", "temperature", "top_k", "top_p", "min_p", "stop"}
        options = {
            **sampling.model_dump(mode="json", include=same),
            "seed": sampling.seed % (2**32 - 1),
            "repeat_penalty": sampling.repetition_penalty,
            "frequency_penalty": sampling.frequency_penalty,
            "presence_penalty": sampling.presence_penalty,
            "logit_bias": sampling.logit_bias or None,
            "stream": _streams(request),
        }
        return {"messages": _messages(request), "options": options} | _if_set(
            penalty_window=sampling.penalty_window,
            prefill_step=request.prefill_step,
            cancel_after=request.cancel_after,
        )


class _Transformers(Port):
    script = "on_transformers"

    def model(self, setup: Setup) -> Json:
        trust = setup.card.trust_remote_code
        return {
            "weights": checkpoint(setup.card),
            "trust_remote_code": trust,
            "options": setup.options,
        }

    def request(self, request: Request) -> Json:
        sampling = request.sampling
        options: Json = {
            "max_new_tokens": request.cancel_after or sampling.max_tokens,
            "do_sample": sampling.temperature > 0,
            "repetition_penalty": float(sampling.repetition_penalty),
        }
        if options["do_sample"]:
            options |= sampling.model_dump(include={"temperature", "top_k", "top_p", "min_p"})
        bias = [[[token], float(value)] for token, value in sampling.logit_bias.items()]
        options |= _if_set(sequence_bias=bias or None, stop_strings=list(sampling.stop) or None)
        return {"messages": _messages(request), "options": options, "seed": sampling.seed}


class _Http(Port):
    script = "on_http"

    def __init__(self, tested: Tested, wire: Wire) -> None:
        super().__init__(tested)
        self._wire = wire
        self._is_url = tested.setup.engine.startswith(("http://", "https://"))

    def model(self, setup: Setup) -> Json:
        if self._is_url:
            return {"url": setup.engine, "route": self._wire.route}
        files: dict[str, Path] = {}

        def portable(word: str) -> str:
            flag, equals, value = word.rpartition("=")
            if name := _model_file(value):
                files.setdefault(name, Path(value))
                if files[name] == Path(value):
                    return f"{flag}{equals}<{name}>"
            return word.replace(str(_PORT), "<port>")

        recipe = _recipe(setup)
        command = [portable(word) for word in recipe.arguments(_PORT)]
        portable(recipe.model or "")  # some servers load whichever folder a request names
        if recipe.launch.worker:
            command = ["<python>", "-m", *command]
        elif setup.engine == "llama-server":
            command[0] = setup.engine
        started = {"command": command, "env": variables(setup), "url": ""}
        return {**files, **started, "route": self._wire.route}

    def request(self, request: Request) -> Json:
        wire = self._wire
        dialect = replace(DIALECTS[wire.dialect], names=wire.names)
        sent = settings(request, dialect)[0] | prefixed(self.tested.setup, BODY_OPTION)
        name = None if self._is_url else _model_file(wire.model)
        body = chat_body(request, dialect, f"<{name}>" if name else wire.model, sent)
        files = {base64.b64encode(i.read()).decode(): input_file(i) for i in request.images}
        return {"body": _without_images(body, files)} | _if_set(cancel_after=request.cancel_after)


def _recipe(setup: Setup) -> Recipe:
    # The key is the user's secret, so the script reads it from the environment as we do.
    setup = setup.replace(engine=setup.engine.replace("{key}", "<key>"))
    module = import_module(f"harness.engines.{MODULES.get(setup.name, 'http.command')}")
    recipe: Recipe = module.recipe(setup)
    return recipe


def _model_file(word: str) -> str | None:
    """Which of a model's files a word of a command line names, if any."""
    if not word.startswith("/") or len(word) > 1000:
        return None
    path = Path(word)
    if path.suffix == ".gguf" and path.is_file():
        return "mmproj" if "mmproj" in path.name else "gguf"
    return "weights" if (path / "config.json").is_file() else None


def _without_images(value: Any, files: dict[str, str]) -> Any:
    if isinstance(value, dict):
        return {key: _without_images(item, files) for key, item in value.items()}
    if isinstance(value, list):
        return [_without_images(item, files) for item in value]
    if isinstance(value, str) and value and (data := value.rpartition(",")[2]) in files:
        return {"$image": files[data], "prefix": value.removesuffix(data)}
    return value
