"""A twin that says a given text.

No layer writes to the residual stream, so the next token depends on the last one alone. Each piece
of the script has a token with a channel of its own, which the output layer maps to the next piece.
"""

import json
from typing import Any

import numpy as np

from harness.checkpoints.twins.parts import WIDTH, Twin
from harness.checkpoints.twins.vocabulary import ALPHABET
from harness.core.script import Script, spelled

SECOND_END = "<|second_end|>"


def scripted(base: Twin, script: Script) -> tuple[Twin, list[int]]:
    """The twin, and the ids that it says. The last is its end token."""
    tokenizer = json.loads(base.files["tokenizer.json"])
    added, ids = tokenizer["added_tokens"], tokenizer["model"]["vocab"]
    ids |= {token["content"]: token["id"] for token in added}
    second = ids.setdefault(SECOND_END, len(ids))
    added.append(added[-1] | {"id": second, "content": SECOND_END})
    ends = [base.files["generation_config.json"]["eos_token_id"], second]
    said = [*(ids.setdefault(token, len(ids)) for token in _tokens(script)), ends[script.end]]

    embeddings, head = np.zeros((2, len(ids), WIDTH), np.float32)
    embeddings[:, 0] = 1  # whatever the prompt ends with leads to the first piece
    for channel, token in enumerate(said):
        head[token, channel] = 2
        embeddings[token] = np.eye(WIDTH)[channel + 1]
    replaced = {"embed_tokens.weight": embeddings, "lm_head.weight": head}
    tensors = dict(base.tensors)
    for name, values in tensors.items():
        if name.endswith(("o_proj.weight", "down_proj.weight")):
            tensors[name] = np.zeros_like(values)
        elif ending := next(filter(name.endswith, replaced), None):
            tensors[name] = replaced[ending]

    config: dict[str, Any] = base.files["config.json"] | {"vocab_size": len(ids)}
    config["text_config"] = config["text_config"] | {"vocab_size": len(ids)}
    files = {
        "tokenizer.json": tokenizer,
        "config.json": config,
        "generation_config.json": base.files["generation_config.json"] | {"eos_token_id": ends},
    }
    return Twin(tensors, base.files | files), said


def _tokens(script: Script) -> list[str]:
    """The pieces as the vocabulary spells them."""
    if script.tokenizer == "sentencepiece":
        return [piece.replace(" ", "▁") for piece in script.pieces]
    return ["".join(ALPHABET[byte] for byte in spelled(piece)) for piece in script.pieces]
