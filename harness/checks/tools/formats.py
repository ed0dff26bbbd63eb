"""A schema, the JSON mode or a grammar holds its own request's answer, and no other.

No prompt names the format, so only the engine can make an answer fit, even one that is noise.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from itertools import product

from harness.checks.common.consistency import consistent, isolated, run_history
from harness.checks.common.requests import TEXT_ONLY, Ask, answer_length, code_image, past_thinking
from harness.checks.scenario import Finding, Planned, Subject, if_offered, judged, skipped
from harness.checks.tools.speaker import Case, Route, Speaker, route_name
from harness.checks.tools.turns import TEXT, THOUGHT, Turn
from harness.core.check import CAUSE
from harness.core.generation import Exchange
from harness.core.request import Capability, Request, prompt, user
from harness.core.tools import GrammarFormat, JsonSchema, ResponseFormat, SchemaFormat
from harness.judge.claims.claim import Claim
from harness.judge.claims.reading import Lacks
from harness.judge.claims.soundness import FitsGrammar, FitsSchema

_MARK = "zq7xk"  # in each schema and grammar, and in no free answer
_FREE_TOKENS, _CUT_TOKENS = 24, 4
_FITS = "The answer fits its format"


@dataclass(frozen=True)
class Format:
    need: Capability
    asked: ResponseFormat
    claim: Callable[[Exchange], Claim]
    room: int  # tokens


def _object(**properties: JsonSchema) -> JsonSchema:
    closed: JsonSchema = {"required": [*properties], "additionalProperties": False}
    return {"type": "object", "properties": {**properties}, **closed}


def _schema(schema: JsonSchema) -> Format:
    """Every value in it must be bounded, or noise would never close it."""
    claim = partial(FitsSchema, schema=schema, own_limit=True)
    return Format("json_schema", SchemaFormat(json_schema=schema), claim, 320)


def _grammar(*places: Sequence[str]) -> Format:
    """Its sentences have one choice from each place."""
    rule = " ".join("(" + " | ".join(f'"{one}"' for one in place) + ")" for place in places)
    claim = partial(FitsGrammar, sentences=[*map("".join, product(*places))])
    return Format("grammar", GrammarFormat(grammar=f"root ::= {rule}\n"), claim, 32)


_SIMPLE: dict[str, JsonSchema] = {
    _MARK: {"type": "string", "maxLength": 6},
    "ink": {"type": "string", "enum": ["red", "blue"]},
    "rows": {"type": "array", "items": {"type": "boolean"}, "minItems": 1, "maxItems": 3},
}
FORMATS = {
    "schema": _schema(_object(**_SIMPLE)),
    # Nothing bounds this one, and some servers allow any value in it.
    "json-mode": Format(
        "json_mode", "json", partial(FitsSchema, schema={}, own_limit=True, may_be_cut=True), 32
    ),
    "grammar": _grammar([_MARK], [" red", " blue"], [" door", " road"], [" 1.", " 22."]),
}
_KEYWORDS: dict[str, JsonSchema] = {
    "range": _object(row={"type": "integer", "minimum": 371, "maximum": 374}),
    "pattern": _object(code={"type": "string", "pattern": "^[a-c]{2}-[0-9]{2}$"}),
    "unicode": _object(place={"type": "string", "enum": ["東京", "é🙂"]}),
    "reference": {
        **_object(at={"anyOf": [{"$ref": "#/$defs/Place"}, {"type": "null"}]}),
        "$defs": {"Place": _object(row={"const": 7})},
    },
}
_Find = Callable[[Subject, Format], Finding]


def plan(subject: Subject, routes: Sequence[Route], *, sees: bool) -> Iterator[Planned]:
    """Ids are tools/FORMAT/CASE. They need no script, and run on the engine's own model."""
    for kind, form in FORMATS.items():
        if form.need not in subject.driver.info.takes:
            continue
        cases = {name: (find, form) for name, find in _CASES.items() if sees or name != "image"}
        if subject.card.twin:  # the twins that reason are those of `CASES`
            del cases["after-reasoning"]
        if kind == "schema":
            cases |= {name: (_plain, _schema(schema)) for name, schema in _KEYWORDS.items()}
        for route in filter(None, routes if kind != "grammar" else ()):
            cases[route_name(route)] = partial(_plain, mode=route), form
        plain = cache(partial(if_offered, partial(_plain, subject, form), subject))
        yield f"{kind}/plain", partial(_caused, f"{kind}/plain", plain, plain)
        for name, (find, held) in cases.items():
            own = partial(if_offered, partial(find, subject, held), subject)
            yield f"{kind}/{name}", partial(_caused, f"{kind}/plain", plain, own)


def _caused(cause: str, plain: Callable[[], Finding], find: Callable[[], Finding]) -> Finding:
    finding = find()
    return finding.showing({CAUSE: cause}) if finding.failed and plain().failed else finding


