"""A standalone script's engine: transformers' own API."""

from __future__ import annotations

import os

from harness.claims.judge import Json
from harness.reproduce.script.files import HERE, model_files


class Engine:
    def __init__(self, model: Json) -> None:
        import torch
        from transformers import AutoModelForImageTextToText, AutoProcessor

        folder, options = model_files(model)["weights"], model["options"]
        trust = {"trust_remote_code": model["trust_remote_code"]}
        self.processor = AutoProcessor.from_pretrained(folder, **trust)
        self.model = AutoModelForImageTextToText.from_pretrained(
            folder, attn_implementation=options.get("attn_implementation"), **trust
        ).to(options.get("device", "cpu"), getattr(torch, options.get("dtype", "float32")))
        self.pid = os.getpid()

    def ask(self, request: Json) -> Json:
        import torch
        from transformers.image_utils import load_image

        processor, tokenizer = self.processor, self.processor.tokenizer
        messages, images = [], []
        for message in request["messages"]:
            parts = message["parts"]
            images += [load_image(str(HERE / p["file"])) for p in parts if not isinstance(p, str)]
            content = [
                {"type": "text", "text": p} if isinstance(p, str) else {"type": "image"}
                for p in parts
            ]
            messages.append({"role": message["role"], "content": content})
        prompt = processor.apply_chat_template(messages, add_generation_prompt=True, tokenize=False)
        inputs = processor(
            text=[prompt],
            images=[images] if images else None,
            add_special_tokens=not (tokenizer.bos_token and prompt.startswith(tokenizer.bos_token)),
            return_tensors="pt",
        ).to(self.model.device, self.model.dtype)
        torch.manual_seed(request["seed"])
        options, length = request["options"], inputs["input_ids"].shape[1]
        output = self.model.generate(**inputs, **options, use_cache=True, tokenizer=tokenizer)
        tokens = output[0, length:]
        text = whole = tokenizer.decode(tokens, skip_special_tokens=True)
        for stop in options.get("stop_strings", ()):
            text = text.partition(stop)[0]
        cut = len(tokens) == options["max_new_tokens"] and text == whole
        return {
            "text": text,
            "finish_reason": "length" if cut else "stop",
            "prompt_tokens": length,
            "completion_tokens": len(tokens),
        }
