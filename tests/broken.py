"""For each check, an engine that it must fail, and words of the reason that it must give."""

import io
from zlib import crc32

import PIL.Image

from harness.cases.images import open_upright
from harness.core.errors import UsageError
from harness.core.request import Image
from tests.toy import Toy, fail


def altering(change):
    """An engine that answers `change(engine, request)` in place of the request."""

    class Altering(Toy):
        def answer(self, request):
            return super().answer(change(self, request))

    return Altering


def reporting(change):
    """An engine that returns `change(request, generation)`."""

    class Reporting(Toy):
        def answer(self, request):
            return change(request, super().answer(request))

    return Reporting


def reading(change):
    """An engine that reads `change(request, tokens)`."""

    class Reading(Toy):
        def read(self, request):
            return change(request, super().read(request))

    return Reading


def seeing(change):
    """An engine whose image features are `change(engine, image)`, where that is not None."""

    class Seeing(Toy):
        def see(self, image):
            return change(self, image) or super().see(image)

    return Seeing


def spoiled_after(condition):
    class Spoiled(Toy):
        def read(self, request):
            spoiled = self.previous is not None and condition(self.previous, request)
            return super().read(request) + ["left over"] * spoiled

    return Spoiled


def cached_by(key):
    class Cached(Toy):
        def __init__(self, setup):
            super().__init__(setup)
            self.features = {}

        def see(self, image):
            return self.features.setdefault(key(image), super().see(image))

    return Cached


def remembering(key):
    """An engine that answers each request as it did the first with the same `key(request)`."""

    class Remembering(Toy):
        def __init__(self, setup):
            super().__init__(setup)
            self.first = {}

        def answer(self, request):
            return super().answer(self.first.setdefault(key(request).fingerprint(), request))

    return Remembering


def ignoring(name, neutral):
    return altering(lambda _, request: request.sampled(**{name: neutral}))


def dropping(position, kind):
    def drop(_, request):
        messages = list(request.messages)
        if position >= len(messages):
            return request
        parts = [part for part in messages[position].parts if not isinstance(part, kind)]
        messages[position] = messages[position].replace(parts=parts)
        return request.replace(messages=messages)

    return altering(drop)


def with_parts(arrange):
    def change(_, request):
        return request.replace(
            messages=[m.replace(parts=arrange(m.parts)) for m in request.messages]
        )

    return altering(change)


def images_last(_, request):
    texts = [m.replace(parts=[p for p in m.parts if isinstance(p, str)]) for m in request.messages]
    last = texts[-1].replace(parts=(*request.images, *texts[-1].parts))
    return request.replace(messages=[*texts[:-1], last])


def opened(image):
    return PIL.Image.open(io.BytesIO(image.read()))


def misreading(condition):
    return seeing(lambda _, image: "misread" if condition(opened(image)) else None)


def streaming(**changes):
    return reporting(lambda request, g: g.replace(**changes) if request.stream else g)


def raise_(error):
    raise error


def lenient(_, image):
    try:
        open_upright(image.read())
    except UsageError:
        return "blank"


def unstoppable(stream):
    return altering(lambda _, r: r.sampled(stop=()) if r.stream == stream else r)


def drifting(limit):
    """Positions go wrong in a prompt of more than one chunk."""
    return reading(
        lambda r, tokens: tokens[::-1] if len(tokens) > (r.prefill_step or limit) else tokens
    )


class Leaking(Toy):
    def memory(self):
        return super().memory() + self.calls * 10 * 2**20


class Crossed(Toy):
    def overlap(self, requests):
        return super().overlap([r.replace(messages=requests[0].messages) for r in requests])


