"""Watches one llama-cpp-python request from outside its chat handler, and carries out a probe."""

from __future__ import annotations

import ctypes
import itertools
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any

import llama_cpp
import numpy as np

from harness.core.plain import PlainProbe, PlainTrace
from harness.engines.workers import observing, protocol, requests

_IMAGE = -1  # stands for an image position among the prompt's ids


def has_native_sampler(llama: Any) -> bool:
    """From 0.3.0, llama.cpp samples. Before, Python kept the logits and counted the prompt."""
    return hasattr(llama, "_init_sampler")


class Watch:
    def __init__(
        self, llama: Any, probe: PlainProbe, marker: str, image_id: int | None, keep_logits: bool
    ) -> None:
        self.prompt_tokens = 0
        self.token_ids: list[int] = []
        self.logits: list[Any] = []
        self._llama, self._probe = llama, probe
        self._marker, self._image_id = marker, image_id
        self._keep_logits = keep_logits or "logits" in probe["observe"]
        self._prompt: list[str] = []
        self._prompt_ids: list[int] = []
        self._features: list[Any] = []
        self._generating = False

    def attached(self) -> AbstractContextManager[None]:
        wrappers: list[observing.Wrapping] = [
            (self._llama, "generate", self._generate),
            (self._llama, "sample", self._sample),
        ]
        if self._probe["observe"] or requests.injects(self._probe):
            wrappers.append((self._llama, "eval", self._eval))
            if mtmd := sys.modules.get("llama_cpp.mtmd_cpp"):
                wrappers.append((mtmd, "mtmd_tokenize", self._mtmd_tokenize))
                wrappers.append((mtmd, "mtmd_helper_eval_chunk_single", self._mtmd_image))
            else:
                llava = sys.modules["llama_cpp.llava_cpp"]
                wrappers.append((self._llama, "tokenize", self._tokenize))
                wrappers.append((llava, "llava_eval_image_embed", self._llava_image))
        return observing.wrapped(*wrappers)

    def trace(self) -> PlainTrace:
        image_id = _IMAGE if self._image_id is None else self._image_id
        ids = [image_id if token == _IMAGE else token for token in self._prompt_ids]
        return {
            "prompt": "".join(self._prompt),
            "prompt_ids": None if _IMAGE in ids else ids,
            "image_tokens": self._prompt_ids.count(_IMAGE),
            "features": np.concatenate(self._features) if self._features else None,
            "logits": np.stack(self.logits) if self.logits else None,
        }

    def _generate(self, original: Any, tokens: Any, **settings: Any) -> Iterator[int]:
        self._generating = True
        inject, force = self._probe["inject"], self._probe["force"]
        if inject["prompt_ids"] is not None or inject["features"] is not None:
            tokens = self._prefill_again(inject["prompt_ids"], inject["features"])
        self.prompt_tokens = len(tokens)
        if force is None:
            yield from original(tokens, **settings)
        else:
            # Decoded here and never yielded, so that no stop rule can end the answer early.
            list(itertools.islice(original(tokens, **settings), len(force)))

    def _sample(self, original: Any, **settings: Any) -> int:
        llama, force = self._llama, self._probe["force"]
        if self._keep_logits and has_native_sampler(llama):
            row = llama_cpp.llama_get_logits_ith(llama.ctx, -1)
            self.logits.append(np.ctypeslib.as_array(row, (llama.n_vocab(),)).copy())
        elif self._keep_logits:
            self.logits.append(llama.scores[llama.n_tokens - 1].copy())
        token = int(original(**settings) if force is None else force[len(self.token_ids)])
        self.token_ids.append(token)
        return token

    def _eval(self, original: Any, tokens: Any) -> None:
        if not self._generating:
            self._prompt_ids += tokens
        original(tokens)

    def _tokenize(self, original: Any, text: bytes, *args: Any, **kwargs: Any) -> Any:
        self._prompt.append(text.decode(errors="replace"))
        return original(text, *args, **kwargs)

    def _llava_image(self, original: Any, context: Any, image: Any, *rest: Any) -> Any:
        self._prompt.append(self._marker)
        self._saw_image(image.contents.embed, image.contents.n_image_pos)
        return original(context, image, *rest)

    def _mtmd_tokenize(self, original: Any, mtmd: Any, chunks: Any, text: Any, *rest: Any) -> Any:
        theirs = llama_cpp.mtmd_cpp.mtmd_default_marker().decode()
        self._prompt.append(text._obj.text.decode(errors="replace").replace(theirs, self._marker))
        return original(mtmd, chunks, text, *rest)

    def _mtmd_image(self, original: Any, mtmd: Any, context: Any, chunk: Any, *rest: Any) -> Any:
        status = original(mtmd, context, chunk, *rest)
        if status == 0:
            # Releases declare this function differently, or not at all.
            output = llama_cpp.mtmd_cpp._libmtmd["mtmd_get_output_embd"]
            output.argtypes, output.restype = [ctypes.c_void_p], ctypes.POINTER(ctypes.c_float)
            self._saw_image(output(mtmd), llama_cpp.mtmd_cpp.mtmd_input_chunk_get_n_tokens(chunk))
        return status

    def _saw_image(self, features: Any, positions: int) -> None:
        self._prompt_ids += [_IMAGE] * positions
        # With deepstack, each row goes on with the features for deeper layers.
        width, whole = self._llama.n_embd(), getattr(llama_cpp, "llama_model_n_embd_inp", None)
        shape = (positions, whole(self._llama.model) if whole else width)
        self._features.append(np.ctypeslib.as_array(features, shape)[:, :width].copy())

    def _prefill_again(self, ids: list[int] | None, features: Any) -> list[int]:
        """Replace what the handler evaluated, keeping whichever of its values is not given."""
        llama = self._llama
        if len(self._prompt_ids) != llama.n_tokens:
            raise protocol.UnsupportedError("Image positions are not consecutive in this model")
        if ids is not None:
            self._prompt_ids = [_IMAGE if token == self._image_id else token for token in ids]
        if features is not None:
            self._features = [np.asarray(features, np.float32)]
        rows = [row for image in self._features for row in image]
        if len(rows) != self._prompt_ids.count(_IMAGE):
            raise protocol.RefusedError(
                f"{len(rows)} image features for {self._prompt_ids.count(_IMAGE)} image positions"
            )
        llama.reset()
        llama._ctx.kv_cache_clear()
        for is_image, run in itertools.groupby(self._prompt_ids, lambda token: token == _IMAGE):
            tokens = list(run)
            if not is_image:
                llama.eval(tokens)
                continue
            for start in range(0, len(tokens), llama.n_batch):
                count = min(llama.n_batch, len(tokens) - start)
                self._decode_features(np.stack(rows[:count]))
                del rows[:count]
        return list(llama.input_ids[: llama.n_tokens].tolist())

    def _decode_features(self, features: Any) -> None:
        llama, (count, width) = self._llama, features.shape
        batch = llama_cpp.llama_batch_init(count, width, 1)
        try:
            batch.n_tokens = count
            ctypes.memmove(batch.embd, features.tobytes(), features.nbytes)
            for index in range(count):
                batch.pos[index] = llama.n_tokens + index
                batch.n_seq_id[index], batch.seq_id[index][0], batch.logits[index] = 1, 0, False
            if status := llama_cpp.llama_decode(llama.ctx, batch):
                raise RuntimeError(f"llama_decode returned {status}")
        finally:
            llama_cpp.llama_batch_free(batch)
        llama.n_tokens += count
