"""What a tokenizer leaves in an answer by mistake: special tokens, and text that is not decoded."""

from __future__ import annotations

import re

# Tokens that frame a turn, stand for media, or are reserved. Markup that a model is meant to
# write, such as <loc_12>, <|box_start|> or <|ref|>, has none of these names.
_BARRED = (
    r"im_\w+|(?:start|end|begin)_?of_?(?:text|turn|sentence|message|image|video|thought)(?:_token)?"
    r"|endof(?:assistant|user|system|prompt|img)|(?:start|end)_response|hy_(?:assistant|user)"
    r"|\w*_header_id|(?:start|end)_of_role|eo[tm](?:_id)?|[be]os|end|start|turn|channel|message"
    r"|return|call|user|assistant|system|observation|tool_?calls?\w*|python_tag|fim_\w+|file_sep"
    r"|\w*(?:reserved|place_?holder|unused|dummy|extra|pad)\w*|(?:image|img|vision|video|media)\w*"
)
_SPECIAL = re.compile(
    rf"<\|(?=\w{{1,60}}\|)(?:{_BARRED})\|>"
    r"|<\|(?:turn|channel|tool_call|image)>|<(?:turn|channel|tool_call|image)\|>"
    r"|<(?:(?:start|end)_of_(?:turn|image|utterance)|[be]os|pad|unk|image|image_soft_token"
    r"|fake_token_around_image|global-img|row_\d+_col_\d+|IMG_CONTEXT|im_(?:start|end|patch)"
    r"|seed:[be]os|__(?:media|image)__|(?:unused|reserved|special|extra_id)\w*\d|tool_call|/[sw])>"
    r"|(?-i:\[(?:/?INST|PAD\d*|UNK|IMG_(?:BREAK|END)|TOOL_CALLS|gMASK|multimodal|img-\d+)\])",
    re.IGNORECASE,
)
# DeepSeek spells its tokens with full-width bars and SentencePiece's space.
_PLAIN = str.maketrans("\uff5c\u2581", "|_")
# Code is quoted on purpose, and these tags are HTML or XML where they enclose something.
_MEANT = re.compile(
    r"`[^`\n]{1,80}`|(?<=.)<s>[^<]*</s>|<(image|pad|w)>[^<]*</\1>|\A<s>[^<]*</s>(?=\s*\S)", re.S
)

# Byte-level BPE spells a space and a newline with two capitals of Maltese, in which they never
# follow small letters or touch a figure, and words have spaces between them.
_BPE_SPACE = (
    r"[a-z]{2}[\u0120\u010a]|\u0120[A-Z][a-z]{2}|\d[\u0120\u010a]\w|\u0120\d|[.!?:]\u010a(?![^\W\d])"
    r"|\A(?=\S*\Z)(?:[^\u0120]*\u0120(?!\u0120)){3}|(?:(?<!\S)\u0120[a-z]+ ){3}\u0120"
)
# A continuation byte of UTF-8 as Latin-1, Windows-1252 or byte-level BPE spells it.
_LETTER = "\u0122-\u0143\u0152\u0153\u0160\u0161\u0178\u017d\u017e"
_STOP = "\xa0\xab\xad\xbb\u2013\u2014\u2018-\u201e\u2026\u2039\u203a"  # may follow any letter
_SIGN = "\x80-\x9f\xa1-\xaa\xac\xae-\xba\xbc-\xbf\u0192\u02c6\u02dc\u2020-\u2022\u2030\u20ac\u2122"
_NEXT = f"[{_LETTER}{_STOP}{_SIGN}]"
_CHARACTER = f"(?:[\xc2-\xdf]{_NEXT}|[\xe0-\xef]{_NEXT}{{2}})"
# One such pair can be honest, as in the Portuguese «IRMÃ» or the Czech "Úžice".
_MOJIBAKE = (
    f"[a-z][\xc2-\xc5]{_NEXT}|\xc3[{_SIGN}][a-z]|(?<!\\w)\xc2[{_SIGN}]|\xe2[\u20ac\x80\u0122]{_NEXT}"
    f"|\xe2\u201a\xac|\xf0[\u0178\x9f\u0141]{_NEXT}|{_CHARACTER}{{3}}"
    f"|(?=.{{1,5}}[{_SIGN}]){_CHARACTER}{{2}}"
)
_UNDECODED = {
    "a tokenizer's own signs for spaces": re.compile(
        _BPE_SPACE + r"|(?<![\u2581-\u2588])\u2581[^\W_]"
    ),
    "byte tokens": re.compile(r"<0x0[9AD]>(?![;,])|<0x[C-F][0-9A-F]><0x[89AB][0-9A-F]>"),
    "UTF-8 read as another encoding": re.compile(_MOJIBAKE),
    "broken characters": re.compile("\ufffd"),
}
_CONTEXT = 12


def special_token(text: str, shown: str = "") -> str | None:
    """The first one in `text` that is not in `shown`, the text that the model was given."""
    text, shown = (
        _MEANT.sub(lambda found: " " * len(found[0]), text),
        shown.translate(_PLAIN).lower(),
    )
    for found in _SPECIAL.finditer(text.translate(_PLAIN)):
        if found[0].lower() not in shown:
            return text[found.start() : found.end()]
    return None


def undecoded(text: str, shown: str = "") -> tuple[str, str] | None:
    """What is left undecoded in `text`, and the passage, unless `shown` has that kind too."""
    for kind, pattern in _UNDECODED.items():
        if (found := pattern.search(text.strip())) and not pattern.search(shown.strip()):
            return kind, text.strip()[max(found.start() - _CONTEXT, 0) : found.end() + _CONTEXT]
    return None
