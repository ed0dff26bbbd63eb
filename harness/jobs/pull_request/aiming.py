"""Which of the engine's declared inputs a change calls for: those that its code mentions."""

from collections.abc import Iterable

from harness.jobs.pull_request.diff import Diff
from harness.jobs.pull_request.uses import Code
from harness.jobs.pull_request.words import words_around, words_at_calls, words_near

BUDGET = 8  # declared inputs, for each model
# These are named after no word of the code. A very large image takes a twin up to a minute.
_ALWAYS = ("image-one", "image-thin", "spelling-", "messages-", "checkpoint-")


def aimed(ids: Iterable[str], diff: Diff, code: Code) -> list[str]:
    """Of the checks of `inputs`. What the changed lines and their conditions name comes first."""
    edits = diff.edits.items()
    near = {word for file, edit in edits for word in words_near(code, file, edit)}
    around = {word for file, edit in edits for word in words_around(code, file, edit)} | near
    names = {id_: id_.partition("/")[2] for id_ in ids}
    words = {id_: name.partition("-")[2].rpartition(".")[2] for id_, name in names.items()}
    always = [id_ for id_, name in names.items() if name.startswith(_ALWAYS)]
    far = {word for file, edit in edits for word in words_at_calls(code, file, edit)} | around
    named = [id_ for id_, word in words.items() if word in far and id_ not in always]
    named = [id_ for id_ in named if words[id_] in near or not names[id_].startswith("amount-")]
    if around.isdisjoint(("args", "parser")):  # each of these runs a whole program
        named = [id_ for id_ in named if not names[id_].startswith("generate-")]
    named.sort(key=lambda id_: (words[id_] not in near, words[id_] not in around))
    return [*named[:BUDGET], *always]
