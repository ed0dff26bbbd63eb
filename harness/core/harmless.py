"""Which of the user's settings may be stored and printed. Any other value gets a placeholder.

Only a value's spelling counts, so that every machine gives a setup the same name.
"""

import json
import re
from collections.abc import Callable, Mapping, Sequence

from pydantic import JsonValue

from harness.core.secrets import PLACEHOLDER, SECRET_NAME, placeholder

# The options and flags whose values are never secret, in lower case with hyphens.
_NAME = re.compile(
    """dialect|route|images|precision|dtype|device|draft|call|convert|fault|seed|host|log-level
    | attn-implementation|image-backend|chat-(handler|format|template)|(split|tokenizer)-mode
    | m|model|model-path|weights|mmproj|hf|hf-repo|alias|served-model-name|draft-model|revision
    | quantization|load-format|kv-cache-dtype|(cache-)?type-[kv]|n-[a-z-]+
    | reasoning-(format|effort|parser)|tool-call-parser
    """,
    re.VERBOSE,
)
# The fields of a request's body that go into the prompt, shape the answer, or take fixed words.
_CONTENT = re.compile(
    r"""system|instructions|suffix|template|chat_template(_kwargs)?|documents|prediction
    | images|image_data|stop(_sequences)?|bad_words|dry_sequence_breakers|logit_bias
    | (response_|output_)?format|(json_|input_)?schema|text|output_config|structured_outputs
    | grammar|regex|ebnf|guided_\w+|functions?|function_call|tool_choice|parameters|description
    | name|type|reasoning|thinking|think|verbosity|keep_alive|samplers|service_tier|modalities
    | include|truncation|cache_control
    """,
    re.VERBOSE,
)
# What people choose can be guessed, unlike a key or a signature, and so needs the slow hash.
_PASSWORD = re.compile(r"(pass(word|wd|phrase)?|pwd|pin|secret|login|auth\w*|credentials?)$", re.I)
_MEDIA = re.compile(r"(video|audio|file)(_url)?|source")
_SWITCH = r"true|false|null|on|off|yes|no|auto|none"
_VARIABLE = re.compile(rf"{_SWITCH}|[\d,.]{{0,4}}", re.IGNORECASE)
_WORD = re.compile(
    rf"""(?i:{_SWITCH}|cpu|cuda|mps|metal|b?f(?:loat|p)?(?:8|16|32)|i?q\d(?:_\w\w?){{1,2}})
    | serve|server|run|exec|env|python[\d.]*|build|c?make|install|localhost:?
    | -?\d{{1,7}} | -?\d*\.\d+ | -?\d(?:\.\d+)?e-?\d\d?
    | \d{{1,3}}(?:[.,]\d{{1,3}})+(?::\d*)?  # a list of devices, a version or an address
    | [\W_]{{0,3}} | 2>&1
    | (?!.*(?=[a-z\d]*[A-Z])[A-Za-z\d]{{16}})  # a path, unless it looks like base64
      (?: (?:~|\.\.?)?/[\w./@-]* | [\w./-]+\.(?:py|sh|gguf|json|jinja|toml|ya?ml|txt|whl|zip|gz) )
    """,
    re.VERBOSE,
)
_SEGMENT = re.compile(
    r"|v\d+(beta|alpha)?\d*|api|openai|chat|completions|responses|messages|models|simple"
    r"|[\w.+-]+\.(whl|gz|zip|png|jpe?g|webp|gif|tiff?|pdf|mp[34]|webm|mov|wav)"
)
_LOGIN = r"[^/?#]*|[^/?#\[]*:(?!\d+/).*"  # people leave a password's slash unescaped
_URL = re.compile(rf"([A-Za-z][\w+]*://)(?:({_LOGIN})@)?([^/?#]*)([^?#]*)(\?[^#]*)?(#.*)?")
_FLAG = re.compile(r"--[a-z][a-z\d_.-]*|-[A-Za-z]{1,4}|-j\d+")
_ASSIGNMENT = re.compile(r"(--[\w.-]+|(?:-D)?[A-Z_][A-Z\d_]*|https?_proxy)=(?!=)(.*)")
_BEFORE_THE_PROGRAM = re.compile(r"""^(?:\s*\w+=(?:'[^']*'|"[^"]*"|\\.|[^\s'"])*)*\s*['"]?""")
# Words of a command, split at quotes too, since it may hold another command or JSON.
_COMMAND_WORD = re.compile(r"\{[a-z_]+\}|((?:(?!\{[a-z_]+\})[^\s'\"])+)")


def shown_engine(engine: str) -> str:
    if engine.startswith("cmd:"):
        return "cmd:" + shown_command(engine.removeprefix("cmd:"))
    return shown_urls(engine)


def shown_options(options: Mapping[str, JsonValue]) -> dict[str, JsonValue]:
    return {name: _shown_option(name, value) for name, value in options.items()}


def options_label(options: Mapping[str, JsonValue]) -> str:
    return ", ".join(f"{name}={_text(value)}" for name, value in sorted(options.items()))


def shown_command(line: str) -> str:
    """Its program, flags, numbers and paths stay."""
    flag, program = "", len(_BEFORE_THE_PROGRAM.findall(line)[0])

    def shown(found: re.Match[str]) -> str:
        nonlocal flag
        word, before, flag = found[0], flag, ""
        if not found[1] or found.start() == program or re.fullmatch(r"\$\{?[A-Z_]+\}?", word):
            return word
        pair = _ASSIGNMENT.fullmatch(word)
        if not word.startswith("--") and (SECRET_NAME.search(before) or before.startswith("env.")):
            return str(_shown_option(before, word))
        if pair:
            name = pair[1] if word.startswith("-") else f"env.{pair[1]}"
            flag = "" if pair[2] else name  # its value follows, in quotes
            return f"{pair[1]}={_shown_option(name, pair[2])}"
        if _FLAG.fullmatch(word):
            flag = word
            return word
        return str(_shown_option(before, word))

    return _COMMAND_WORD.sub(shown, line)


