"""The expected side of parity tests: transformers' own processor and model, in float32."""

import io
from dataclasses import dataclass

import numpy as np
import PIL.Image
import torch
from transformers import AutoImageProcessor, AutoModelForImageTextToText, AutoProcessor

from harness.core.generation import Probe

EVERYTHING = Probe(observe=("prompt_ids", "pixels", "features", "logits"))


@dataclass(frozen=True)
class Expected:
    prompt_ids: list[int]
    pixels: np.ndarray
    features: np.ndarray
    logits: np.ndarray
    tokens: tuple[int, ...]
    text: str


class Reference:
    def __init__(self, folder):
        self.model, loading = AutoModelForImageTextToText.from_pretrained(
            folder, dtype=torch.float32, output_loading_info=True
        )
        assert not any(loading.values()), loading
        self.processor = AutoProcessor.from_pretrained(folder)
        # Pillow's resizing, which is the same with and without torchvision.
        self.processor.image_processor = AutoImageProcessor.from_pretrained(folder, backend="pil")

    @torch.inference_mode()
    def answer(self, request):
        turns = [
            {"role": message.role, "content": [_part(part) for part in message.parts]}
            for message in request.messages
        ]
        inputs = self._inputs(turns)
        output = self.model.generate(
            **inputs,
            max_new_tokens=request.sampling.max_tokens,
            do_sample=False,
            use_cache=True,
            output_logits=True,
            return_dict_in_generate=True,
        )
        images = {k: v for k, v in inputs.items() if "pixel" in k or k.startswith("image_")}
        features = self.model.model.get_image_features(**images, return_dict=True).pooler_output
        ids = inputs["input_ids"][0].tolist()
        tokens = output.sequences[0, len(ids) :].tolist()
        return Expected(
            prompt_ids=ids,
            pixels=inputs["pixel_values"].numpy(),
            features=torch.cat([part.reshape(-1, part.shape[-1]) for part in features]).numpy(),
            logits=torch.cat(output.logits).numpy(),
            tokens=tuple(tokens),
            text=self.processor.decode(tokens, skip_special_tokens=True),
        )

    def _inputs(self, turns):
        if "image" in self.processor.chat_template:
            return self.processor.apply_chat_template(
                turns,
                add_generation_prompt=True,
                tokenize=True,
                return_dict=True,
                return_tensors="pt",
            )
        # Such a template takes strings, in which its users mark the images themselves.
        images = [part["image"] for turn in turns for part in turn["content"] if "image" in part]
        for turn in turns:
            turn["content"] = "".join(part.get("text", "<image>\n") for part in turn["content"])
        text = self.processor.apply_chat_template(turns, add_generation_prompt=True)
        has_start = text.startswith(self.processor.tokenizer.bos_token)
        return self.processor(images, text, add_special_tokens=not has_start, return_tensors="pt")


def _part(part):
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return {"type": "image", "image": PIL.Image.open(io.BytesIO(part.read())).convert("RGB")}