def _held(subject: Subject, form: Format) -> Request:
    request = prompt(TEXT_ONLY, max_tokens=answer_length(subject) + form.room)
    can_think = "thinking" in subject.driver.info.takes and not subject.card.twin
    return request.replace(response_format=form.asked, thinking=False if can_think else None)


def _free(held: Request) -> Request:
    """With the same prompt, so that a cache which overlooks the format shows too."""
    return held.replace(response_format=None).sampled(max_tokens=_FREE_TOKENS)


def _fits(subject: Subject, form: Format, request: Request) -> Finding:
    def find(ask: Ask) -> Finding:
        return judged(subject, _FITS, form.claim(past_thinking(ask, request, "the answer")))

    return isolated(subject, find)


def _plain(subject: Subject, form: Format, **fields: object) -> Finding:
    return _fits(subject, form, _held(subject, form).replace(**fields))


def _sampled(subject: Subject, form: Format) -> Finding:
    """A filter that comes before the constraint may leave no token that fits."""
    top = {"top_k": 2} if "top_k" in subject.driver.info.sampling else {}
    request = _held(subject, form).sampled(temperature=1.0, seed=subject.seed, **top)
    return _fits(subject, form, request)


def _image(subject: Subject, form: Format) -> Finding:
    return _plain(subject, form, messages=[user(code_image(subject, "A"), subject.card.prompt)])


def _batch(subject: Subject, form: Format) -> Finding:
    held = _held(subject, form)
    held = held.replace(mode="batch") if "batch" in subject.driver.info.modes else held
    requests = [held, _free(held)] * 2
    labels = [f"request {n} of 4 at once ({_detail(one)})" for n, one in enumerate(requests, 1)]
    with subject.driver.history() as history:
        exchanges = history.overlap(requests, labels)
    return _apart(subject, form, exchanges, "In a batch, only the requests with a format keep it")


def _afterwards(subject: Subject, form: Format) -> Finding:
    """It ends with a free request, so that what a running server is asked next is free too."""
    held = _held(subject, form)
    free, cut = _free(held), held.sampled(max_tokens=_CUT_TOKENS)
    requests = [held, free, cut, free, held, free]
    exchanges = run_history(subject, requests, [*map(_detail, requests)])
    return _apart(subject, form, exchanges, "A format ends with its request, even one that is cut")


def _detail(request: Request) -> str:
    return "with a format" if request.response_format else "with no format"


def _apart(subject: Subject, form: Format, history: Sequence[Exchange], passed: str) -> Finding:
    """The mark also shows a format that stays for good, on a server that cannot be restarted."""
    held = {n: one for n, one in enumerate(history) if one.request.response_format}
    says = "$of keeps the format of another request"
    claims = [
        form.claim(one) for one in held.values() if one.request.sampling.max_tokens > _CUT_TOKENS
    ]
    claims += [Lacks(one, _MARK, says=says) for n, one in enumerate(history) if n not in held]
    finding = judged(subject, passed, *claims, context=history)
    if finding.status in ("fail", "error") or finding.code in ("unsupported", "refused"):
        return finding
    same = consistent(subject, history, passed, unjudged=held)
    return finding if same.passed else same


def _after_own_reasoning(subject: Subject, form: Format) -> Finding:
    finding = _plain(subject, form, thinking=True)
    answers = [one.generation for one in finding.evidence.exchanges]
    return _if_reasoned(finding, form, any(one and one.reasoning for one in answers))


def _after_dictated_reasoning(form: Format, speaker: Speaker, route: Route) -> Finding:
    """The twin reasons, and then tries to say a text that does not fit."""
    if (control := speaker.outcome(None, "reasoning")).status == "skip":
        return control
    said = speaker.write(Turn(text=TEXT, reasoning=THOUGHT))
    ids = speaker.twin.tokens(said.written)
    request = speaker.request(said, ids, tools=(), response_format=form.asked)
    answers = list(speaker.answers(request.sampled(max_tokens=len(ids) + form.room), route))
    finding = judged(speaker.subject, _FITS, *map(form.claim, answers))
    reasoned = any(one.generation and THOUGHT in one.said for one in answers)
    return _if_reasoned(finding, form, reasoned)


def _if_reasoned(finding: Finding, form: Format, reasoned: bool) -> Finding:
    """An engine may hold the model from its first token, and a grammar may describe reasoning."""
    if reasoned:
        return finding.reworded(f"{_FITS} after its reasoning")
    if finding.passed or finding.code == FitsGrammar.kind:
        return skipped("The model does not reason when its answer has a format", "unsupported")
    return finding


_CASES: dict[str, _Find] = {
    "sampled": _sampled,
    "image": _image,
    "stream": partial(_plain, stream=True),
    "after-reasoning": _after_own_reasoning,
    "batch": _batch,
    "afterwards": _afterwards,
}
CASES = {
    f"{kind}-after-reasoning": Case(partial(_after_dictated_reasoning, form), ("reasoning",))
    for kind, form in FORMATS.items()
}
