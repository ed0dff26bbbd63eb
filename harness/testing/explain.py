"""A failure as plain text, for someone who reads only the test's output."""

import textwrap

from harness.core.check import Evidence
from harness.core.text import printable, quoted

_TEXT = 300
_REQUESTS = 8
_LOG_LINES = 15


def explain(reason: str, evidence: Evidence) -> str:
    lines = [
        f"{name + ':':<10}{quoted(text, _TEXT)}"
        for name, text in (("expected", evidence.expected), ("actual", evidence.actual))
        if text is not None
    ]
    lines += [f"{name}: {value}" for name, value in evidence.facts.items()]
    if len(evidence.exchanges) > 1:
        end = len(evidence.exchanges) if evidence.focus is None else evidence.focus + 1
        for index in range(max(0, end - _REQUESTS), end):
            exchange = evidence.exchanges[index]
            outcome = exchange.failure.kind if exchange.failure else quoted(exchange.text, 60)
            mark = ">" if index == evidence.focus else " "
            lines.append(f"{mark} {exchange.label or 'a request'}: {outcome}")
    if evidence.log.strip():
        lines += ["The end of the engine's log:", *evidence.log.strip().splitlines()[-_LOG_LINES:]]
    return printable("\n".join([reason, textwrap.indent("\n".join(lines), "  ")]).strip())
