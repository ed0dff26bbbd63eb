"""The twin of Idefics3 and SmolVLM. Its tiles are SmolVLM's size, so layouts carry over."""

from harness.checkpoints.twins import parts
from harness.checkpoints.twins.vocabulary import byte_level

TILE, PATCH, SHUFFLE = 512, 32, 4
BOS, EOS, PAD = "<|im_start|>", "<end_of_utterance>", "<|im_end|>"
_TILES = [f"<row_{row}_col_{column}>" for row in range(1, 7) for column in range(1, 7)]
MARKERS = ["<global-img>", *_TILES, "<fake_token_around_image>", "<image>"]

# As in SmolVLM, no space follows the colon when an image comes first.
TEMPLATE = (
    BOS + "{% for message in messages %}{{ message['role'] | capitalize }}:"
    "{% if message['content'] is string or message['content'][0]['type'] != 'image' %}"
    "{{ ' ' }}{% endif %}" + parts.content_template("<image>") + EOS + "{{ '\\n' }}{% endfor %}"
    "{% if add_generation_prompt %}Assistant:{% endif %}"
)


def idefics3(seed: int) -> parts.Twin:
    vocabulary = byte_level(["<|endoftext|>", BOS, PAD, *MARKERS, EOS])
    ids = {
        "bos_token_id": vocabulary[BOS],
        "eos_token_id": vocabulary[EOS],
        "pad_token_id": vocabulary[PAD],
    }
    vision = parts.vision_config("idefics3", image=TILE, patch=PATCH)

    weights = parts.Weights(seed)
    parts.vision_tower(weights, "model.vision_model", vision)
    shuffled_width = parts.VISION_WIDTH * SHUFFLE**2
    parts.projector(weights, "model.connector.modality_projection.proj", shuffled_width, bias=False)
    parts.text_model(weights, vocabulary, body="model.text_model", head="lm_head")

    files = {
        "config.json": {
            "architectures": ["Idefics3ForConditionalGeneration"],
            "model_type": "idefics3",
            "dtype": "float32",
            "image_token_id": vocabulary["<image>"],
            "scale_factor": SHUFFLE,
            "tie_word_embeddings": False,
            "vocab_size": len(vocabulary),
            "text_config": parts.text_config("llama", vocabulary, **ids),
            "vision_config": vision,
            **ids,
        },
        "generation_config.json": ids,
        "preprocessor_config.json": {
            **parts.pixel_settings(),
            "image_processor_type": "Idefics3ImageProcessor",
            "processor_class": "Idefics3Processor",
            "resample": 1,
            "do_image_splitting": True,
            "do_pad": True,
            "max_image_size": {"longest_edge": TILE},
            "size": {"longest_edge": TILE},
        },
        "processor_config.json": {
            "processor_class": "Idefics3Processor",
            "image_seq_len": (TILE // PATCH // SHUFFLE) ** 2,
        },
        **vocabulary.files(
            TEMPLATE,
            bos_token=BOS,
            eos_token=EOS,
            pad_token=PAD,
            unk_token="<|endoftext|>",
        ),
    }
    return parts.Twin(weights.tensors, files)
