"""The values that may be secret: their placeholders, and hiding them where others echo them.

A `Setup` holds a placeholder such as HIDDEN_1A2B for each value that `harmless.py` does not know,
so no record, digest or message that is made from one can hold the value. Only this process knows
it, and puts it back where an engine is started. `reproduce.py` embeds this file.
"""

from __future__ import annotations

import base64
import hashlib
import itertools
import json
import os
import re
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, lru_cache
from typing import Any
from urllib.parse import quote, quote_plus, unquote

KEY_VARIABLE = "HARNESS_API_KEY"
HIDDEN = "[hidden]"
# With J, its value is JSON. With R, it is part of a request's body.
PLACEHOLDER = re.compile(r"HIDDEN_[JR]?[0-9A-F]{4,6}")
SECRET_NAME = re.compile(r"(key|token|secret|pass(word|wd)?|pin|auth|credentials?)$", re.IGNORECASE)
_ADDRESS_NAME = re.compile(r"INDEX|PROXY|FIND_LINKS|ENDPOINT", re.IGNORECASE)
# A path has one slash there, once `Path` has been given a URL.
_URL = re.compile(r"(\b[a-z][a-z\d+]+://?)([^\s/]*@)?([^\s?'\"]*)(\?[^\s'\"]+)?", re.IGNORECASE)

values: dict[str, str] = {}  # by placeholder


def placeholder(value: object, *, in_request: bool = False, quick: bool = False) -> str:
    """`quick` is for the ids and signed addresses of which a dataset has thousands."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    kind = "R" * in_request if isinstance(value, str) else "J"
    # Among a dataset's thousands of values some share a tag, and the later gets a digit before it.
    tags = itertools.count(_tag(text, 2 if quick else 2**14), 2**16)
    names = (f"HIDDEN_{kind}{tag:04X}" for tag in tags)
    return next(name for name in names if values.setdefault(name, text) == text)


@cache
def _tag(text: str, cost: int) -> int:
    """Equal on every machine, for shards and baselines. So that it gives no password away, it is
    costly to compute, and so short that one wrong guess in 65,536 fits it too."""
    data = text.encode(errors="backslashreplace")
    return int(hashlib.scrypt(data, salt=b"vlm-harness", n=cost, r=8, p=1, dklen=2).hex(), 16)


def known() -> dict[str, str]:
    """The values of placeholders, with those that the user gives as HARNESS_HIDDEN_1A2B."""
    names = [name for name in os.environ if name.startswith("HARNESS_HIDDEN_")]
    return {name.removeprefix("HARNESS_"): os.environ[name] for name in names} | values


def revealed(data: Any) -> Any:
    """JSON data with the value of each placeholder that is known."""
    found = known()

    def reveal(text: str) -> Any:
        plain = PLACEHOLDER.sub(lambda name: found.get(name[0], name[0]), text)
        if text in found and text.startswith("HIDDEN_J"):
            with suppress(ValueError):
                return json.loads(plain)
        return plain

    return each_text(data, reveal)


def how_to_give(data: Any) -> str | None:
    """What to do about the placeholders in JSON data, if it has any."""
    names = sorted(set(PLACEHOLDER.findall(json.dumps(data))))
    return (
        f"It needs the value of {', '.join(names)}, which may be secret and was not saved. "
        f"Give it in the environment, as {' '.join(f'HARNESS_{name}=VALUE' for name in names)}."
        if names
        else None
    )


def hidden(text: str, *also: str, words: bool = True) -> str:
    """Output or a message without any secret that we know, or any URL's login and query.

    `also` has more secrets. Without `words`, a secret that could be an ordinary word is left.
    """

    def shown(url: re.Match[str]) -> str:
        login = url[2] and (url[2] if _is_hidden(url[2][:-1]) else f"{HIDDEN}@")
        query = re.sub(r"(?<==)[^&]+", lambda v: v[0] if _is_hidden(v[0]) else HIDDEN, url[4] or "")
        return f"{url[1]}{login or ''}{url[3]}{query}"

    return _URL.sub(shown, _replacer(_secrets(*also), words)(text))


def hidden_in_answer(data: Any) -> Any:
    """An answer is judged, so a secret that the model may have said by itself is left in it.

    So is a value from a request, such as an invoice's number, which the page may show too.
    """
    secrets = tuple(one for one in _secrets() if not one[1].startswith("HIDDEN_R"))
    return each_text(data, _replacer(secrets, words=False))


def hidden_setting(value: Any) -> Any:
    """A JSON value that was sent to an engine, and may have come from an option."""
    text = value if isinstance(value, str) else json.dumps(value, sort_keys=True)
    names = (name for name, secret in known().items() if secret == text)
    return next((name for name in names if ("J" in name) != isinstance(value, str)), value)


def _is_hidden(text: str) -> bool:
    return text.startswith(HIDDEN) or bool(PLACEHOLDER.match(text))


def _is_distinct(text: str) -> bool:
    return len(text) >= 16 or (len(text) >= 8 and not text.isalpha())


def _secrets(*also: str) -> tuple[tuple[str, str], ...]:
    """Each secret, and what stands for it. An engine inherits our environment's too."""
    inherited = [
        value
        for name, value in os.environ.items()
        if (SECRET_NAME.search(name) and _is_distinct(value))
        or (_ADDRESS_NAME.search(name) and "://" in value)
    ]
    unnamed = (*also, os.environ.get(KEY_VARIABLE, "").strip(), *inherited)
    return (*((v, HIDDEN) for v in unnamed), *((v, name) for name, v in known().items()))


