"""A standalone script's engine: llama-cpp-python's own API."""

from __future__ import annotations

import base64
import os
from typing import Any

from harness.claims.judge import Json
from harness.reproduce.script.files import HERE, model_files


class Engine:
    def __init__(self, model: Json) -> None:
        import llama_cpp

        files, formats = model_files(model), llama_cpp.llama_chat_format
        stock = "MTMDChatHandler" if hasattr(formats, "MTMDChatHandler") else "Llava15ChatHandler"
        handler = getattr(formats, model["chat_handler"] or stock)(clip_model_path=files["mmproj"])
        options = dict(model["options"])
        for name in ("type_k", "type_v"):
            if isinstance(options.get(name), str):
                options[name] = getattr(llama_cpp, f"GGML_TYPE_{options[name].upper()}")
        self.llama = llama_cpp.Llama(files["gguf"], chat_handler=handler, **options)
        self.defaults = self.llama.last_n_tokens_size, self.llama.n_batch
        self.pid = os.getpid()

    def ask(self, request: Json) -> Json:
        llama, window = self.llama, request.get("penalty_window", self.defaults[0])
        llama.last_n_tokens_size = window or llama.n_ctx()
        llama.n_batch = request.get("prefill_step", self.defaults[1])
        messages = [{"role": m["role"], "content": content(m)} for m in request["messages"]]
        reply = llama.create_chat_completion(messages, **request["options"])
        if not request["options"]["stream"]:
            choice = reply["choices"][0]
            text, ending = choice["message"]["content"], choice["finish_reason"]
            return {"text": text, "finish_reason": ending, **reply["usage"]}
        chunks: list[str] = []
        for event in reply:
            choice = event["choices"][0]
            chunks += filter(None, [choice["delta"].get("content")])
            if len(chunks) == request.get("cancel_after"):
                break
        reply.close()
        return {"text": "".join(chunks), "finish_reason": choice["finish_reason"]}


def content(message: Json) -> Any:
    def part(one: Any) -> Json:
        if isinstance(one, str):
            return {"type": "text", "text": one}
        data = base64.b64encode((HERE / one["file"]).read_bytes()).decode()
        kind = one["file"].rpartition(".")[2].replace("jpg", "jpeg")
        return {"type": "image_url", "image_url": {"url": f"data:image/{kind};base64,{data}"}}

    parts = message["parts"]
    is_text = message["role"] != "user" and all(isinstance(one, str) for one in parts)
    return "".join(parts) if is_text else [part(one) for one in parts]
