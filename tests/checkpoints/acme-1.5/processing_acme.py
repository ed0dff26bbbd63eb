import numpy as np
import torch
from transformers import BatchFeature, ProcessorMixin
from transformers.image_processing_utils import BaseImageProcessor


class AcmeImageProcessor(BaseImageProcessor):
    def preprocess(self, images):
        pixels = np.stack([np.asarray(image.resize((32, 32))) for image in images])
        return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 127.5 - 1


class AcmeProcessor(ProcessorMixin):
    attributes = ("image_processor", "tokenizer")
    image_processor_class, tokenizer_class = "AutoImageProcessor", "AutoTokenizer"

    def __init__(self, image_processor, tokenizer, **_):
        self.image_processor, self.tokenizer = image_processor, tokenizer

    def __call__(self, text, images=None, **settings):
        made = self.tokenizer([one.replace("<img>", "<img>" * 16) for one in text], **settings)
        pixels = {"pixel_values": self.image_processor.preprocess(images)} if images else {}
        return BatchFeature({name: made[name] for name in ("input_ids", "attention_mask")} | pixels)
