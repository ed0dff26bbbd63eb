"""Joining a rendered template and its pictures into a prompt."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from harness.core.errors import UsageError
from harness.core.generation import Trace
from harness.stack.family import Picture, Processor, Prompt


def check_fits(tokens: int, context: int) -> None:
    if tokens >= context:
        raise UsageError(
            f"The prompt has {tokens} tokens or more, which leaves no room in the model's context "
            f"of {context}. Shorten it, or send fewer or smaller images."
        )


def expand(processor: Processor, text: str, pictures: Sequence[Picture]) -> str:
    """`text` with each image's marker replaced by its tokens."""
    try:
        text.encode()
    except UnicodeEncodeError as error:
        raise UsageError(
            f"The messages hold {text[error.start]!a}, which is not a character. Remove it."
        ) from error
    first, *rest = text.split(processor.marker)
    if len(rest) != len(pictures):
        raise UsageError(
            f"The prompt has {len(rest)} {processor.marker} markers for {len(pictures)} images. "
            "Send images as parts of user messages, and keep the marker out of the text."
        )
    return first + "".join(p.text + after for p, after in zip(pictures, rest, strict=True))


def assemble(
    processor: Processor, text: str, ids: Sequence[int], pictures: Sequence[Picture], inject: Trace
) -> Prompt:
    if not ids:
        raise UsageError("The prompt is empty. Add some text or an image.")
    slots = np.flatnonzero(np.array(ids) == processor.tokenizer.id_of(processor.image_token))
    if (needed := sum(picture.tokens for picture in pictures)) != len(slots):
        pictures = _recut(pictures, len(slots), inject)
        if len(pictures) != 1:
            raise UsageError(
                f"The prompt has {len(slots)} image tokens, and its images need {needed}. "
                f"Keep {processor.image_token} out of the text."
            )
    elif inject.pixels is not None and pictures:
        if inject.pixels.size != (own := processor.join(pictures)).size:
            raise UsageError(f"Injected pixels have shape {inject.pixels.shape}, not {own.shape}.")
        pictures = processor.split(inject.pixels.reshape(own.shape), pictures)
    each = np.split(slots, np.cumsum([picture.tokens for picture in pictures], dtype=np.int64))
    return Prompt(text, tuple(ids), tuple(pictures), tuple(each[:-1]))


def _recut(pictures: Sequence[Picture], tokens: int, inject: Trace) -> list[Picture]:
    """Another engine cut the images into other views: take them all as one picture, if possible."""
    if not (tokens and pictures) or pictures[0].grid:
        return []
    picture = replace(pictures[0], tokens=tokens)
    if inject.features is not None:
        return [picture]
    view = picture.pixels.shape[1:]
    if inject.pixels is None or inject.pixels.shape[-len(view) :] != view:
        return []
    return [replace(picture, pixels=inject.pixels.reshape(-1, *view))]
