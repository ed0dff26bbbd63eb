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


@pytest.mark.parametrize("language", SEEDS)
def test_a_damaged_script_gives_no_traceback_and_no_hang(language, tmp_path, monkeypatch):
    monkeypatch.setattr("harness.cases.images._download", lambda url: PNG)
    (tmp_path / "sign.png").write_bytes(PNG)
    file, outcomes = tmp_path / "report.txt", Counter()
    try:
        for seed in range(ROUNDS):
            rng = random.Random(seed)
            file.write_text(damaged(rng.choice(SEEDS[language]), rng))
            faulthandler.dump_traceback_later(60, exit=True)  # a regular expression heeds no signal
            try:
                outcomes[bool(read_body(file)[0].model_dump_json())] += 1
            except UsageError:
                outcomes[False] += 1
    finally:
        faulthandler.cancel_dump_traceback_later()
    assert min(outcomes[True], outcomes[False]) > ROUNDS / 20
