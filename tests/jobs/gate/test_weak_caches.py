"""A default run on a fast server finds any cache with a weak key, and any value that lingers."""

import pytest

from harness.core.request import Sampling
from tests.broken import cached_by, opened, remembering
from tests.rows import every_fourth
from tests.toy import Toy

# Both scenarios run by default. `load` goes first there too, and leaves its images in a cache.
SWAP = ("--scenario", "load,swap")
SETTINGS = ("--check", "load/*", "--check", "repeat/after-other-sampling")
SENT = {"max_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "logit_bias", "stop"} | {
    name for name in Sampling.model_fields if name.endswith("_penalty")
}


def rgb(image):
    return opened(image).convert("RGB")


def region(*box):
    def key(image):
        picture = rgb(image)
        scaled = [share * side for share, side in zip(box, picture.size * 2, strict=True)]
        return picture.size, picture.crop(scaled).tobytes()

    return key


IMAGE_KEYS = {
    "size": lambda image: rgb(image).size,
    "file length": lambda image: len(image.read()),
    "first bytes": lambda image: image.read()[:4096],
    "last bytes": lambda image: image.read()[-4096:-24],
    "top half": region(0, 0, 1, 0.5),
    "left half": region(0, 0, 0.5, 1),
    "centre": region(0.25, 0.25, 0.75, 0.75),
    "grey": lambda image: rgb(image).convert("L").tobytes(),
    "red": lambda image: rgb(image).getchannel(0).tobytes(),
    "histogram": lambda image: tuple(rgb(image).histogram()),
    "bytes without size": lambda image: rgb(image).tobytes(),
}


def texts(change):
    def key(request):
        messages = [
            m.replace(parts=[change(m, p) if isinstance(p, str) else p for p in m.parts])
            for m in request.messages
        ]
        return request.replace(messages=messages)

    return key


REQUEST_KEYS = {
    "last message": lambda r: r.replace(messages=r.messages[-1:]),
    "no system prompt": texts(lambda m, text: text * (m.role != "system")),
    "no replies": texts(lambda m, text: text * (m.role != "assistant")),
    "text length": texts(lambda _, text: str(len(text))),
    "text start": texts(lambda _, text: text[:100]),
    "text end": texts(lambda _, text: text[-100:]),
    "no sampling": lambda r: r.replace(sampling=Sampling()),
    **{
        f"no {name}": lambda r, name=name: r.sampled(**{name: getattr(Sampling(), name)})
        for name in sorted(SENT)
    },
}


def guarded(key):
    def safe(image):
        return key(image) if image.width else image.digest

    return safe


@pytest.mark.parametrize("key", IMAGE_KEYS)
def test_an_image_cache_with_a_weak_key(serve, run, key):
    assert run(serve(cached_by(guarded(IMAGE_KEYS[key]))), *SWAP).status == 1


@pytest.mark.parametrize("key", every_fourth(REQUEST_KEYS))
def test_an_answer_cache_with_a_weak_key(serve, run, key):
    checks = SETTINGS if key.removeprefix("no ") in {"sampling", *SENT} else SWAP
    assert run(serve(remembering(REQUEST_KEYS[key])), *checks).status == 1


@pytest.mark.parametrize("name", every_fourth(sorted(SENT - {"max_tokens"})))
def test_a_value_that_outlives_its_request(serve, run, name):
    class Lingering(Toy):
        def answer(self, request):
            default, last = getattr(Sampling(), name), (self.previous or request).sampling
            if getattr(request.sampling, name) == default:
                request = request.sampled(**{name: getattr(last, name)})
            return super().answer(request)

    assert run(serve(Lingering), *SETTINGS).status == 1


def test_every_sampling_value_has_an_example_to_be_tried_with():
    assert [name for name, field in Sampling.model_fields.items() if not field.examples] == []
