"""The checks of an audit, as a run that the usual reports are written from."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache, partial

from harness.checkpoints.weights import checkpoint
from harness.core.cards import Card
from harness.core.check import Check, Evidence, Status, Table
from harness.core.engine import Setup
from harness.core.errors import HarnessError, UsageError
from harness.core.text import counted, few
from harness.engines.llama_cpp.files import gguf_files
from harness.jobs.audit import prompts, settings, tokens
from harness.jobs.audit.contents import Contents, Problem
from harness.jobs.audit.errors import NotApplicableError, NotJudgedError
from harness.jobs.audit.read_folder import read_folder
from harness.jobs.audit.read_gguf import read_gguf
from harness.jobs.audit.structure import structure
from harness.jobs.audit.values import read_values
from harness.jobs.run.gate import gate
from harness.jobs.run.store import new_run
from harness.results.run import Run, Tested

AUDIT = "audit"
_MOST_ROWS = 200

# By check: what finds its problems, and what it has shown if it finds none.
_ALONE = {
    "end-tokens": (tokens.end_tokens, "Generation stops at the token that ends a turn"),
    "image-token": (tokens.image_tokens, "The template and the config agree on the image token"),
    "image-settings": (settings.image_settings, "The image settings fit the model"),
    "template": (prompts.template, "The template keeps every text and every image"),
}
_AGAINST_SOURCE = {
    "source-config": (settings.same_model_settings, "The model's settings are the source's"),
    "source-token-ids": (tokens.same_token_ids, "The token ids are the source's"),
    "source-prompts": (prompts.same_prompts, "The prompts are the source's"),
    "source-end-tokens": (tokens.same_end_tokens, "It stops where the source stops"),
    "source-image-settings": (settings.same_image_settings, "The image settings are the source's"),
}


def audit(card: Card, source: Card | None, on_check: Callable[[Check], None]) -> Run:
    began = time.monotonic()
    contents = _contents(card)
    original = _contents(source) if source else None
    if source and original and original.format == "gguf":
        raise UsageError(f"--source {source.name} is a GGUF file. Name a folder or a hub id.")
    if source and original and original.problems:
        raise UsageError(f"The source, {source.name}, is itself damaged. {original.problems[0]}")
    checks = []
    for name, find, shown in _planned(contents, original):
        checks.append(_check(name, find, shown, card))
        on_check(checks[-1])
    run = new_run([Tested(setup=Setup(engine=AUDIT, card=card))])
    seconds = round(time.monotonic() - began, 2)
    return gate(run.replace(checks=checks, units=1, done={0: len(checks)}, seconds=seconds))


def _contents(card: Card) -> Contents:
    is_gguf = card.gguf.model and not (card.weights or card.twin)
    return read_gguf(*gguf_files(card)) if is_gguf else read_folder(checkpoint(card))


def _planned(
    contents: Contents, source: Contents | None
) -> Iterator[tuple[str, Callable[[], Iterable[Problem]], str]]:
    count = counted(len(contents.tensors), "tensor")
    yield "files", lambda: contents.problems, f"The files are whole, and hold {count}"
    if contents.problems:
        return  # all else would only tell of the same damage
    for name, (find, shown) in _ALONE.items():
        yield name, partial(find, contents), shown
    for name, (compare, shown) in _AGAINST_SOURCE.items():
        if source:
            yield name, partial(compare, contents, source), shown
    if not source:  # a source says better than a config which tensors there must be
        yield "tensors", partial(structure, contents), "No tensor is missing, unused or misshapen"

    @cache
    def values() -> tuple[list[Problem], list[Problem], list[str]]:
        if unread := contents.unread or (source and source.unread):
            raise NotJudgedError(f"{unread}. Compare answers, with run --against-model")
        found = read_values(contents, source)
        return found.broken, found.changed, [tensor.name for tensor in found.unmatched]

    def changed() -> list[Problem]:
        _, problems, unmatched = values()
        if unmatched and not problems:
            raise NotJudgedError(
                f"{few(unmatched, 3)} could not be matched with the source's layout. "
                "Compare answers, with run --against-model"
            )
        return problems

    yield "values", lambda: values()[0], "No tensor is all zeros, NaN or infinite"
    if source:
        yield "source-tensors", changed, "Each tensor is the source's, but for its rounding"


def _check(name: str, find: Callable[[], Iterable[Problem]], shown: str, card: Card) -> Check:
    def check(status: Status, reason: str, code: str = "") -> Check:
        named = {"id": f"{AUDIT}/{name}", "scenario": AUDIT, "engine": AUDIT, "model": card.name}
        return Check(status=status, reason=f"{reason.rstrip('.')}.", code=code, **named)

    try:
        problems = list(find())
    except NotApplicableError as error:
        return check("skip", str(error), "unsupported")
    except HarnessError as error:
        return check("error", str(error), "not-read")
    if not problems:
        return check("pass", shown)
    more = f" The report lists {len(problems) - 1:,} more" * (len(problems) > 1)
    table = Table(title="Findings", columns=("Where", "What", "Effect"), rows=problems[:_MOST_ROWS])
    return check("fail", f"{problems[0]}{more}", name).replace(evidence=Evidence(tables=(table,)))
