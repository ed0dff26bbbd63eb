"""Which templates of the tools scenario a change calls for. All of them take minutes."""

import re
from collections.abc import Callable, Sequence

from harness.jobs.pull_request.base import Before
from harness.jobs.pull_request.diff import Diff

# One takes images and writes bare values; the other is a text model's, and writes JSON.
USUAL = ("qwen3.5", "qwen3")
SURVEYED = ("call", "reasoning-and-call")  # the cases that show which files a template needs
_ABOUT_TOOLS = re.compile(
    "tool|pars|templat|prompt|chat|think|reason|server|route|respon|grammar|structur|schema", re.I
)


def about_tools(diff: Diff) -> list[str]:
    """The changed files that are named like a parser, a template or a route.

    A top folder does not count, since llama.cpp keeps all its programs under tools/.
    """
    files = (*diff.others, *diff.edits)
    return [file for file in files if _ABOUT_TOOLS.search(file.split("/", 1)[-1])]


def is_parser(file: str) -> bool:
    """Of one format of tool calls. It may be named after an architecture, which does not run it."""
    return bool(re.search(r"tool\w*[_/]parsers/(?!__init__)\w+\.py$", file))


def choose_templates(
    diff: Diff, templates: Sequence[str], survey: Callable[[], dict[str, list[Before]]]
) -> list[str]:
    """`survey` gives, for each template, the base's lines on the `SURVEYED` cases."""
    files = about_tools(diff)
    if any(file in diff.others or diff.edits[file].is_new_file for file in files):
        return [*templates]
    surveyed, chosen = survey() if files else {}, set[str]()
    for file in files:
        ran = {
            name: [one.coverage().live.get(file, 0) for one in checks]
            for name, checks in surveyed.items()
        }
        # A parser has few users. In a file that all use, some lines may still be a template's own.
        users = {name for name in ran if any(ran[name])}
        if 0 < len(users) <= len(templates) // 2:
            chosen |= users
            continue
        chosen |= {*USUAL}
        for lines in diff.edits[file].old:
            reaching = [name for name in ran if any(one & lines for one in ran[name])]
            chosen |= set() if chosen & {*reaching} else {*reaching[:1]}
    return [name for name in templates if name in chosen]
