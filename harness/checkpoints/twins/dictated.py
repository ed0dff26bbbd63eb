"""A twin with a real chat template, which says whatever its prompt dictates.

One checkpoint says any turn, so one server process takes every case, and a failure can be shrunk.
"""

import json
import random
import re
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from string import ascii_lowercase

import numpy as np
from tokenizers import AddedToken, Tokenizer, decoders, models, pre_tokenizers, trainers

from harness.checkpoints.templates import read_template
from harness.checkpoints.templates.template import (
    QUESTION,
    SAMPLE,
    ChatTemplate,
    UnwritableError,
    Written,
    any_of,
)
from harness.checkpoints.twins import copying, idefics3, parts
from harness.checkpoints.twins.vocabulary import ALPHABET, WORDS, Vocabulary
from harness.core.script import DICTATION_FILE

IMAGE = "<image>"
_SHADOWS = 0xE000  # in a prompt, a shadow is a character of Unicode's private area
_LONGEST_PIECE, _MOST_PIECES, _MOST_MERGES, _TRIES = 8, 1500, 1000, 40
_SCHEMA_WORDS = json.dumps(
    {"type": "function", "name": "description", "parameters": {"properties": {"object": "string"}}}
)


def dictated(template: ChatTemplate, *, text_only: bool) -> parts.Twin:
    """An Idefics3, or with `text_only` a Llama. Its image marker replaces the template's."""
    base, source = idefics3.idefics3(0), template.source
    if template.image_marker:
        source = source.replace(template.image_marker, IMAGE)
    named = {"pad_token": idefics3.PAD} | template.named
    named |= {key: IMAGE for key, token in named.items() if token == template.image_marker}
    special = [*named.values(), *template.ends, *idefics3.MARKERS, idefics3.EOS]
    tokenizer, spoken = _tokenizer(template, dict.fromkeys(special, True) | template.tokens)
    vocabulary = Vocabulary(tokenizer, [], [])
    ends = [vocabulary[end] for end in template.ends]
    bos, pad = (named.get(key) and vocabulary[named[key]] for key in ("bos_token", "pad_token"))
    ids = {"bos_token_id": bos, "pad_token_id": pad, "eos_token_id": ends}
    text = parts.text_config("llama", vocabulary, **copying.SHAPE, **ids)
    weights = copying.copying_model(spoken, len(vocabulary) - spoken - 2, ends[0])
    head = {"lm_head.weight": weights.pop("lm_head.weight")}
    reading = {"response_template": template.response_template}
    files = {
        **vocabulary.files(source, **named, **reading if template.response_template else {}),
        "generation_config.json": ids,
        DICTATION_FILE: {"spoken": spoken},
    }
    if text_only:
        config = text | {"architectures": ["LlamaForCausalLM"], "dtype": "float32"}
        body = {f"model.{key}": values for key, values in weights.items()}
        return parts.Twin(body | head, files | {"config.json": config})

    # Every image becomes the same blank tokens, which can be counted and disturb nothing.
    tower = {key: values for key, values in base.tensors.items() if "vision_model" in key}
    tower["model.vision_model.post_layernorm.weight"][:] = 0
    tower["model.vision_model.post_layernorm.bias"][:] = 1
    projector = np.zeros((copying.WIDTH, parts.VISION_WIDTH * idefics3.SHUFFLE**2), np.float32)
    projector[copying.ONE] = copying.LARGE / projector.shape[1]
    tower["model.connector.modality_projection.proj.weight"] = projector
    config = base.files["config.json"] | ids | {"text_config": text}
    config |= {"vocab_size": len(vocabulary), "image_token_id": vocabulary[IMAGE]}
    body = {f"model.text_model.{key}": values for key, values in weights.items()}
    return parts.Twin(tower | body | head, base.files | files | {"config.json": config})


