"""Faults between an image's file and the features that the text model receives."""

import io
from collections.abc import Sequence
from dataclasses import replace

import mlx.core as mx
import PIL.Image

from harness.cases.images import upright
from harness.core.errors import UsageError
from harness.core.request import Image
from harness.jobs.selftest.faults.fault import Faulty, fault
from harness.stack.families.idefics3 import Idefics3Processor
from harness.stack.family import Features, Picture
from harness.stack.rotary import Positions
from harness.stack.vision import Block


@fault("features-not-merged", "the image is ignored", "load")
class FeaturesNotMerged(Faulty):
    """The image tokens keep the placeholder's embedding, so the prompt has its right length."""

    def merge(
        self, ids: Sequence[int], slots: Sequence[Positions], features: Sequence[Features]
    ) -> tuple[mx.array, list[mx.array]]:
        return super().merge(ids, (), ())


@fault("wrong-resize", "template or processor mismatch", "crosscheck", stage="pixels")
class WrongResize(Faulty):
    """Images are resized with the bilinear filter, whatever the processor's settings say."""

    def plant(self) -> None:
        if not isinstance(self.processor, Idefics3Processor):
            raise UsageError("This fault needs an Idefics3 model. Use --model tiny-idefics3.")
        self.processor.config = {**self.processor.config, "resample": PIL.Image.Resampling.BILINEAR}


@fault("wrong-normalise", "template or processor mismatch", "crosscheck", stage="pixels")
class WrongNormalise(Faulty):
    """Pixels are left between 0 and 1, where the model wants them between -1 and 1."""

    def picture(self, image: Image, edge: int | None) -> Picture:
        picture = super().picture(image, edge)
        return replace(picture, pixels=(picture.pixels / 2 + 0.5).astype(picture.pixels.dtype))


@fault("skipped-vision-layer", "engines diverge", "crosscheck", stage="vision features")
class SkippedVisionLayer(Faulty):
    """The vision tower stops one layer early."""

    def plant(self) -> None:
        last = max(
            (path for path, module in self.network.named_modules() if isinstance(module, Block)),
            key=lambda path: int(path.rpartition(".")[2]),
        )
        layers = self.network
        for name in last.split(".")[:-1]:
            layers = layers[int(name) if name.isdigit() else name]
        layers.pop()


class _Decoder(Faulty):
    def decoded(self, image: PIL.Image.Image) -> PIL.Image.Image:
        raise NotImplementedError

    def opened(self, image: Image) -> PIL.Image.Image:
        super().opened(image)  # still refuses what is no image
        return self.decoded(PIL.Image.open(io.BytesIO(image.read())))


@fault("exif-ignored", "image decoding", "images")
class ExifIgnored(_Decoder):
    """A photograph's EXIF rotation is not applied."""

    def decoded(self, image: PIL.Image.Image) -> PIL.Image.Image:
        bare = image.copy()
        bare.info.pop("exif", None)
        return upright(bare)


@fault("alpha-dropped", "image decoding", "images")
class AlphaDropped(_Decoder):
    """The alpha channel is dropped, which shows the colours hidden under it."""

    def decoded(self, image: PIL.Image.Image) -> PIL.Image.Image:
        return image.convert("RGB") if image.has_transparency_data else upright(image)


@fault("deep-grey-clipped", "image decoding", "images")
class DeepGreyClipped(_Decoder):
    """16-bit grey is clipped to 8 bits, where it should be scaled."""

    def decoded(self, image: PIL.Image.Image) -> PIL.Image.Image:
        return image.convert("RGB") if image.mode.startswith("I") else upright(image)