def shown_urls(text: str, hide: Callable[[str], str] | None = None) -> str:
    """Of each URL, the host stays, and the path if it is a repository's, a route or a file."""
    hide = hide or _hide

    def shown(word: re.Match[str]) -> str:
        if not (url := _URL.search(word[0])):
            return word[0]
        scheme, login, host, path, query, fragment = url.groups("")
        if not scheme.startswith(("git+", "file:")):
            path = "/".join(
                one if _SEGMENT.fullmatch(one) else hide(one) for one in path.split("/")
            )
        if login and login != "git":
            login = hide(login)
        fields = [re.split(r"(?<=\w=)(?=[^=])", one, maxsplit=1) for one in query[1:].split("&")]
        query = query and "?" + "&".join("".join([*one[:-1], hide(one[-1])]) for one in fields)
        if not re.fullmatch(r"(#(egg|subdirectory|sha256)=[\w./-]+)?", fragment):
            fragment = "#" + hide(fragment[1:])
        start = word[0][: url.start()]
        return f"{start}{scheme}{login}{'@' * bool(login)}{host}{path}{query}{fragment}"

    return re.sub(r"\S+", shown, text)


def shown_image_address(source: str) -> str:
    """The plain words of its path stay too, so that a public image needs no placeholder."""
    plain = re.findall(r"(?<=/)(?:[a-z_-]{1,15}|\w\w?|\d{1,7})(?=/)", source.partition("?")[0])

    def hide(part: str) -> str:
        is_login = f"{part}@" in source
        return part if part in plain else _hide(part, in_request=True, quick=not is_login)

    return shown_urls(source, hide)


def shown_field(name: str, value: JsonValue) -> JsonValue:
    """A field of a pasted body. Its numbers stay, and so does the text of a field that is known."""
    if name in ("messages", "input", "prompt"):
        return _shown_media(value)
    if _CONTENT.fullmatch(name):
        return value
    if isinstance(value, dict):
        return {key: shown_field(key, item) for key, item in value.items()}
    if isinstance(value, list):
        return [shown_field(name, item) for item in value]
    if not isinstance(value, str) or _is_harmless(name, value):
        return value
    return _hide(value, in_request=True, quick=not _PASSWORD.search(name))


def _shown_media(value: JsonValue, is_media: bool = False) -> JsonValue:
    """A conversation, in which the address of a video or a document may be signed."""
    if isinstance(value, dict):
        return {
            key: _shown_media(item, bool(_MEDIA.fullmatch(key)) or (is_media and key == "url"))
            for key, item in value.items()
        }
    if isinstance(value, list):
        return [_shown_media(item, is_media) for item in value]
    is_address = is_media and isinstance(value, str) and _URL.match(value)
    return shown_image_address(str(value)) if is_address else value


def shown_arguments(words: Sequence[str]) -> tuple[str, ...]:
    """The harness's own command line."""

    def shown(flag: str, word: str) -> str:
        name, equals, text = word.partition("=")
        if word.startswith("--") and equals and not flag.endswith("-option"):
            return f"{name}={shown(name, text)}"
        if flag.endswith("-option"):
            value = option_value(text)
            kept = _shown_option(name, value)
            return word if kept == value else f"{name}={_text(kept)}"
        return shown_command(word) if flag == "--build" else shown_engine(word)

    flags = ["", *(word if word.startswith("--") and "=" not in word else "" for word in words)]
    return tuple(map(shown, flags, words))


def option_value(text: str) -> JsonValue:
    """JSON if it parses as JSON, and text if not."""
    try:
        value: JsonValue = json.loads(text.lower() if text in ("True", "False") else text)
    except ValueError:
        return text
    return value


def _shown_option(name: str, value: JsonValue) -> JsonValue:
    is_variable = name.startswith("env.")
    if isinstance(value, str) and _URL.match(value) and not (is_variable or " " in value):
        return shown_urls(value)
    if _is_harmless(name, value):
        return value
    return _hide(_text(value)) if is_variable or isinstance(value, str) else placeholder(value)


def _is_harmless(name: str, value: JsonValue) -> bool:
    if isinstance(value, bool | None):
        return True
    if SECRET_NAME.search(name):
        return False
    if name.startswith("env."):
        return bool(_VARIABLE.fullmatch(_text(value)))
    if isinstance(value, dict):
        return all(_is_harmless(key, item) for key, item in value.items())
    if isinstance(value, list):
        return all(_is_harmless(name, item) for item in value)
    plain = name.removeprefix("body.").lstrip("-").lower().replace("_", "-")
    is_known = _NAME.fullmatch(plain) and "://" not in str(value)
    return bool(is_known or _WORD.fullmatch(_text(value)))


def _hide(text: str, *, in_request: bool = False, quick: bool = False) -> str:
    is_shown = not text or PLACEHOLDER.fullmatch(text)
    return text if is_shown else placeholder(text, in_request=in_request, quick=quick)


def _text(value: JsonValue) -> str:
    return value if isinstance(value, str) else json.dumps(value, sort_keys=True)
