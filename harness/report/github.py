"""Annotations on a pull request's lines, and the job's summary, when run by GitHub Actions."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from harness.core.files import unwritable
from harness.core.text import one_line, spans
from harness.report.outline import Outline
from harness.report.summary import summary_markdown

_MOST_PLACES = 3  # for one cause; GitHub shows ten errors for a step


def tell_github(outline: Outline) -> None:
    if os.environ.get("GITHUB_ACTIONS") != "true":
        return
    for line in annotations(outline):
        print(line)
    if summary := os.environ.get("GITHUB_STEP_SUMMARY"):
        try:
            with Path(summary).open("a", encoding="utf-8", errors="replace") as file:
                file.write(summary_markdown(outline))
        except OSError as error:
            raise unwritable(Path(summary), error) from error


def annotations(outline: Outline) -> Iterator[str]:
    base = outline.run.base
    assert base

    def places(lines: Mapping[str, Sequence[int]]) -> list[dict[str, object]]:
        return [
            {"file": base.prefix + file, "line": first, "endLine": last}
            for file, numbers in lines.items()
            for first, last in spans(numbers)
        ]

    for lead in (cause.lead for cause in outline.causes if cause.lead.check):
        for place in places(lead.check.lines if lead.check else {})[:_MOST_PLACES] or [{}]:
            yield _command("error", place | {"title": outline.where(lead)}, lead.sentence)
    untested = outline.run.untested()
    for entry in outline.urgent:
        if part := entry.place:
            own = places({part.file: () if part.deleted else part.lines})
            for place in own[:1] or [{"file": base.prefix + part.file}]:
                title = f"Not judged: {part.name or part.file}"
                yield _command("error", place | {"title": title}, entry.sentence)
            untested[part.file] = [n for n in untested.get(part.file, ()) if n not in part.lines]
    for place in places(untested):
        yield _command("warning", place | {"title": "Untested"}, "No judged check ran this code.")


def _command(level: str, fields: dict[str, object], message: str) -> str:
    def escaped(text: object, reserved: str) -> str:
        return one_line(str(text)).translate({ord(one): f"%{ord(one):02X}" for one in reserved})

    listed = ",".join(f"{name}={escaped(value, '%:,')}" for name, value in fields.items())
    return f"::{level} {listed}::{escaped(message, '%')}"
