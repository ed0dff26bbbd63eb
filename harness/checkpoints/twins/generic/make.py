"""Writes one twin. This is the part that needs torch."""

import copy
import json
import re
import shutil
from functools import partial
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers.models.auto import modeling_auto

from harness.checkpoints.twins.generic import prompting, table
from harness.checkpoints.twins.generic.proof import DullError, Sampler, model_class, prove
from harness.checkpoints.twins.generic.shrink import sections, shrink, text_section
from harness.checkpoints.twins.generic.source import RECORD, Source
from harness.checkpoints.twins.generic.table import Row, merged
from harness.checkpoints.twins.generic.weights import randomise
from harness.checkpoints.twins.vocabulary import WORDS
from harness.core.errors import UsageError, nearest
from harness.core.plain import Json
from harness.core.vendor import vendor_decoder

MOST_WEIGHTS = 400_000_000  # a real vocabulary takes up to 200 million
DRAWS = 8  # of the weights, until a twin has something to say
LEAST_CONTEXT = 16384
TOKENIZERS = ("tokenizer.json", "tokenizer.model", "vocab.json", "tekken.json", "*.tiktoken")


def installed_types() -> dict[str, bool]:
    """Every model type that writes text, and whether it takes images."""
    seeing = modeling_auto.MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES
    wholes = (name.removesuffix("_thinker") for name in seeing)  # an omni model's speaking half
    # Encoders and translators have a causal class too, and no checkpoint is published for it.
    reading = (
        modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES.keys()
        - modeling_auto.MODEL_FOR_MASKED_LM_MAPPING_NAMES.keys()
        - modeling_auto.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES.keys()
    )
    found = dict.fromkeys(reading, False) | dict.fromkeys([*seeing, *wholes], True)
    return dict(sorted(found.items()))


def make(source: Source, seed: int, folder: Path, *, sees: bool) -> None:
    row = table.row(source.model_type, sees=sees)
    config = source.read("config.json") if source.folder else _published(source.model_type, row)
    for path in source.files():
        shutil.copyfile(path, folder / path.name)
    own = source.is_vendors and transformers.AutoConfig.from_pretrained(
        folder, trust_remote_code=True
    )
    resolved = partial(_resolved, type(own) if own else None)
    for variant in source.variants:
        change = table.changes(variant, source.model_type)
        if variant not in row.variants:
            _check_keys(change, merged(resolved(config), config), variant)
        config = merged(config, change)
    for section in sections(config):
        for key in ("quantization_config", "quantization", *["auto_map"] * (not own)):
            section.pop(key, None)
        section |= dict.fromkeys(section.keys() & {"dtype", "torch_dtype"}, "float32")
    config = merged(shrink(config, resolved), row.final)
    # Nothing can stand in for a part that only the vendor's code knows.
    notes = [] if own else _write_stand_ins(source, row, config, folder)
    (folder / "config.json").write_text(json.dumps(config, indent=2))
    for draw in range(DRAWS):
        _write_weights(folder, row, seed + draw * 2**24, source.is_vendors)
        try:
            proof = prove(folder, row.unused, is_vendors=source.is_vendors)
            break
        except DullError:
            if draw == DRAWS - 1:
                raise
    record = {
        "format": 1,
        "twin": source.name,
        "seed": seed,
        "transformers": transformers.__version__,
        "notes": notes,
        "proof": proof,
    }
    (folder / RECORD).write_text(json.dumps(record, indent=2))


def _resolved(vendors_class: Any, config: Json) -> Json:
    kind = vendors_class or transformers.CONFIG_MAPPING[config["model_type"]]
    made = kind.from_dict(copy.deepcopy(config))
    return _parsed(made.to_json_string(use_diff=False))


def _parsed(text: str) -> Json:
    """transformers writes infinity as an object, which only its own file reader takes back."""
    return dict(
        json.loads(text, object_hook=lambda o: float(o["__float__"]) if "__float__" in o else o)
    )


def _published(model_type: str, row: Row) -> Json:
    """The class's default config, as a checkpoint of this type would have it."""
    made = transformers.AutoConfig.for_model(model_type, **copy.deepcopy(row.config))
    config = merged(_parsed(made.to_json_string()), row.config)
    config["architectures"] = [model_class(made)._model_mapping[type(made)].__name__]
    config["dtype"] = "float32"
    text = text_section(config)
    if text.get("model_type") in ("llama", "mistral", "qwen2", "qwen3"):  # converters go by it
        text["architectures"] = [
            modeling_auto.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES[text["model_type"]]
        ]
    if "max_position_embeddings" in text:
        text["max_position_embeddings"] = max(text["max_position_embeddings"], LEAST_CONTEXT)
    vision = config.get("vision_config") or {}
    if type(vision.get("image_size")) is int and "image_size" not in row.config.get(
        "vision_config", {}
    ):
        vision["image_size"] = prompting.GRID * vision["patch_size"]
    for section in sections(config):
        section.pop("per_layer_config", None)  # derived from keys such as global_head_dim
        rope = section.get("rope_parameters") or {}
        if "v4" in row.style and "rope_theta" in rope:
            del section["rope_parameters"]
            section |= {
                k: rope.pop(k) for k in ("rope_theta", "partial_rotary_factor") if k in rope
            }
            if rope.keys() - {"rope_type"}:
                section["rope_scaling"] = rope | {"type": rope["rope_type"]}
    if "flat" in row.style:
        config = config.pop("text_config") | config
    return config


