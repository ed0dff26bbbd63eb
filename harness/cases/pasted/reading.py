"""A request as it is pasted from a bug report."""

import ast
import json
import re
import textwrap
from contextlib import suppress
from pathlib import Path
from typing import Any

from harness.cases import limits
from harness.cases.pasted import python
from harness.cases.pasted.bodies import parse_pasted
from harness.cases.pasted.powershell import powershell_calls
from harness.cases.pasted.routes import is_body, route_in
from harness.cases.pasted.shell import MARKED, not_run, shell_call, unmarked
from harness.cases.pasted.stand_ins import fill_in
from harness.cases.pasted.values import MAX_CODE, MAX_PASTE_BYTES, Budget, Call, Folder, Unknown
from harness.core.encoding import open_text
from harness.core.errors import UsageError
from harness.core.request import Request

_FENCE = re.compile(r"[ \t>]*+(`{3,}+|~{3,}+)([^`]*+)$")
_QUOTED = re.compile(r"^ *> ?", re.MULTILINE)
_BODY = re.compile(r"""["'](messages|input|prompt)\\?["']\s*+:""")
_POWERSHELL = re.compile(r"\b(Invoke-RestMethod|Invoke-WebRequest)\b|\b(irm|iwr) ++[-\"'$@h]", re.I)
_PYTHON = re.compile(
    r"\.(create|stream|parse|post|request|Request|chat|generate)\(|\bollama import\b"
)
_MOST_BLOCKS = 100
_CURL = re.compile(r"\bcurl\b")
_RUN = re.compile(r"[A-Za-z0-9+/]++")


def read_body(path: Path) -> tuple[Request, tuple[str, ...]]:
    """The request in a file, and a note for each image that was filled in or could not be read.

    The file holds a body, or a shell, Python or PowerShell script: bare, or in Markdown.
    """
    try:
        budget = Budget()
        folder = Folder(path.parent, budget)
        call = _call(_text(path), folder, budget)
        notes = fill_in(call.body, folder, budget)
        request = parse_pasted(call.body, folder=path.parent, url=unmarked(call.url))
    except UsageError as error:
        raise UsageError(f"{path}: {unmarked(str(error))}") from error
    except (RecursionError, MemoryError) as error:  # Python's parser raises both
        raise UsageError(f"{path} is nested too deeply to read. Make it flatter.") from error
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}. Check the path.") from error
    return request, (*notes, *(request.written.unread if request.written else ()))


def _call(text: str, folder: Folder, budget: Budget) -> Call:
    if text.lstrip().startswith("{"):
        return Call("", _parsed(text))
    _check_size(text)
    blocks = _blocks(text) or [text]
    scripted = (_from_powershell, _from_python, _from_shell)
    if calls := [call for read in scripted for call in read(blocks, folder, budget)]:
        return _the_request(calls, budget)
    if (block := next(filter(_BODY.search, blocks), None)) is None:
        raise UsageError(
            "It holds no request. Paste a JSON body, a curl or Invoke-RestMethod command, or a "
            "Python call of the OpenAI, Anthropic or Ollama client, of requests or of httpx."
        )
    url = next(filter(route_in, re.findall(r"https?://[^\s'\"`]++", text)), "")
    # A report often shows a request that works before the one that does not.
    others = [Call(url, one, len(one) - len(one.lstrip("\n"))) for one in blocks if _is_chat(one)]
    first = Call(url, _parsed(block), len(block) - len(block.lstrip("\n")))
    return _the_request([first, *others], budget) if len(blocks) > 1 and others else first


def _is_chat(block: str) -> bool:
    """Whether it is a whole request, and no reply or log that quotes one."""
    with suppress(ValueError):
        body = json.loads(block, strict=False)
        return is_body(body) and not body.keys() & {"content", "choices", "output", "type"}
    return False


def _blocks(text: str) -> list[str]:
    """Markdown's fenced blocks, each led by empty lines so that its own keep their numbers."""
    if re.match(r"""[^`~]*?(?:'''|\"\"\")""", text) and _is_python(text):
        return []  # the fences are in a script's strings
    blocks: list[str] = []
    start, fence, lines = 0, "", text.split("\n")
    for number, line in enumerate(lines):
        if (found := _FENCE.match(line)) and not fence:
            start, fence = number, found[1]
        is_closing = (
            found and number > start and found[1].startswith(fence) and not found[2].strip()
        )
        if fence and (is_closing or number == len(lines) - 1):
            if len(blocks) == _MOST_BLOCKS:
                raise UsageError(f"It has over {_MOST_BLOCKS} blocks. Paste only the request.")
            block = "\n".join(lines[start + 1 : number if is_closing else None])
            block = _QUOTED.sub("", block) if _QUOTED.match(lines[start]) else block
            blocks.append("\n" * (start + 1) + textwrap.dedent(block))
            fence = ""
    return blocks


