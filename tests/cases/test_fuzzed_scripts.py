"""Damaged pastes end in a request or a message. FUZZ_ROUNDS sets the length of a longer run."""

import faulthandler
import os
import random
import re
from collections import Counter

import pytest

from harness.cases.pasted.reading import read_body
from harness.core.errors import UsageError
from tests.cases.test_pasted import CURL, chat, double_quoted
from tests.cases.test_scripts import PNG, POWERSHELL, SCRIPTS

ROUNDS = int(os.environ.get("FUZZ_ROUNDS", "400"))
SEEDS = {
    "python": [script.read_text() for script in SCRIPTS],
    "powershell": POWERSHELL,
    "shell": [
        CURL + "'" + chat("'$(cat ./sign.png | base64 | tr -d '\\n')'") + "'",
        'F=sign.png\nexport B=$(base64 -w 0 "$F")\n' + CURL + double_quoted("${B}"),
        "```sh\nB=`base64 sign.png`\n" + CURL + "@- <<EOF\n" + chat("$B", "Hi") + "\nEOF\n```",
    ],
}
WORDS = re.compile(r"""\w+|"[^"\n]{0,30}"|\s+|.""")
ODD = [
    *("None", "[]", "{}", "()", "b'x'", "-1", "1e999", "10**30", "1j", "...", "'\\ud800'", "''"),
    *("[[0]]", "{1: 2}", "null", "$null", "@()", "@{}", "$(", "${", "`", "'", '"', "<<A", "```"),
    *("\n", "\\", "*", "\ue000", "\ue000ff\ue001", "é", "9" * 5000),
]


ATOMS = [
    *(*ODD[:13], "x", "'sign.png'", "'%s {} {a}'", "'PNG'", "'RGB'", "(9, 9)", "0", "2", "unknown"),
    *("Path('sign.png')", "open('sign.png', 'rb')", "io.BytesIO()", "Image.open('sign.png')"),
]
CALLED = [
    *("str", "format", "int", "len", "min", "dict", "list", "range", "zip", "enumerate", "open"),
    *("Path", "io.BytesIO", "json.dumps", "json.loads", "json.load", "base64.b64encode", "f"),
    *("os.path.join", "copy.deepcopy", "Image.new", "Image.open", "ollama.chat", "requests.post"),
    *("x.append", "x.extend", "x.update", "x.pop", "x.get", "x.items", "x.format", "x.replace"),
    *("x.join", "x.split", "x.encode", "x.decode", "x.read", "x.save", "x.resize", "x.convert"),
]
FORMS = [
    *("({} + {})", "({} * {})", "({} % {})", "({} / {})", "({} | {})", "({} ** {})", "({} in {})"),
    *("({})[{}]", "({})[{}:]", "[*({}), {}]", "{{**({}), 'a': {}}}", "{{{}: {}}}", "({} or {})"),
    *("[{} for x in {}]", "{{x: {} for x, y in {}}}", "(x := [{}, {}])", "format({}, {})"),
]


def expression(rng, depth=2):
    if not depth or rng.random() < 0.3:
        return rng.choice(ATOMS)
    one, other = (expression(rng, depth - 1) for _ in range(2))
    if rng.random() < 0.4:
        return rng.choice(FORMS).format(one, other)
    given = rng.choice(("", one, one, f"{one}, {other}", f"{one}, indent={other}", f"**{one}"))
    return f"{rng.choice(CALLED)}({given})"


def generated(rng):
    """A valid script that gives functions the wrong things, which damage to a text seldom does."""
    first, second, third = rng.choice(ATOMS), expression(rng), expression(rng, 1)
    call = f"client.chat.completions.create(messages=[], {rng.choice(('tools', 'seed'))}={third})"
    return f"def f(a=1, *b, **c):\n    return a, b, c\nx = {first}\nx = {second}\n{call}"


def damaged(text, rng):
    words = WORDS.findall(text)
    for _ in range(rng.choice((1, 1, 2, 4))):
        at = rng.randrange(len(words))
        # A word of the same sort keeps the syntax whole more often, and so reaches further.
        alike = [word for word in words if word[:1].isalpha() == words[at][:1].isalpha()]
        piece = words[at : at + rng.randrange(1, 9)]
        choices = ([rng.choice(ODD)], [rng.choice(alike)], [""], piece * rng.choice((2, 300)))
        words[at : at + 1] = rng.choices(choices, (4, 4, 1, 1))[0]
    return "".join(words)


@pytest.mark.parametrize("language", [*SEEDS, "generated python"])
def test_a_damaged_script_gives_no_traceback_and_no_hang(language, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.cases.images._download", lambda url: PNG)
    (tmp_path / "sign.png").write_bytes(PNG)
    file, outcomes = tmp_path / "report.txt", Counter()
    try:
        for seed in range(ROUNDS):
            rng = random.Random(seed)
            seeds = SEEDS.get(language)
            file.write_text(damaged(rng.choice(seeds), rng) if seeds else generated(rng))
            faulthandler.dump_traceback_later(60, exit=True)  # a regular expression heeds no signal
            try:
                outcomes[bool(read_body(file)[0].model_dump_json())] += 1
            except UsageError:
                outcomes[False] += 1
    finally:
        faulthandler.cancel_dump_traceback_later()
    assert min(outcomes[True], outcomes[False]) > ROUNDS / 20