class Dictated:
    """A dictated twin's folder, and how to make it say a text."""

    def __init__(self, folder: Path) -> None:
        record = json.loads((folder / DICTATION_FILE).read_bytes())
        self.template = read_template(folder)
        self._spoken: int = record["spoken"]
        self._tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        self._ids = {t: n for t, n in self._tokenizer.get_vocab().items() if n < self._spoken}

    def encode(self, text: str) -> list[int]:
        return list(self._tokenizer.encode(text).ids)

    def decode(self, ids: Sequence[int]) -> str:
        return str(self._tokenizer.decode(ids, skip_special_tokens=False))

    def tokens(self, written: Written, *, split_markers: bool = False) -> list[int]:
        """The text and its end, cut so that the twin's short memory never loses its place."""
        whole = [t for t, special in self.template.tokens.items() if special or not split_markers]
        runs = re.split(f"({any_of(whole)})", written.text)
        before = self.encode(written.prompt)[-copying.MEMORY :]
        for attempt in range(_TRIES):
            ids: list[int] = []
            for place, run in enumerate([*runs, written.end]):
                if place % 2:
                    ids.append(self._ids[run])
                else:
                    self._spell(run, ids, random.Random(attempt * len(runs) + place), attempt)
            if _is_followed(ids, before):
                return ids
        raise UnwritableError("The twin cannot say a text that repeats itself so much")

    def cue(self, ids: Sequence[int], resumed: Sequence[int] = ()) -> str:
        """What makes it say the ids. If an engine forces `resumed[0]`, it goes on with the rest."""
        start, gaps = self._spoken, [self._spoken + 1] * copying.MEMORY
        shadows = [*gaps, start, *ids, *([*gaps, *resumed] if resumed else [])]
        return "".join(chr(_SHADOWS + number) for number in shadows)

    def _spell(self, text: str, ids: list[int], dice: random.Random, attempt: int) -> None:
        """Add long pieces, but no run that `ids` has already. Later attempts take shorter ones."""
        rest = _spelled(text)
        while rest:
            openings = (rest[:size] for size in range(min(_LONGEST_PIECE, len(rest)), 0, -1))
            fitting = [p for p in openings if p in self._ids and p not in self.template.tokens]
            if dice.random() < attempt / _TRIES:
                dice.shuffle(fitting)
            runs = set(zip(ids, ids[1:], ids[2:], strict=False))
            piece = min(fitting, key=lambda p: (*ids[-2:], self._ids[p]) in runs)
            ids.append(self._ids[piece])
            rest = rest[len(piece) :]


def _is_followed(ids: list[int], before: list[int]) -> bool:
    """Whether the longest match of what was just said always leads to the next token."""
    leads: dict[tuple[int, ...], int] = {}
    for place, token in enumerate(ids):
        if leads.setdefault(tuple(ids[max(place - copying.MEMORY, 0) : place]), token) != token:
            return False
    for place, token in enumerate(ids[: copying.MEMORY]):
        last = tuple(before + ids[:place])[-copying.MEMORY :]
        if next(leads[last[n:]] for n in range(len(last) + 1) if last[n:] in leads) != token:
            return False
    return True


def _tokenizer(template: ChatTemplate, added: dict[str, bool]) -> tuple[Tokenizer, int]:
    """And how many of its tokens can be said. Stored cues rely on the order of those."""
    try:
        asking, _, calling = template.render(*SAMPLE, open_turn=False).rpartition(QUESTION)
    except UnwritableError:
        asking = calling = ""
    # Pieces of the template's syntax keep an answer short, and give a choice of where to cut it.
    pieces = dict.fromkeys(
        run[start : start + size]
        for size in range(2, _LONGEST_PIECE + 1)
        for run in map(_spelled, re.split(any_of([t for t in added if added[t]]), calling))
        for start in range(len(run))
    )
    words = [_spelled(space + word) for word in WORDS.split() for space in (" ", "")]
    pairs = map("".join, product(ascii_lowercase, repeat=2))
    spoken = dict.fromkeys([*ALPHABET, *words, *pairs, *[*pieces][:_MOST_PIECES], *added])
    shadows = [_spelled(chr(_SHADOWS + number)) for number in range(len(spoken) + 2)]
    openings = dict.fromkeys(shadow[:2] for shadow in shadows)
    # Only the template's fixed words, and not the date that it may write.
    fixed = [word for word in re.findall(r" ?[!-/:-~]+", asking) if word.strip() in template.source]
    merges = [*_merges(fixed), *((token[:-1], token[-1]) for token in (*openings, *shadows))]
    tokens = dict.fromkeys([*spoken, *(a + b for a, b in merges[: -len(shadows)]), *shadows])
    tokenizer = _byte_level(models.BPE({token: n for n, token in enumerate(tokens)}, merges))
    tokenizer.add_tokens([AddedToken(t, special=s, normalized=False) for t, s in added.items()])
    return tokenizer, len(spoken)


def _merges(words: list[str]) -> list[tuple[str, str]]:
    """They keep a prompt short. llama.cpp also wants the blank line after an image as one token."""
    tokenizer = _byte_level(models.BPE())
    trainer = trainers.BpeTrainer(vocab_size=_MOST_MERGES, show_progress=False)
    tokenizer.train_from_iterator([*words, _SCHEMA_WORDS, "\n\n"], trainer)
    return [(a, b) for a, b in json.loads(tokenizer.to_str())["model"]["merges"]]


def _byte_level(model: models.BPE) -> Tokenizer:
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def _spelled(text: str) -> str:
    return "".join(ALPHABET[byte] for byte in text.encode())