BROKEN = {
    "load/answers": (
        altering(lambda *_: raise_(fail("crashed", "no kernel"))),
        "crashed: no kernel",
    ),
    "load/image-adds-tokens": (dropping(0, Image), "image is ignored"),
    "load/image-changes-answer": (seeing(lambda *_: "blank"), "image is ignored"),
    "repeat/same-request": (spoiled_after(lambda *_: True), "Request 2 (image A) said"),
    "repeat/memory": (Leaking, "by 10 MB a call"),
    "repeat/after-text-only": (spoiled_after(lambda p, _: not p.images), "after a text-only call"),
    "repeat/after-cancelled": (
        spoiled_after(lambda p, _: bool(p.cancel_after)),
        "after a cancelled",
    ),
    "repeat/after-refused": (spoiled_after(lambda p, _: not p.images[0].width), "after a refused"),
    "repeat/interrupted": (spoiled_after(lambda p, _: not p.images), "after a text-only call"),
    "repeat/after-other-sampling": (
        altering(lambda e, r: r.replace(sampling=(e.previous or r).sampling)),
        "with max_tokens=3",
    ),
    "repeat/other-sizes": (
        spoiled_after(lambda p, r: p.images[0].height != r.images[0].height),
        "Request 2 (image C)",
    ),
    "swap/image-first": (
        cached_by(lambda image: (image.width, image.height)),
        "Request 2 (image B) was answered with image A's text",
    ),
    "swap/text-first": (
        altering(
            lambda e, r: e.previous if e.previous and isinstance(r.messages[0].parts[0], str) else r
        ),
        "Request 2 (image D) was answered with image C's text",
    ),
    "swap/same-name": (cached_by(lambda image: image.name), "with image A's text"),
    "swap/same-bytes": (cached_by(lambda image: opened(image).tobytes()), "C reshaped's text"),
    "swap/near-images": (
        cached_by(lambda image: opened(image).crop((0, 0, 128, 128)).tobytes()),
        "with another right",
    ),
    "swap/near-prompts": (
        remembering(lambda request: request.replace(messages=request.messages[1:])),
        "with another system prompt",
    ),
    "chat/system-prompt": (dropping(0, str), "system prompt is dropped"),
    "chat/earlier-question": (dropping(0, str), "earlier question is dropped"),
    "chat/earlier-reply": (dropping(1, str), "earlier reply is dropped"),
    "chat/earlier-image": (dropping(0, Image), "earlier image is dropped"),
    "chat/later-image": (dropping(-1, Image), "later image is dropped"),
    "chat/two-images": (with_parts(lambda parts: parts[-2:]), "first of two images is dropped"),
    "chat/image-order": (with_parts(lambda parts: sorted(parts, key=repr)), "makes no difference"),
    "chat/image-turn": (altering(images_last), "makes no difference"),
    "chat/system-parts": (with_parts(lambda parts: parts[-1:]), "first text part of the system"),
    "chat/question-parts": (with_parts(lambda parts: parts[:2]), "last text part of the question"),
    "chat/reply-parts": (with_parts(lambda parts: parts[:1]), "last text part of the reply"),
    "chat/part-order": (with_parts(lambda parts: sorted(parts, key=repr)), "makes no difference"),
    "chat/image-place": (with_parts(lambda parts: sorted(parts, key=repr)), "place of the image"),
    "chat/continued": (
        spoiled_after(lambda p, r: len(p.messages) < len(r.messages)),
        "the second turn",
    ),
    "chat/revised": (
        spoiled_after(lambda p, r: len(p.messages) == len(r.messages)),
        "an edited history",
    ),
    "params/max_tokens": (ignoring("max_tokens", 24), "max_tokens=3 gave 24 tokens"),
    "params/temperature": (ignoring("temperature", 0), "temperature is ignored"),
    "params/seed": (ignoring("seed", 0), "seed is ignored: 4 seeds give one sample"),
    "params/top_k": (ignoring("top_k", 0), "top_k is ignored"),
    "params/top_p": (ignoring("top_p", 1), "top_p is ignored"),
    "params/min_p": (ignoring("min_p", 0), "min_p is ignored"),
    "params/repetition_penalty": (
        ignoring("repetition_penalty", 1),
        "repetition_penalty is ignored",
    ),
    "params/frequency_penalty": (ignoring("frequency_penalty", 0), "frequency_penalty is ignored"),
    "params/presence_penalty": (ignoring("presence_penalty", 0), "presence_penalty is ignored"),
    "params/penalty_window": (ignoring("penalty_window", 20), "penalty_window is ignored"),
    "params/logit_bias": (ignoring("logit_bias", {}), "logit_bias is ignored"),
    "stream/joined": (
        reporting(lambda r, g: g.replace(chunks=g.chunks[:-3]) if r.stream else g),
        "Streaming changes the text",
    ),
    "stream/utf-8": (
        reporting(
            lambda r, g: g.replace(chunks=[c if c.isascii() else "\ufffd" for c in g.chunks or ()])
        ),
        "breaks multi-byte characters",
    ),
    "stream/finish-reason": (streaming(finish_reason="stop"), "ends with 'stop' where"),
    "stream/usage": (streaming(completion_tokens=2), "the stream counts 2 tokens"),
    "stream/stop": (unstoppable(stream=False), "stop is accepted and ignored"),
    "stream/stop-streamed": (unstoppable(stream=True), "stop is accepted and ignored"),
    "concurrent/unlike-neighbours": (Crossed, "(image C) was answered with image A's text"),
    "concurrent/streams": (Crossed, "(image B) was answered with image A's text"),
    "images/opaque-alpha": (
        misreading(lambda p: p.mode == "RGBA"),
        "opaque-alpha file is answered",
    ),
    "images/webp": (misreading(lambda p: p.format == "WEBP"), "webp file is answered"),
    "images/tiff": (misreading(lambda p: p.format == "TIFF"), "tiff file is answered"),
    "images/palette": (misreading(lambda p: p.mode == "P"), "palette file is answered"),
    "images/grey": (misreading(lambda p: p.mode == "L"), "grey file is answered"),
    "images/16-bit": (misreading(lambda p: p.mode == "I;16"), "16-bit file is answered"),
    "images/1-bit": (misreading(lambda p: p.mode == "1"), "1-bit file is answered"),
    "images/transparency": (
        seeing(lambda _, image: crc32(opened(image).convert("RGB").tobytes())),
        "Alpha is dropped",
    ),
    "images/file-size": (
        reading(lambda r, tokens: tokens + ["x"] * (len(r.images[0].read()) // 50)),
        "bytes reach the prompt",
    ),
    "images/odd-sizes": (
        seeing(lambda _, image: image.width < 64 and raise_(fail("crashed", "bad shape"))),
        "A 33x35 image crashed",
    ),
    "images/exif-rotation": (
        seeing(lambda _, image: crc32(opened(image).tobytes())),
        "EXIF rotation is ignored",
    ),
    "images/corrupt": (seeing(lenient), "A corrupt image is answered"),
    "long/small-steps": (drifting(256), "chunks of 16 tokens changes the answer"),
    "long/over-step": (drifting(256), "past the prefill step of 256"),
    "long/under-step": (reading(lambda _, tokens: tokens[:128]), "A long prompt is cut"),
    "long/over-2048": (reading(lambda _, tokens: tokens[:2048]), "A long prompt is cut"),
    "long/image-across-step": (
        reading(lambda _, tokens: tokens if len(tokens) < 256 else sorted(map(len, tokens))),
        "the image makes no difference",
    ),
}
