"""The image processor's settings and the model's, against each other and against the source's."""

import re
from collections.abc import Iterator

from harness.jobs.audit.contents import Contents, Problem, Setting, agree
from harness.jobs.audit.errors import NotApplicableError

# A setting of the processor, and the setting of the model that it must equal.
_EQUAL = (
    ("merge_size", "vision_config.spatial_merge_size"),
    ("spatial_merge_size", "spatial_merge_size"),
    ("temporal_patch_size", "vision_config.temporal_patch_size"),
    ("max_image_size.longest_edge", "vision_config.image_size"),
    ("crop_size.height", "vision_config.image_size"),
    ("crop_size.width", "vision_config.image_size"),
    ("image_grid_pinpoints", "image_grid_pinpoints"),
    ("vision_feature_select_strategy", "vision_feature_select_strategy"),
    ("image_seq_length", "mm_tokens_per_image"),
)
_UNREAD = {("paddleocr_vl", "temporal_patch_size")}  # by the model, whose config has another
# What a converter may change with no effect on an answer. End tokens have a check of their own.
_INERT = re.compile(
    r"dtype|version|_name_or_path|architectures|auto_map|quantization|use_cache|_class$|"
    r"(model|processor|extractor)_type$|\.type$|^_|\._|(eos|bos|pad)_token_id|transformers\.js|label|initializer|dropout|tie_word"
)
_ROPE = re.compile(r"text_config\.rope_(parameters|scaling)\..*(factor|mrope_section)$")
_MISREAD = "Requests with an image will fail, or the image will be misread"


def image_settings(contents: Contents) -> Iterator[Problem]:
    images, model = contents.image_settings, contents.model_settings
    if not any(key.startswith("vision") for key in model):
        raise NotApplicableError("Its config has no vision tower")
    if not any("image" in key or "size" in key for key in images.keys() - {"image_seq_len"}):
        yield Problem("preprocessor_config.json", "is missing", "No engine can prepare an image")
    # Other processors mean a tile, or its tokens, by patch_size.
    means_patch = bool(images.keys() & {"merge_size", "crop_size.height"})
    for ours, theirs in (*_EQUAL, *[("patch_size", "vision_config.patch_size")] * means_patch):
        if ours not in images or theirs not in model or (contents.architecture, ours) in _UNREAD:
            continue
        if not _fits(images[ours].value, model[theirs].value):
            what = f"is {images[ours].value}, and {model[theirs].where} is {model[theirs].value}"
            yield Problem(images[ours].where, what, _MISREAD)
    spread = images.get("image_std")
    if spread and isinstance(spread.value, list) and 0 in spread.value:
        yield Problem(spread.where, f"is {spread.value}, and pixels are divided by it", _MISREAD)
    keys = ("vision_config.image_size", "vision_config.patch_size", "scale_factor")
    sizes = [size for key in keys if key in model and isinstance(size := model[key].value, int)]
    if (said := images.get("image_seq_len")) and len(sizes) == len(keys) and all(sizes):
        tokens = (sizes[0] // sizes[1] // sizes[2]) ** 2
        if said.value != tokens:
            what = f"is {said.value}, and the model makes {tokens} tokens of a tile"
            yield Problem(said.where, what, _MISREAD)


def _fits(one: object, other: object) -> bool:
    """A square's side may be given once or twice."""
    return agree(one, other) or agree([one, one], other) or agree(one, [other, other])


def same_image_settings(contents: Contents, source: Contents) -> Iterator[Problem]:
    effect = "Images will be prepared differently, and read worse"
    return _same(contents.image_settings, source.image_settings, effect)


def same_model_settings(contents: Contents, source: Contents) -> Iterator[Problem]:
    effect = "The model will compute something else than it was trained to"
    yield from _same(contents.model_settings, source.model_settings, effect)
    # Any other key that is lost has been given its default, and compared.
    for key, setting in source.model_settings.items() if contents.format != "gguf" else ():
        if _ROPE.search(key) and key not in contents.model_settings:
            yield Problem(setting.where, f"is absent, and the source's {setting.value!r}", effect)


def _same(own: dict[str, Setting], wanted: dict[str, Setting], effect: str) -> Iterator[Problem]:
    if not (shared := [key for key in own if key in wanted and not _INERT.search(key)]):
        raise NotApplicableError("It has none of these settings in common with the source")
    for key in shared:
        if not _fits(own[key].value, wanted[key].value):
            what = f"is {own[key].value!r:.80}, and the source's {wanted[key].value!r:.80}"
            yield Problem(own[key].where, what, effect)