def _check_keys(change: Json, config: Json, variant: str) -> None:
    for key, value in change.items():
        if key not in config:
            raise UsageError(f"The config has no {key!r} for +{variant}. {nearest(key, config)}")
        if isinstance(value, dict) and isinstance(config[key], dict):
            _check_keys(value, config[key], variant)


def _write_stand_ins(source: Source, row: Row, config: Json, folder: Path) -> list[str]:
    """For what the source lacks. Returns a note on each."""
    files: dict[str, Any] = {}
    missing = []
    has_template = any(folder.glob("chat_template.*")) or any(
        prompting.own_template(source.read(f"{part}_config.json"), row)
        for part in ("tokenizer", "processor")
    )
    if not has_template:
        missing.append("chat template")
        files["chat_template.jinja"] = prompting.chat_template(row)
    if not any(any(folder.glob(name)) for name in TOKENIZERS):
        missing.append("tokenizer")
        for name in ("special_tokens_map.json", "added_tokens.json"):
            (folder / name).unlink(missing_ok=True)
        files |= prompting.tokenizer_files(row, config, source.read("tokenizer_config.json"))
        if any(folder.glob("chat_template.*")):
            del files["chat_template.jinja"], files["tokenizer_config.json"]["chat_template"]
        real = source.read("generation_config.json").items()
        files["generation_config.json"] |= {k: v for k, v in real if "token" not in k}
    has_pixels = source.read("preprocessor_config.json") or source.read(
        "processor_config.json"
    ).get("image_processor")
    if row.image and not has_pixels:
        missing.append("image processor")
    if row.image and missing:
        made = prompting.processor_files(row, config).items()
        wanted = ("processor_config.json",) if has_pixels else dict(made)
        files |= {k: v for k, v in made if k in wanted and not (folder / k).exists()}
    for name, content in files.items():
        text = content if isinstance(content, str) else json.dumps(content, indent=2)
        (folder / name).write_text(text, encoding="utf-8")
    if not source.folder:
        return []
    return [f"The source has no {part}, so the twin has a stand-in." for part in missing]


def _write_weights(folder: Path, row: Row, seed: int, is_vendors: bool) -> None:
    config = transformers.AutoConfig.from_pretrained(folder, trust_remote_code=is_vendors)
    build = partial(model_class(config).from_config, config, trust_remote_code=is_vendors)
    # Some classes tie by their text config's default, unless the weights show otherwise.
    is_untied = (
        json.loads((folder / "config.json").read_bytes()).get("tie_word_embeddings") is False
    )
    if is_untied and not is_vendors:
        config.tie_word_embeddings = config.get_text_config().tie_word_embeddings = False
    with torch.device("meta"):
        sizes = {name: tensor.numel() for name, tensor in build().named_parameters()}
    if sum(sizes.values()) > MOST_WEIGHTS:
        raise ValueError(f"no rule cuts the size of {max(sizes, key=lambda name: sizes[name])}")
    torch.manual_seed(seed)
    model = (build().float() if is_vendors else build(dtype=torch.float32)).eval()
    sampler = Sampler(model, folder, is_vendors)
    decoder = vendor_decoder(sampler.model) if is_vendors else sampler.model.get_decoder()
    encode = sampler.tokenizer.encode
    spoken = {encode(f"a {word}", add_special_tokens=False)[-1] for word in WORDS.split()}
    sample = sampler.inputs("B")
    randomise(sampler.model, decoder, seed, sorted(spoken), lambda: sampler.logits(sample))

    # save_pretrained gives the tensors their published names. It would also rewrite the configs.
    model.generation_config = transformers.GenerationConfig()
    model.save_pretrained(saved := folder / "saved")
    tensors = load_file(saved / "model.safetensors")
    for pattern, published in row.rename.items():
        tensors = {re.sub(pattern, published, name): value for name, value in tensors.items()}
    for name in (name for name in tensors if row.transposed and re.search(row.transposed, name)):
        tensors[name] = tensors[name].mT.contiguous()
    save_file(
        tensors | _spare(tensors, row.spare),
        folder / "model.safetensors",
        metadata={"format": "pt"},
    )
    shutil.rmtree(saved)


def _spare(tensors: Json, names: list[str]) -> Json:
    """For each layer that shares another's keys and values, copies from a layer of its shape."""
    query = "q_proj.weight"
    layers = {key.removesuffix(query): v.shape for key, v in tensors.items() if key.endswith(query)}
    owners = {shape: one for one, shape in layers.items() if f"{one}k_proj.weight" in tensors}
    return {
        f"{one}{name}.weight": tensors[f"{owners[shape]}{name}.weight"].clone()
        for one, shape in layers.items()
        for name in names
        if f"{one}k_proj.weight" not in tensors
    }
