"""Generated tokenizers: every byte, the special tokens, and a few whole words."""

from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer, decoders, models, normalizers, pre_tokenizers, processors

# What a twin says. So few that an answer soon repeats one, which gives a penalty work to do.
WORDS = (
    "the and text image this what all in of is say read page line word code card ink red blue "
    "green stone river cloud lamp north salt wheel door field glass hill iron key moon oak quiet "
    "rain sun tide under vine wind yard"
)
MARKS = b".,"
# Characters that it spells one byte at a time: for each byte in turn, the choices.
SPLIT_CHARACTERS = ((b"\xc3", b"\xa9\xbc\xb1\xa5"), (b"\xe2", b"\x82", b"\xac"))  # é ü ñ å, €

_PRINTABLE = [*range(33, 127), *range(161, 173), *range(174, 256)]
_OTHERS = [byte for byte in range(256) if byte not in _PRINTABLE]
# How a byte-level vocabulary spells each byte.
ALPHABET = [chr(b) if b in _PRINTABLE else chr(256 + _OTHERS.index(b)) for b in range(256)]


@dataclass(frozen=True)
class Vocabulary:
    tokenizer: Tokenizer
    byte_ids: list[int]  # indexed by the byte
    word_ids: list[int]

    def __len__(self) -> int:
        return int(self.tokenizer.get_vocab_size())

    def __getitem__(self, token: str) -> int:
        return int(self.tokenizer.token_to_id(token))

    def files(self, template: str, **settings: Any) -> dict[str, Any]:
        return {
            "chat_template.jinja": template,
            "tokenizer.json": self.tokenizer.to_str(),
            "tokenizer_config.json": {
                "tokenizer_class": "PreTrainedTokenizerFast",
                "clean_up_tokenization_spaces": False,
                "chat_template": template,
                **settings,
            },
        }


def byte_level(special: list[str], *, bos: str | None = None, pad: str = "") -> Vocabulary:
    """GPT-2's kind. With `bos`, encoding puts that token first. `pad` gets the id 0."""
    space, newline = ALPHABET[ord(" ")], ALPHABET[ord("\n")]
    # llama.cpp looks up the blank line that follows an image's tiles as one token.
    merges = [*_word_merges(space), (newline, newline)]
    ids = _numbered([*pad.split(), *ALPHABET, *(left + right for left, right in merges)])
    tokenizer = Tokenizer(models.BPE(ids, merges))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    tokenizer.add_special_tokens(special)
    if bos:
        tokenizer.post_processor = _starting_with(bos, tokenizer)
    return Vocabulary(
        tokenizer, [ids[b] for b in ALPHABET], [ids[space + word] for word in WORDS.split()]
    )


def sentencepiece(special: list[str]) -> Vocabulary:
    """Llama 2's kind: a mark for the space, and byte tokens for what has no piece."""
    space, control = "▁", ["<unk>", "<s>", "</s>"]
    fallback = [f"<0x{byte:02X}>" for byte in range(256)]
    characters = [chr(byte) for byte in range(33, 127)]
    merges = _word_merges(space)
    ids = _numbered([*control, *fallback, *(a + b for a, b in merges), space, *characters])
    model = models.BPE(ids, merges, unk_token="<unk>", fuse_unk=True, byte_fallback=True)
    tokenizer = Tokenizer(model)
    tokenizer.normalizer = normalizers.Sequence(
        [normalizers.Prepend(space), normalizers.Replace(" ", space)]
    )
    tokenizer.decoder = decoders.Sequence(
        [
            decoders.Replace(space, " "),
            decoders.ByteFallback(),
            decoders.Fuse(),
            decoders.Strip(" ", 1, 0),
        ]
    )
    tokenizer.add_special_tokens([*control, *special])
    tokenizer.post_processor = _starting_with("<s>", tokenizer)
    byte_ids = [ids[chr(b) if chr(b) in characters else fallback[b]] for b in range(256)]
    return Vocabulary(tokenizer, byte_ids, [ids[space + word] for word in WORDS.split()])


def _word_merges(space: str) -> list[tuple[str, str]]:
    """Each word grows from its space a letter at a time, so merge order cannot matter."""
    merges = ((space + word[:n], word[n]) for word in WORDS.split() for n in range(len(word)))
    return sorted(set(merges), key=lambda merge: (len(merge[0]), merge))


def _numbered(tokens: list[str]) -> dict[str, int]:
    return {token: number for number, token in enumerate(tokens)}


def _starting_with(bos: str, tokenizer: Tokenizer) -> Any:
    return processors.TemplateProcessing(
        single=f"{bos} $A",
        pair=f"{bos} $A {bos} $B",
        special_tokens=[(bos, tokenizer.token_to_id(bos))],
    )
