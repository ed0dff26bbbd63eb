"""The vocabulary, and the tokens that end an answer or stand for an image."""

import re
from collections.abc import Iterator
from contextlib import suppress

from harness.core.text import counted, few, quoted
from harness.jobs.audit.contents import Contents, Problem, Vocabulary, flattened
from harness.jobs.audit.errors import NotApplicableError
from harness.jobs.audit.prompts import ANSWER, FOLLOW_UP, TemplateError, rendered

_TEXTS = (
    "Total: 1,250.75 EUR, due on 2024-03-01. It's HERE, isn't it?",
    "  two spaces\tand a tab\n\nnaïve café 東京 Привет 🙂 ﬁ",
)
_IMAGE_KEY = re.compile(r"(image|vision|img|boi|media)\w*_(token_id|token_index)")
_RUNS_ON = "Answers will run on past their end, up to the token limit"
_OTHER_IDS = "The model will get other token ids than it was trained on, and answer worse"
_NO_IMAGE = "Requests with an image will fail, or be answered without it"


def _vocabulary(contents: Contents) -> Vocabulary:
    if not contents.vocabulary:
        raise NotApplicableError("It has no tokenizer.json")
    return contents.vocabulary


def _added_in(text: str, vocabulary: Vocabulary) -> list[int]:
    """The added tokens in a text, in their order."""
    named = {vocabulary.tokens[n]: n for n in vocabulary.added if vocabulary.tokens[n].strip()}
    pattern = "|".join(map(re.escape, sorted(named, key=len, reverse=True))) or "$^"
    return [named[token] for token in re.findall(pattern, text) if token]


def _named(numbers: frozenset[int], vocabulary: Vocabulary) -> str:
    return few(f"{n} ({quoted(vocabulary.tokens.get(n, 'no token'))})" for n in sorted(numbers))


def end_tokens(contents: Contents) -> Iterator[Problem]:
    """The model was trained to write what its template puts after an answer."""
    vocabulary, ends, where = _vocabulary(contents), contents.ends, contents.ends_where
    if unknown := frozenset(n for n in ends if n not in vocabulary.tokens):
        yield Problem(where, f"has {few(map(repr, unknown))}, which is no token's id", _RUNS_ON)
        return
    if ordinary := frozenset(n for n in ends - vocabulary.added if vocabulary.tokens[n].isalnum()):
        what = f"has {_named(ordinary, vocabulary)}, which is ordinary text"
        yield Problem(where, what, "Answers will be cut off there")
    after, origin = [], "the template ends a turn with"
    with suppress(TemplateError, NotApplicableError):
        between = rendered(contents, "a second turn").partition(ANSWER)[2].partition(FOLLOW_UP)[0]
        after = _added_in(between, vocabulary)
    if not after:
        origin = "the tokenizer's end token is"
        after = _added_in(contents.special_tokens.get("eos_token", ""), vocabulary)
    if after and after[0] not in ends:
        wanted = _named(frozenset(after[:1]), vocabulary)
        yield Problem(
            where, f"is {_named(ends, vocabulary) or 'unset'}, but {origin} {wanted}", _RUNS_ON
        )
    elif not ends:
        yield Problem(where, "is unset, and no other file names an end token", _RUNS_ON)


def image_tokens(contents: Contents) -> Iterator[Problem]:
    """The template, the processor and the model must mean the same token by an image."""
    vocabulary = _vocabulary(contents)
    settings = flattened(contents.config) | {k: s.value for k, s in contents.model_settings.items()}
    ids = {k: n for k, n in settings.items() if _IMAGE_KEY.fullmatch(k) and isinstance(n, int)}
    key = next((key for key in ("image_token_id", "image_token_index") if key in ids), None)
    if not key:
        raise NotApplicableError("Its settings name no image token")
    where, own = f"config.json: {key}", _named(frozenset([ids[key]]), vocabulary)
    with suppress(TemplateError, NotApplicableError):
        plain, shown = (rendered(contents, chat) for chat in ("a question", "an image"))
        written = frozenset(_added_in(shown, vocabulary)) - {*_added_in(plain, vocabulary)}
        # Some processors replace the template's token by a run of tokens for its patches.
        is_replaced = re.search("(?i)patch|soft", own)
        if written and written.isdisjoint(ids.values()) and not is_replaced:
            what = f"is {own}, but the template writes {_named(written, vocabulary)} for an image"
            yield Problem(where, what, _NO_IMAGE)
            return
    if ids[key] not in vocabulary.added:
        yield Problem(where, f"is {own}, which is no added token of {vocabulary.file}", _NO_IMAGE)


def same_token_ids(contents: Contents, source: Contents) -> Iterator[Problem]:
    own, wanted = _vocabulary(contents), _vocabulary(source)
    # GGUF's converters write the spaces in an added token plainly.
    plain = {ord("▁"): " "}
    # llama.cpp has no use for the image token, and Gemma's lies past the end of its vocabulary.
    images = [n for key, n in source.config.items() if _IMAGE_KEY.fullmatch(key)]
    cut = {n for n in wanted.added - own.tokens.keys() if n in images and contents.format == "gguf"}
    if moved := [
        number
        for number, token in sorted(wanted.tokens.items())
        if number not in cut
        and own.tokens.get(number, "").translate(plain) != token.translate(plain)
    ]:
        got, was = own.tokens.get(moved[0]), wanted.tokens[moved[0]]
        what = (
            f"differs from the source's in {counted(len(moved), 'token')}: id {moved[0]} is "
            f"{quoted(got) if got else 'absent'} and not {quoted(was)}"
        )
        yield Problem(own.file, what, _OTHER_IDS)
        return
    if split := wanted.added - own.added - cut:
        what = f"has {_named(split, own)} as ordinary text, which the source has as added tokens"
        yield Problem(own.file, what, _OTHER_IDS)
    if own.merges and wanted.merges and own.merges != wanted.merges:
        yield Problem(own.file, "has other merges than the source's", _OTHER_IDS)
    for name in own.rules.keys() & wanted.rules.keys():
        if (rule := own.rules[name]).value != wanted.rules[name].value:
            what = f"gives {rule.value!r} for '{name}', and the source {wanted.rules[name].value!r}"
            yield Problem(rule.where, what, _OTHER_IDS)
    for text in _TEXTS:
        if own.encode and wanted.encode and own.encode(text) != wanted.encode(text):
            yield Problem(own.file, f"encodes {quoted(text)} unlike the source's", _OTHER_IDS)


def same_end_tokens(contents: Contents, source: Contents) -> Iterator[Problem]:
    if lost := source.ends - contents.ends:
        what = f"lacks {_named(lost, _vocabulary(source))}, at which the source stops"
        yield Problem(contents.ends_where, what, _RUNS_ON)
    # llama.cpp and MLX's converters add the tokenizer's own end tokens, which are no text.
    if gained := contents.ends - source.ends - _vocabulary(source).added:
        what = f"has {_named(gained, _vocabulary(contents))}, at which the source goes on"
        yield Problem(contents.ends_where, what, "Answers will be cut off there")
