"""JUnit XML. A test case fails exactly where the gate blocks."""

from collections import defaultdict
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from harness.core.text import one_line, printable
from harness.report.outline import Outline
from harness.results.entries import Entry

_TAGS = {"blocking": "failure", "error": "error", "known": "skipped", "skip": "skipped"}
_LONGEST_TEXT = 2000


def junit_xml(outline: Outline) -> str:
    root = Element("testsuites", name="vlm-harness", time=f"{outline.run.seconds:.3f}")
    suites: defaultdict[str, list[Element]] = defaultdict(list)
    for entry in outline.entries:
        suites[str(entry.target) if entry.target.engine else "gate"].append(_case(outline, entry))
    if outline.verdict.outcome != "passed" and not outline.urgent:
        # An empty or unfinished run must not look green to a tool that reads only this file.
        case = Element("testcase", classname="gate", name="verdict")
        SubElement(case, "error", message=one_line(outline.verdict.headline))
        suites["gate"].append(case)
    for name, cases in suites.items():
        suite = SubElement(root, "testsuite", name=one_line(name))
        suite.extend(cases)
    for element in (root, *root):
        for attribute, tag in (
            ("tests", "testcase"),
            ("failures", "failure"),
            ("errors", "error"),
            ("skipped", "skipped"),
        ):
            element.set(attribute, str(sum(1 for _ in element.iter(tag))))
    indent(root)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(root, encoding="unicode")}\n'


def _case(outline: Outline, entry: Entry) -> Element:
    exchanges = entry.check.evidence.exchanges if entry.check else ()
    target = entry.target if outline.has_variants else entry.target[:2]
    case = Element(
        "testcase",
        classname=one_line(".".join([*target, entry.scenario]).lstrip(".")),
        name=one_line(entry.name),
        time=f"{sum(exchange.seconds for exchange in exchanges):.3f}",
    )
    if entry.group == "known":
        SubElement(case, "skipped", message=one_line(f"Known failure: {entry.sentence}"))
    elif tag := _TAGS.get(entry.group):
        result = SubElement(case, tag, message=one_line(entry.sentence))
        if tag != "skipped":
            result.set("type", entry.word)
            result.text = printable(_details(outline, entry))
    return case


def _details(outline: Outline, entry: Entry) -> str:
    parts = [entry.sentence]
    if entry.check:
        evidence = entry.check.evidence
        for title, text in (("Expected", evidence.expected), ("Actual", evidence.actual)):
            if text is not None:
                parts.append(f"{title}:\n{text[:_LONGEST_TEXT]}")
        if evidence.log:
            parts.append(f"End of the engine's log:\n{evidence.log[-_LONGEST_TEXT:]}")
    if command := outline.replay(entry):
        parts.append(f"Replay: {command}")
    return "\n\n".join(parts)