def _script(blocks: list[str], belongs: re.Pattern[str], sets: str) -> str:
    """The blocks with a command, and those that set its variables. Others hold logs or prose."""
    script = ""
    if any(map(belongs.search, blocks)):
        for block in blocks:
            if belongs.search(block) or re.search(sets, block, re.MULTILINE):
                script += block[script.count("\n") :] + "\n"
    return script


def _is_python(text: str) -> bool:
    with suppress(UsageError):
        return bool(python.parse(text))
    return False


def _from_python(blocks: list[str], folder: Folder, budget: Budget) -> list[Call]:
    if not any(map(_PYTHON.search, blocks)):
        return []
    statements, failure = [], None
    for block in blocks:  # a variable may be set in an earlier block than the call's
        try:
            statements += python.parse(textwrap.dedent(block)).body
        except UsageError as error:
            is_script = _PYTHON.search(block) and not re.search(r"Traceback|\bcurl\b", block)
            failure = failure or (error if is_script else None)
    script = ast.Module(statements, [])
    calls = _generating(python.python_calls(script, folder, budget))
    if not (calls or any(map(_CURL.search, blocks))) and (cause := python.call_in_class(script)):
        failure = UsageError(cause)
    if failure and not calls and not any(block.lstrip().startswith("{") for block in blocks):
        raise failure
    return calls


def _from_powershell(blocks: list[str], folder: Folder, budget: Budget) -> list[Call]:
    script = _script(blocks, _POWERSHELL, r"^\$\w++ *+=")
    return _generating(powershell_calls(script, folder, budget))


def _from_shell(blocks: list[str], folder: Folder, budget: Budget) -> list[Call]:
    script = _script(blocks, _CURL, r"^(\$ )?(export )?\w++=|<<")
    url, text, name = shell_call(script, _BODY, budget)
    if text is None and name is not None:
        if (file := folder.find(name)) is None:
            raise UsageError(
                f"It sends the file {name!r:.200}. Put that beside it, or replay that file."
            )
        text = _text(file)
    return [Call(url, text)] if text else []


def _generating(calls: list[Call]) -> list[Call]:
    """Without those that pull a model, count tokens or call another service."""
    named = [call for call in calls if route_in(call.url)]
    return named or [call for call in calls if _may_be_body(call.body)]


def _may_be_body(body: Any) -> bool:
    if isinstance(body, Unknown):
        return body.dumped is None or is_body(body.dumped)
    return bool(_BODY.search(body)) if isinstance(body, str) else is_body(body)


def _the_request(calls: list[Call], budget: Budget) -> Call:
    known: list[Call] = []
    for call in calls:
        body = call.body
        if isinstance(body, Unknown) and body.dumped is not None:
            body = body.dumped
        elif isinstance(body, str | bytes):
            budget.spend(100, len(body))
            body = _parsed(body if isinstance(body, str) else body.decode(errors="replace"))
        if isinstance(body, dict):
            body = {name: value for name, value in body.items() if name not in ("model", "api_key")}
        if unknown := budget.unknown_in(body, call.line):
            raise UsageError(unknown.why)
        if known and (route_in(call.url), body) != (route_in(known[0].url), known[0].body):
            lines = " and ".join(
                f"line {n}" for n in dict.fromkeys((known[0].line, call.line)) if n
            )
            raise UsageError(f"It makes several requests (see {lines}). Keep one.")
        known.append(call._replace(body=body))
    return known[0]


def _check_size(script: str) -> None:
    data = 0
    for found in _RUN.finditer(script):
        data += len(found[0]) if len(found[0]) >= python.LEAST_DATA else 0
        if found.end() - data > MAX_CODE:
            break
    if len(script) - data > MAX_CODE:
        raise UsageError(
            f"It has over {MAX_CODE >> 20} MiB of text beside its images. Save the body as JSON."
        )


def _text(path: Path) -> str:
    limits.check_bytes(path.stat().st_size, MAX_PASTE_BYTES)
    with open_text(path) as file:
        return file.read()


def _parsed(text: str) -> Any:
    start = max(text.find("{"), 0)
    try:
        body, end = json.JSONDecoder(strict=False).raw_decode(text, start)
    except ValueError as error:
        _check_size(text)
        with suppress(UsageError, ValueError, TypeError):
            match python.parse(text[start : text.rfind("}") + 1]).body:
                case [ast.Expr(value=literal)]:
                    return ast.literal_eval(literal)
        if found := MARKED.match(text, getattr(error, "pos", 0)):
            cause = not_run(found[0], "a value")
            raise UsageError(f"{cause} Write the value in its place.") from error
        raise UsageError(f"The JSON is broken: {error}. Paste the whole request body.") from error
    if text[end:].lstrip(", \n").startswith("{"):
        raise UsageError("It holds several requests. Keep one, or run them all with --dataset.")
    return body