@lru_cache(maxsize=4)
def _replacer(secrets: tuple[tuple[str, str], ...], words: bool) -> Callable[[str], str]:
    spelled = {spelling: HIDDEN for secret, _ in secrets for spelling in _echoes(secret)}
    spelled |= {secret: name for secret, name in secrets if name != HIDDEN}

    def replace(text: str) -> str:
        # A pattern of all of a dataset's values would take seconds to compile.
        present = [one for one in spelled if one in text]
        patterns = [
            re.escape(one) if _is_distinct(one) else rf"(?<![^\W_]){re.escape(one)}(?![^\W_])"
            for one in sorted(present, key=len, reverse=True)
            if _is_distinct(one) or (words and len(one) > 1)
        ]
        return re.sub("|".join(patterns) or "(?!)", lambda found: spelled[found[0]], text)

    return replace


@cache
def _echoes(secret: str) -> set[str]:
    return {spelling for part in _parts(secret) for spelling in _spellings(part)}


def _parts(secret: str) -> Iterator[str]:
    """What an echo may hold of a secret: all of it, a login's password, or one long word."""
    if url := _URL.match(secret):
        login, rest = (url[2] or "")[:-1], secret[url.end(2) if url[2] else url.end(1) :]
        yield from _parts(login)
        yield from filter(_is_distinct, re.split(r"[/?&=#\s]", rest)[1:])
        return
    scheme, _, token = secret.partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            yield from _parts(base64.b64decode(token).decode())
    yield token if scheme.lower() in ("basic", "bearer") else secret
    if secret.startswith(("[", "{")):
        yield from re.findall(r'"((?:[^"\\]|\\.)+)"(?!:)(?=[,\]}])', secret)
    else:
        yield secret.partition(":")[2]
        yield from filter(_is_distinct, re.split(r"[\s:=,;]", secret))


def _spellings(text: str) -> set[str]:
    data = text.encode(errors="replace")
    encoded = {quote(data, safe=""), quote_plus(data), base64.b64encode(data).decode()}
    escaped = {json.dumps(text)[1:-1], repr(text)[1:-1], text.replace("/", r"\/")}
    return {text, unquote(text), text.replace("\\", ""), *escaped, *encoded}


def each_text(data: Any, change: Callable[[str], Any]) -> Any:
    if isinstance(data, dict):
        return {name: each_text(item, change) for name, item in data.items()}
    if isinstance(data, (list, tuple)):
        return type(data)(each_text(item, change) for item in data)
    return change(data) if isinstance(data, str) else data
