"""The manual's lists, links and flags, against the code."""

import re
import shlex
from fnmatch import fnmatch
from pathlib import Path

import pytest
import typer

import harness
from benchmarks.known_faults import FAULTS
from harness.checks import NAMES, modes
from harness.cli import COMMANDS, GIT_BISECT_STOP, build_app
from harness.cli.run import GIT_BISECT_SKIP
from harness.core import errors
from harness.core.cards import Card, card_names
from harness.core.request import Sampling
from harness.core.settings import Listed, Matrix, Settings, Thresholds
from harness.engines.http.flags import CLIENT_OPTIONS
from harness.engines.spec import dialects, specs

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
STATUSES = (errors.UsageError.exit_status, errors.HarnessError.exit_status)


def section(page, heading):
    text = (ROOT / "docs" / f"{page}.md").read_text()
    return text.partition(f"# {heading}\n")[2].partition("\n#")[0]


def listed(page, heading, columns=slice(1)):
    rows = [row.split("|")[1:] for row in section(page, heading).splitlines() if row[:1] == "|"]
    return set(re.findall("`(.*?)`", "".join(cell for row in rows[2:] for cell in row[columns])))


@pytest.mark.parametrize(
    ("page", "heading", "names"),
    [
        ("reference", "Commands", COMMANDS),
        ("reference", "Exit status", (0, 1, *STATUSES, GIT_BISECT_SKIP, GIT_BISECT_STOP, 130)),
        (
            "reference",
            "harness.toml",
            [key for kind in (Settings, Matrix, Thresholds, Listed) for key in kind.model_fields],
        ),
        ("checks", "Scenarios", NAMES),
        ("engines", "Engines", [*specs(), "cmd:"]),
        ("models", "Your own card", Card.model_fields),
        ("python", "The API", harness.__all__),
        ("stack", "Sampling", Sampling.model_fields),
    ],
)
def test_a_table_lists_what_the_code_has(page, heading, names):
    assert listed(page, heading) == set(map(str, names))


def test_every_card_mode_server_option_and_dialect_is_described():
    assert listed("models", "Bundled cards", slice(1, 3)) == set(card_names())
    options = {name.partition("=")[0] for name in listed("servers", "Servers that it starts")}
    assert options == {*CLIENT_OPTIONS, "env.NAME", "body.NAME"}
    assert all(f"`{name}`" in section("servers", "Dialects") for name in dialects())
    groups = (
        modes.same_answer,
        modes.routes,
        modes.batches,
        modes.caches,
        modes.drafts,
        modes.fields,
        modes.video,
        modes.life,
    )
    patterns = listed("checks", "Modes")
    for name in (name for group in groups for name in group.CHECKS):
        assert any(fnmatch(name, pattern) for pattern in patterns), name


def test_every_known_fault_is_among_the_findings():
    text = (ROOT / "docs/findings.md").read_text()
    assert [fault.name for fault in FAULTS if f"`{fault.name}`" not in text] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_and_flags_exist(page):
    text = page.read_text()
    for file, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", text):
        target = page.parent / (file or page.name)
        assert target.exists()
        headings = re.findall(r"(?m)^#+ (.*)", target.read_text()) if anchor else [""]
        assert anchor in [re.sub(r"[^\w -]", "", h).lower().replace(" ", "-") for h in headings]
    commands = typer.main.get_command(build_app()).commands
    flags = {name: {f for one in c.params for f in one.opts} for name, c in commands.items()}
    for name, rest in re.findall(r"(?m)(?:^|\$ |`)harness ([a-z]+)([^`\n#]*)", text):
        assert {word for word in shlex.split(rest) if word[:2] == "--"} <= flags[name]


def test_the_manual_is_short():
    words = [word for page in PAGES for word in page.read_text().split()]
    assert sum(any(map(str.isalnum, word)) for word in words) < 12_000


def test_help_puts_the_usual_flags_first(command):
    usual, more = command("run", "--help")[1].split("More options:")
    assert ("--base REV" in usual, "--shard" in usual, "--shard" in more) == (True, False, True)
