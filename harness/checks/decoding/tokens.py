"""A model's tokenizer, for reading token ids and for finding them again in an engine's text."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness.checkpoints.weights import checkpoint
from harness.core.cards import Card
from harness.core.checkpoint import Checkpoint
from harness.core.errors import HarnessError

# Text is coded after this mark, because some tokenizers add or drop a space at the very start.
_ANCHOR = "\x01"


@dataclass(frozen=True)
class Tokens:
    tokenizer: Any
    ends: tuple[int, ...]  # the end-of-sequence ids

    def encode(self, text: str) -> list[int]:
        return self._encode(_ANCHOR + text)[len(self._encode(_ANCHOR)) :]

    def decode(self, ids: Sequence[int], *, special: bool = True) -> str:
        anchored = [*self._encode(_ANCHOR), *ids]
        text: str = self.tokenizer.decode(anchored, skip_special_tokens=not special)
        return text.partition(_ANCHOR)[2] if _ANCHOR in text else text

    def retrace(self, text: str, guide: Sequence[int]) -> list[int]:
        """Ids that spell `text`: those of `guide` for as long as they do, then the usual ones.

        A text has many spellings, and a server may strip its leading space. Another engine's
        answer is the best guide to what was really generated.
        """
        body = text.partition("\ufffd")[0].lstrip()
        opening = self.decode(guide[:4])
        lead = text[: len(text) - len(text.lstrip())] or opening[: -len(opening.lstrip()) or None]
        usual = self.encode(lead + body) if body else []
        cuts = {self.decode(usual[:n]).lstrip(): n for n in range(len(usual), -1, -1)}
        for kept in range(len(guide), 0, -1):
            spelled = self.decode(guide[:kept]).lstrip()
            if spelled and spelled in cuts:
                return [*guide[:kept], *usual[cuts[spelled] :]]
        return usual

    def _encode(self, text: str) -> list[int]:
        return list(self.tokenizer.encode(text, add_special_tokens=False).ids)


def find_tokens(card: Card, *, loaded_here: bool = False) -> Tokens | None:
    """None for a model that only a server or a GGUF file holds.

    A server's model may be huge, so it is not fetched unless another engine has `loaded_here`.
    """
    if card.served and not loaded_here:
        return None
    try:
        return _read(checkpoint(card))
    except HarnessError:
        return None


def piece(tokens: Tokens | None, token: int) -> str:
    return tokens.decode([token]) if tokens else f"[{token}]"


@functools.lru_cache(maxsize=8)
def _read(folder: Path) -> Tokens | None:
    from tokenizers import Tokenizer

    if not (folder / "tokenizer.json").is_file():
        return None
    tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
    listed = Checkpoint(folder).read("generation_config.json").get("eos_token_id")
    named = Checkpoint(folder).read("tokenizer_config.json").get("eos_token")
    ends = listed if isinstance(listed, list) else [listed]
    if named:
        ends.append(tokenizer.token_to_id(named["content"] if isinstance(named, dict) else named))
    return Tokens(tokenizer, tuple(dict.fromkeys(end for end in ends if end is not None)))
