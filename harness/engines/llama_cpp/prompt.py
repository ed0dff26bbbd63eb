"""The exact prompt for llama-cpp-python: the model's own chat template, as transformers has it."""

from __future__ import annotations

import datetime
import re
from typing import Any, NoReturn

import llama_cpp
from jinja2.sandbox import ImmutableSandboxedEnvironment

from harness.core.plain import Json, PlainRequest
from harness.engines.workers import protocol, requests

# How templates mark an image, and the token that stands for each of its positions. llama.cpp puts
# back whatever surrounds that token.
MARKERS = {
    "<|vision_start|><|image_pad|><|vision_end|>": "<|image_pad|>",
    "<|begin_of_image|><|image|><|end_of_image|>": "<|image|>",
    "<|image|>": "<|patch|>",
    "<|patch|>": "<|patch|>",
    "<start_of_image>": "<image_soft_token>",
    "[IMG]": "[IMG]",
    "<image>": "<image>",
}
# Has a stock handler pass the parts of one message through untouched.
_VERBATIM = (
    "{% for part in messages[0].content %}"
    "{{ part.text if part.type == 'text' else part.image_url.url }}{% endfor %}"
)


def can_be_exact() -> bool:
    return hasattr(llama_cpp.llama_chat_format.Llava15ChatHandler, "CHAT_FORMAT")


def verbatim_handler(mmproj: str) -> Any:
    handler = llama_cpp.llama_chat_format.Llava15ChatHandler(clip_model_path=mmproj)
    handler.CHAT_FORMAT, handler.DEFAULT_SYSTEM_MESSAGE = _VERBATIM, None
    return handler


class Template:
    def __init__(self, llama: Any) -> None:
        self._llama = llama
        self._source = llama.metadata.get("tokenizer.chat_template", "")
        self.marker = next((marker for marker in MARKERS if marker in self._source), "<image>")
        tokens = llama.tokenize(MARKERS[self.marker].encode(), add_bos=False, special=True)
        # None where the vocabulary has no such token, so that prompt ids cannot be shown.
        self.image_id: int | None = tokens[0] if len(tokens) == 1 else None

    def render(self, request: PlainRequest) -> str:
        if not self._source:
            raise protocol.UnsupportedError("The GGUF file has no chat template")
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        # transformers' own tag marks an answer for training, and renders as nothing.
        source = re.sub(r"(\{%-?\s*)generation(\s*-?%\})", r"\1if true\2", self._source)
        source = re.sub(r"(\{%-?\s*)endgeneration(\s*-?%\})", r"\1endif\2", source)
        return environment.from_string(source).render(
            messages=requests.template_messages(request, self._source, self.marker),
            add_generation_prompt=True,
            bos_token=self._text_of(self._llama.token_bos()),
            eos_token=self._text_of(self._llama.token_eos()),
            raise_exception=_refuse,
            strftime_now=datetime.datetime.now().strftime,
        )

    def verbatim_messages(self, prompt: str, request: PlainRequest) -> list[Json]:
        """What makes `verbatim_handler` evaluate exactly `prompt`."""
        bos = self._llama.token_bos()
        if self._llama.tokenize(b"a", add_bos=True)[0] == bos:  # the handler adds one
            prompt = prompt.removeprefix(self._text_of(bos))
        images = requests.images_of(request)
        first, *rest = prompt.split(self.marker)
        if len(rest) != len(images):
            raise protocol.RefusedError(
                f"The prompt has {len(rest)} {self.marker} markers for {len(images)} images"
            )
        parts = [{"type": "text", "text": first}]
        for index, text in enumerate(rest):
            parts += [
                requests.image_url(requests.data_uri(images[index])),
                {"type": "text", "text": text},
            ]
        return [{"role": "user", "content": parts}]

    def _text_of(self, token: int) -> str:
        return str(self._llama._model.token_get_text(token)) if token >= 0 else ""


def _refuse(message: str) -> NoReturn:
    raise protocol.RefusedError(message)
