"""A standalone script's engine: mlx-vlm's own API."""

from __future__ import annotations

import importlib
import inspect
import os
import shutil
import tempfile
from pathlib import Path
from typing import Any

from harness.claims.judge import Json
from harness.reproduce.script.files import HERE, model_files

CACHES = {
    "prompt_cache": ("prompt_cache_state", "mlx_vlm.generate", "PromptCacheState"),
    "prefix_cache": ("apc_manager", "mlx_vlm.apc", "APCManager"),
    "vision_cache": ("vision_cache", "mlx_vlm.vision_cache", "VisionFeatureCache"),
}


class Engine:
    def __init__(self, model: Json) -> None:
        import mlx_vlm

        folder, trust = model_files(model)["weights"], model["trust_remote_code"]
        self.model, self.processor = mlx_vlm.load(folder, trust_remote_code=trust)
        # Only the caches and options that this release has.
        source = inspect.getsource(mlx_vlm.stream_generate)
        self.caches = {
            keyword: getattr(importlib.import_module(module), name)()
            for keyword, module, name in map(CACHES.__getitem__, model["caches"])
            if keyword in source
        }
        generation = importlib.import_module(mlx_vlm.stream_generate.__module__)
        self.known = inspect.signature(generation.generate_step).parameters
        self.images = tempfile.TemporaryDirectory()
        self.pid = os.getpid()

    def ask(self, request: Json) -> Json:
        import mlx.core as mx
        import mlx_vlm

        prompt, paths = self.prompt(request["messages"])
        options = {name: v for name, v in request["options"].items() if name in self.known}
        arguments = (self.model, self.processor, prompt, paths or None)
        mx.random.seed(request["options"]["seed"])
        if request.get("stream"):
            chunks: list[str] = []
            stream = mlx_vlm.stream_generate(*arguments, **options, **self.caches)
            for result in stream:
                chunks += filter(None, [result.text])
                if len(chunks) == request.get("cancel_after"):
                    break
            stream.close()
        else:
            result = mlx_vlm.generate(*arguments, **options, **self.caches)
            chunks = [result.text]
        ending = "length" if result.generation_tokens >= options["max_tokens"] else "stop"
        return {
            "text": "".join(chunks),
            "finish_reason": getattr(result, "finish_reason", None) or ending,
            "prompt_tokens": result.prompt_tokens,
            "completion_tokens": result.generation_tokens,
        }

    def prompt(self, messages: list[Json]) -> tuple[Any, list[str]]:
        import mlx_vlm

        paths: list[str] = []

        def part(one: Any) -> Json:
            if isinstance(one, str):
                return {"type": "text", "text": one}
            # Requests share one folder, so that a name can come to hold a new image.
            path = Path(self.images.name, one["name"])
            if str(path) in paths:
                path = path.with_name(f"{len(paths)}-{path.name}")
            paths.append(str(shutil.copy(HERE / one["file"], path)))
            return {"type": "image", "image": paths[-1]}

        typed = hasattr(mlx_vlm.prompt_utils, "extract_text_from_content")
        chat: Any = []
        for message in messages:
            parts = [part(one) for one in message["parts"]]
            text = " ".join(one for one in message["parts"] if isinstance(one, str))
            content = parts if typed and message["role"] == "user" else text
            chat.append({"role": message["role"], "content": content})
        if len(chat) == 1 and [one["type"] for one in parts] == ["image"] * len(paths) + ["text"]:
            chat = text  # the documented call: images, and then one text
        config = self.model.config
        prompt = mlx_vlm.apply_chat_template(self.processor, config, chat, num_images=len(paths))
        return prompt, paths
