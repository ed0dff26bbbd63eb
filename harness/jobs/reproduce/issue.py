"""A reproduction as Markdown, ready to paste into an issue."""

import re
from pathlib import Path

from harness.core import markdown
from harness.core.generation import Exchange
from harness.jobs.reproduce.needs import install_command
from harness.jobs.reproduce.standalone import SCRIPT_FILE, input_file
from harness.judge.evidence import labelled
from harness.results.evidence import processes
from harness.results.reproduction import Reproduction

ISSUE_FILE = "issue.md"
# A code host takes about 65,000 characters, and a looping answer alone can be half of that.
_MOST_CHARACTERS = 1500
_MOST_LISTED = 12


def issue_markdown(reproduction: Reproduction, needs: list[str]) -> str:
    check, tested = reproduction.check, reproduction.tested
    evidence = check.evidence
    blocks = [
        f"### {_prose(f'{check.id} on {check.engine} with {check.model_run}')}",
        _prose(check.reason),
        "#### Requests",
    ]
    for number, steps in enumerate(processes(evidence), 1):
        indexes = [index for step in steps for index in step]
        first = evidence.exchanges[indexes[0]]
        whose = "" if first.engine == check.engine else f", on the reference {first.engine}"
        blocks.append(_prose(f"Process {number}{whose}:"))
        if hidden := len(indexes[:-_MOST_LISTED]):
            blocks.append(f"{hidden} earlier requests are in the script.")
        shown = [_exchange(labelled(evidence.exchanges)[i]) for i in indexes[-_MOST_LISTED:]]
        blocks.append(markdown.block("\n\n".join(shown)))
    for title, text in (("Expected", evidence.expected), ("Actual", evidence.actual)):
        if text is not None:
            blocks += [f"#### {title}", markdown.block(_cut(text))]
    if evidence.log:
        log = _public(evidence.log)[-2500:]
        blocks += ["#### The end of the engine's log", markdown.block(log)]
    install = install_command(tested)
    commands = [*([install] if install else []), f"python {SCRIPT_FILE}"]
    versions = (tested.info.versions if tested.info else {}) | tested.setup.pins
    facts = {
        **evidence.facts,
        **({"First stage that differs": evidence.stage} if evidence.stage else {}),
        **{f"option {name}": str(value) for name, value in tested.setup.options.items()},
        **reproduction.machine,
        **versions,
    }
    blocks += [
        "#### To reproduce",
        "In the attached folder; the script exits with 1 while the fault shows.",
        markdown.block("\n".join(commands), "sh"),
        *map(_prose, needs),
        "#### Versions and details",
        "\n".join(
            [
                f"- {markdown.text(name)}: {markdown.code(_cut(_public(value)))}"
                for name, value in facts.items()
            ]
            + [f"- {_prose(note)}" for note in (tested.info.notes if tested.info else ())]
        ),
    ]
    return "\n\n".join(blocks) + "\n"


def _public(text: str) -> str:
    """An issue is public, so a path keeps only the last two names that are not the user's own."""
    text = text.replace(f"{Path.home()}/", "~/")
    return re.sub(r"""(?<![^\s"'(:=])~?(?:/[\w.@+-]+)+(?=(?:/[\w.@+-]+){2})""", "…", text)


def _prose(text: str) -> str:
    return markdown.text(_public(text))


def _exchange(exchange: Exchange) -> str:
    request, failure = exchange.request, exchange.failure
    lines = [exchange.label + (", overlapped" if exchange.overlapped else "")]
    for message in request.messages:
        parts = [p if isinstance(p, str) else f"[{input_file(p)}]" for p in message.parts]
        lines.append(f"  {message.role}: {_cut(' '.join(parts), 300)}")
    settings = request.settings("max_tokens", "temperature").items()
    lines.append("  settings: " + ", ".join(f"{name}={value!r}" for name, value in settings))
    told = f"{failure.kind}: {_public(failure.message)}" if failure else exchange.said
    return "\n".join([*lines, f"  -> {_cut(told, 500)}"])


def _cut(text: str, limit: int = _MOST_CHARACTERS) -> str:
    return text if len(text) <= limit else f"{text[:limit]}… ({len(text):,} characters in all)"
