"""Faults in which a cache answers with another image."""

from collections.abc import Hashable

from harness.cases.images import open_upright
from harness.core.request import Image
from harness.jobs.selftest.faults.fault import Faulty, Kind, fault
from harness.stack.family import Features, Picture, Prompt
from harness.stack.prompt_cache import PromptCache

_CACHE: Kind = "a cache returns another image"


@fault("stale-features", _CACHE, "swap")
class StaleFeatures(Faulty):
    """The text model is given the previous image's features, when they have the same shape."""

    def plant(self) -> None:
        self.last: Features | None = None

    def encode(self, picture: Picture) -> Features:
        last, self.last = self.last, super().encode(picture)
        return last if last and last.embeddings.shape == self.last.embeddings.shape else self.last


class _PictureCache(Faulty):
    def plant(self) -> None:
        self.pictures: dict[Hashable, Picture] = {}

    def key(self, image: Image) -> Hashable:
        raise NotImplementedError

    def picture(self, image: Image, edge: int | None) -> Picture:
        picture = super().picture(image, edge)
        return self.pictures.setdefault((self.key(image), edge), picture)


@fault("cache-by-size", _CACHE, "swap")
class CacheBySize(_PictureCache):
    """Images are cached by width and height, so only equal sizes go wrong."""

    def key(self, image: Image) -> Hashable:
        return image.width, image.height


@fault("cache-by-name", _CACHE, "swap")
class CacheByName(_PictureCache):
    """Images are cached by file name."""

    def key(self, image: Image) -> Hashable:
        return image.name


@fault("cache-without-shape", _CACHE, "swap")
class CacheWithoutShape(_PictureCache):
    """Images are cached by their pixels' bytes, which two shapes can share."""

    def key(self, image: Image) -> Hashable:
        return hash(open_upright(image.read()).tobytes())


class _ByIds(PromptCache):
    def keys(self, prompt: Prompt) -> list[Hashable]:
        return list(prompt.ids)


@fault("prefix-without-pixels", _CACHE, "swap")
class PrefixWithoutPixels(Faulty):
    """The prompt cache matches on token ids, to which all images of one size are alike."""

    def plant(self) -> None:
        self.prompt_cache = _ByIds()
