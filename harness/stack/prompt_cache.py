"""Keys and values of recent prompts, matched on token ids and image content."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

from harness.core.text import shared_start
from harness.stack.family import Prompt
from harness.stack.text import KVCache

_ENTRIES = 4


@dataclass(frozen=True, eq=False)
class _Entry:
    keys: Sequence[Hashable]
    step: int
    cache: KVCache


class PromptCache:
    """Hands out copies, so nothing that a request does afterwards can reach another."""

    def __init__(self, *, max_bytes: int = 2 << 30) -> None:
        self.max_bytes = max_bytes
        self.entries: list[_Entry] = []  # the most recent last

    def keys(self, prompt: Prompt) -> list[Hashable]:
        """For each position, all that its embedding depends on."""
        keys: list[Hashable] = list(prompt.ids)
        for picture, slots in zip(prompt.pictures, prompt.slots, strict=True):
            for slot in slots:
                keys[slot] = picture.digest
        return keys

    def fetch(self, prompt: Prompt, step: int) -> KVCache | None:
        """The longest known beginning, short of the last token, whose logits are needed.

        Only prompts read with the same prefill step count, so that asking for one has its effect.
        """
        keys = self.keys(prompt)[:-1]
        matches = [
            (shared_start(e.keys, keys), e) for e in reversed(self.entries) if e.step == step
        ]
        length, best = max(matches, key=lambda match: match[0], default=(0, None))
        return best.cache.copy(length) if best and length else None

    def store(self, prompt: Prompt, step: int, cache: KVCache) -> None:
        keys = self.keys(prompt)
        kept = [
            e for e in self.entries if e.step != step or shared_start(e.keys, keys) < len(e.keys)
        ]
        self.entries = [*kept, _Entry(keys, step, cache.copy())][-_ENTRIES:]
        while sum(entry.cache.nbytes for entry in self.entries) > self.max_bytes:
            del self.entries[0]
