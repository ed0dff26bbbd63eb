"""From a request to transformers' inputs, by the checkpoint's own processor."""

from __future__ import annotations

import base64
import json
from pathlib import Path
from typing import Any

import torch
import transformers
from transformers import AutoImageProcessor, AutoProcessor
from transformers.image_utils import load_image

from harness.core.plain import Json, PlainRequest, PlainTrace
from harness.engines.workers import image_forms, protocol, requests


def load_processor(
    folder: Path, trust: Json, backend: Json, notes: list[str], *, sees: bool = True
) -> Any:
    try:
        processor = AutoProcessor.from_pretrained(folder, **trust)
    except (ImportError, ValueError, TypeError) as error:
        if "torchvision" not in str(error).lower():
            raise
        notes.append("torchvision is absent, so the processor was built without its video part.")
        processor = _without_video(folder, trust)
    if isinstance(processor, transformers.PreTrainedTokenizerBase) and not sees:
        return _TextOnly(processor)
    if not hasattr(processor, "image_processor"):
        raise protocol.RefusedError(f"transformers finds no image processor in {folder}")
    if backend:
        processor.image_processor = AutoImageProcessor.from_pretrained(folder, **trust, **backend)
    return processor


class _TextOnly:
    """A text model's tokenizer, called as a processor is."""

    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer

    def __call__(self, images: object, **settings: Any) -> Any:
        return self.tokenizer(**settings, return_token_type_ids=False)


class _Absent(dict[str, None]):
    """Some processors read their video part's settings even for an image, and print them."""

    def __getattr__(self, name: str) -> None:
        if name.startswith("_"):
            raise AttributeError(name)


def _without_video(folder: Path, trust: Json) -> Any:
    """The checkpoint's own processor with all its settings, and nothing for its video part."""
    files = (folder / name for name in ("processor_config.json", "preprocessor_config.json"))
    names = (
        json.loads(file.read_bytes()).get("processor_class") for file in files if file.exists()
    )
    whole = getattr(transformers, next(filter(None, names)))
    lenient: Any = type(
        whole.__name__, (whole,), {"check_argument_for_proper_class": lambda *_: None}
    )
    return lenient.from_pretrained(folder, video_processor=_Absent(), **trust)


def complete_llava(processor: Any, config: Any, notes: list[str]) -> None:
    """LLaVA checkpoints from before 2025 lack the settings by which image tokens are counted."""
    if config.model_type in ("llava", "llava_next") and getattr(processor, "patch_size", 0) is None:
        vision = config.vision_config
        processor.patch_size = vision.patch_size
        processor.vision_feature_select_strategy = config.vision_feature_select_strategy
        processor.num_additional_image_tokens = int(vision.model_type == "clip_vision_model")
        notes.append("The processor's patch size was taken from the model's config.")


def image_id(processor: Any, config: Any, *, is_vendors: bool) -> int:
    names = ("image_token_id", "image_token_index", "image_patch_id", "media_placeholder_token_id")
    ids = [getattr(config, name, None) for name in names]
    if is_vendors and (marker := getattr(processor, "image_token", None)):
        ids.append(processor.tokenizer.convert_tokens_to_ids(str(marker)))
    if (found := next((one for one in ids if one is not None), None)) is None:
        raise protocol.UnsupportedError("The model's config names no image token")
    return int(found)


def render(processor: Any, request: PlainRequest) -> str:
    renderer = processor if getattr(processor, "chat_template", None) else processor.tokenizer
    marker = getattr(processor, "image_token", "<image>")
    turns = requests.template_messages(request, str(renderer.chat_template), marker)
    return str(renderer.apply_chat_template(turns, add_generation_prompt=True, tokenize=False))


def prepare(processor: Any, prompt: str, request: PlainRequest, *, flat: bool = False) -> Json:
    """A vendor's processor takes a `flat` list of images, and not one list for each prompt."""
    files = [image["data"] for image in requests.images_of(request)]
    settings: Json = {}
    if request["longest_edge"] and files:
        size = processor.image_processor.size
        if size.get("shortest_edge") or not size.get("longest_edge"):
            raise protocol.UnsupportedError("This model has no longest_edge setting")
        settings["size"] = {"longest_edge": request["longest_edge"]}
    start = processor.tokenizer.bos_token
    try:
        images = [load_image(base64.b64encode(file).decode()) for file in files]
        inputs = processor(
            text=[prompt],
            images=(images if flat else [images]) if files else None,
            add_special_tokens=not (start and prompt.startswith(start)),
            return_tensors="pt",
            **settings,
        )
    except (OSError, ValueError) as error:
        if not files and "images" in str(error):
            raise protocol.UnsupportedError("The model's processor needs an image") from error
        # The message may quote the whole image.
        raise protocol.RefusedError(str(error)[:200]) from error
    return {name: value for name, value in inputs.items() if name != "labels"}


def video(processor: Any, request: PlainRequest, prompt: str | None) -> tuple[str, Json]:
    """The prompt and the inputs for the request's images as the frames of one video."""
    parts = [{"type": "video"}, {"type": "text", "text": requests.text_of(request)}]
    turns = [{"role": "user", "content": parts}]
    own = processor.apply_chat_template(turns, add_generation_prompt=True, tokenize=False)
    marker = getattr(processor, "video_token", None)
    if not (getattr(processor, "video_processor", None) and marker and marker in own):
        raise protocol.UnsupportedError("The model's processor or template takes no video")
    frames, start = image_forms.frames(request), processor.tokenizer.bos_token
    facts = {"total_num_frames": len(frames), "fps": image_forms.FRAMES_A_SECOND}
    inputs = processor(
        text=[prompt or own],
        videos=[frames],
        video_metadata=[facts | {"frames_indices": list(range(len(frames)))}],
        do_sample_frames=False,
        add_special_tokens=not (start and (prompt or own).startswith(start)),
        return_tensors="pt",
    )
    return prompt or own, {name: v for name, v in inputs.items() if isinstance(v, torch.Tensor)}


def with_ids(inputs: Json, ids: list[int], image_id: int) -> Json:
    """These inputs with other token ids, and all that goes with them."""
    tokens = torch.tensor([ids])
    changed = {"input_ids": tokens, "attention_mask": torch.ones_like(tokens)}
    own = inputs["input_ids"]
    is_longer = ids[: own.shape[1]] == own[0].tolist()
    for name, value in inputs.items():
        if name.endswith("token_type_ids"):
            padded = torch.nn.functional.pad(value, (0, len(ids) - own.shape[1]))
            changed[name] = padded if is_longer else (tokens == image_id).long()
        elif name == "cross_attention_mask":  # an answer sees the images that the prompt's end saw
            changed[name] = value[:, torch.arange(len(ids)).clamp(max=value.shape[1] - 1)]
    return {**inputs, **changed}


def injected(inputs: Json, inject: PlainTrace, image_id: int) -> Json:
    own_count = int((inputs["input_ids"] == image_id).sum())
    if ids := inject.get("prompt_ids"):
        inputs = with_ids(inputs, ids, image_id)
    if inject.get("features") is not None:
        if int((inputs["input_ids"] == image_id).sum()) != own_count:
            return {name: inputs[name] for name in ("input_ids", "attention_mask")}
    elif inject.get("pixels") is not None and "pixel_values" in inputs:
        own, given = inputs["pixel_values"], torch.from_numpy(inject["pixels"])
        if given.numel() == own.numel():
            return {**inputs, "pixel_values": given.reshape(own.shape)}
        inputs = {name: value for name, value in inputs.items() if name != "pixel_attention_mask"}
        return {**inputs, "pixel_values": given}
    return inputs
