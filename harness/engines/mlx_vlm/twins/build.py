"""Adds the weights to a twin's settings, and proves it. It runs in the engine's environment.

build JOB FOLDER
"""

from __future__ import annotations

import importlib
import json
import re
import sys
from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import mlx.core as mx
import mlx_vlm
from mlx_vlm import utils
from tokenizers import Tokenizer

from harness.core.plain import Json
from harness.engines.mlx_vlm.twins import weights
from harness.engines.mlx_vlm.twins.proof import Sampler, UnprovedError, prove
from harness.engines.workers import observing

MARKER, IMAGE_ID = "@IMAGE@", -7777  # in the settings, until the processor has shown what they are
DRAWS = 3  # of the weights, until a twin has something to say
_MANY = 8  # so many tokens of one kind are an image's


class _BuiltError(Exception):
    """Carries the model out of the loader."""


def build(folder: Path, job: Json) -> Json:
    images, spoken = [Path(path) for path in job["images"]], job["spoken"]
    blanks = {path: path.read_text("utf-8") for path in folder.glob("*config.json")}
    blanks |= {path: path.read_text("utf-8") for path in folder.glob("*.jinja")}

    def fill(marker: str, image_id: int) -> None:
        for path, text in blanks.items():
            filled = text.replace(MARKER, marker).replace(str(IMAGE_ID), str(image_id))
            path.write_text(filled, "utf-8")

    def save(tensors: weights.Tensors) -> None:
        for pattern, new in job["rename"].items():
            tensors = {re.sub(pattern, new, name): one for name, one in tensors.items()}
        mx.eval(tensors)
        mx.save_safetensors(str(folder / "model.safetensors"), tensors, {"format": "mlx"})

    if job["has_sentencepiece"]:
        _as_sentencepiece(folder)
    save({"nothing": mx.zeros(1)})
    fill(*next(iter(job["markers"].items())))
    if images:
        fill(*_image_tokens(folder, job, fill))
    mx.random.seed(job["seed"])
    empty = empty_model(folder)
    for draw in range(DRAWS):
        seed = job["seed"] + draw * 2**24
        save(tensors := weights.drawn(empty, seed, job["vocabulary"], spoken, job["most_weights"]))
        model, processor = mlx_vlm.load(str(folder))
        sample = Sampler(model, processor, images).logits
        save(weights.steered(model, tensors, seed, job["vocabulary"], spoken, sample))
        try:
            model, processor = mlx_vlm.load(str(folder))
            sampler = Sampler(model, processor, images)
            return prove(sampler, set(job["words"]), "image" if images else "question")
        except UnprovedError as error:
            failure = error
    raise failure


def empty_model(folder: Path) -> Any:
    """The model as the engine's loader builds it from the config, before it reads a weight."""
    kind = utils.get_model_and_args(utils.load_config(folder))[0].Model

    def stop(original: Any, model: Any, *given: Any, **named: Any) -> None:
        original(model, *given, **named)
        raise _BuiltError(model)

    try:
        with observing.wrapped((kind, "__init__", stop)):
            utils.load_model(folder, lazy=True)
    except _BuiltError as built:
        return built.args[0]
    raise ValueError(f"the loader never built a {kind.__name__}")


def _as_sentencepiece(folder: Path) -> None:
    """The same tokens under the same ids. The trainer needs one character that is none of them."""
    ids = Tokenizer.from_file(str(folder / "tokenizer.json")).get_vocab()
    (folder / "tokenizer.json").unlink()
    pieces = [token.replace("Ġ", "▁") for token in sorted(ids, key=ids.__getitem__)]
    with (folder / "tokenizer.model").open("wb") as file:
        importlib.import_module("sentencepiece").SentencePieceTrainer.train(
            **{"sentence_iterator": iter(["ʬ"]), "model_writer": file, "model_type": "char"},
            **{"unk_piece": pieces[0], "user_defined_symbols": pieces[1:], "bos_id": -1},
            **{"eos_id": -1, "add_dummy_prefix": False, "hard_vocab_limit": False},
        )


def _image_tokens(folder: Path, job: Json, fill: Any) -> tuple[str, int]:
    """The marker that the processor expands in a prompt, and the token that it expands it to."""
    markers: dict[str, int] = job["markers"]
    model = empty_model(folder)
    for marker, own_id in markers.items():
        fill(marker, own_id)
        with suppress(Exception):  # a processor may refuse a prompt that lacks its marker
            processor = utils.load_processor(folder)
            ids = Sampler(model, processor, job["images"]).inputs()["input_ids"].flatten().tolist()
            counts = Counter(token for token in ids if not 0 <= token < job["first_special"])
            if len(ids) > 100 or max(counts.values()) >= _MANY:
                token, count = counts.most_common(1)[0]
                return marker, token if count >= _MANY else own_id
    # The model itself makes room for the image, or the proof will say what is wrong.
    return next(iter(markers.items()))


if __name__ == "__main__":
    record = Path(sys.argv[1])
    record.write_text(json.dumps(build(Path(sys.argv[2]), json.loads(record.read_text()))))
