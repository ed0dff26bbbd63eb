"""A checkpoint's tokenizer and chat template, as GGUF settings."""

import json
import re
from typing import Any

from gguf import TokenType

from harness.checkpoints.gguf_source import not_exported
from harness.core.checkpoint import Checkpoint

# llama.cpp's converter leaves these special tokens in the output, where its parser needs them.
_VISIBLE = (
    *("<|channel>", "<channel|>", "<|tool_call>", "<tool_call|>"),
    *("<|tool_response>", "<tool_response|>", '<|"|>'),
)


def add_vocabulary(writer: Any, checkpoint: Checkpoint, size: int) -> None:
    """`size` is the embedding table's, which may have rows to spare."""
    tokenizer = checkpoint.read("tokenizer.json")
    model = tokenizer.get("model", {})
    if "merges" not in model:
        raise not_exported("a checkpoint without a BPE tokenizer.json")
    tokens = [f"[PAD{number}]" for number in range(size)]
    types = [TokenType.UNUSED] * size
    for token, number in model["vocab"].items():
        is_byte = model.get("byte_fallback") and re.fullmatch(r"<0x[0-9A-F]{2}>", token)
        tokens[number], types[number] = token, TokenType.BYTE if is_byte else TokenType.NORMAL
    for added in tokenizer.get("added_tokens", []):
        if added["id"] < size:
            tokens[added["id"]] = added["content"]
            is_hidden = added["special"] and added["content"] not in _VISIBLE
            types[added["id"]] = TokenType.CONTROL if is_hidden else TokenType.USER_DEFINED
    merges = [pair.split(" ") if isinstance(pair, str) else pair for pair in model["merges"]]
    if model.get("byte_fallback"):
        writer.add_tokenizer_model("llama")
        # SentencePiece joins the pair whose result scores highest; BPE, the earliest merge.
        ranks = {left + right: rank for rank, (left, right) in reversed(list(enumerate(merges)))}
        writer.add_token_scores([-float(ranks.get(token, len(merges))) for token in tokens])
    else:
        writer.add_tokenizer_model("gpt2")
        writer.add_tokenizer_pre(splitting_rule(tokenizer))
        writer.add_token_merges([" ".join(pair) for pair in merges])
    writer.add_token_list(tokens)
    writer.add_token_types(types)

    settings = checkpoint.read("special_tokens_map.json") | checkpoint.read("tokenizer_config.json")
    special: dict[str, Any] = {}
    for role in ("bos", "eos", "unk", "pad"):
        named = settings.get(f"{role}_token")
        special[role] = named["content"] if isinstance(named, dict) else named
        if special[role] in tokens:
            getattr(writer, f"add_{role}_token_id")(tokens.index(special[role]))
    ends = checkpoint.read("generation_config.json").get("eos_token_id")
    for end in ends if isinstance(ends, list) else [ends]:
        if end is not None and tokens[end] != special["eos"]:
            writer.add_eot_token_id(end)
            break
    writer.add_add_bos_token(adds_bos(tokenizer))
    writer.add_add_eos_token(False)
    if template := checkpoint.chat_template:
        writer.add_chat_template(template)


def adds_bos(tokenizer: dict[str, Any]) -> bool:
    return '"SpecialToken"' in json.dumps(tokenizer.get("post_processor"))


def splitting_rule(tokenizer: dict[str, Any]) -> str:
    """llama.cpp's name for the way in which text is cut before merging."""
    whole = tokenizer.get("pre_tokenizer") or {}
    steps = whole.get("pretokenizers", [whole])
    kinds = [step.get("type") for step in steps]
    if kinds == ["ByteLevel"]:
        return "gpt-2"
    if kinds == ["Digits", "ByteLevel"]:
        return "smollm"
    pattern = steps[0]["pattern"].get("Regex", "") if kinds == ["Split", "ByteLevel"] else ""
    if r"|\p{N}{1,3}|" in pattern:
        return "llama-bpe" if tokenizer["model"].get("ignore_merges") else "dbrx"
    raise not_exported(f"the pre-tokenizer {kinds}")
