"""Every part of every turn counts, in its place, and a revised conversation starts clean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from harness.core.generation import Exchange
from harness.core.request import Request, Sampling, assistant, prompt, system, user
from harness.scenarios.consistency import consistent, run_history
from harness.scenarios.inputs import answer_length, code_image, text_only
from harness.scenarios.margins import differ, revealing
from harness.scenarios.scenario import Finding, Planned, Scenario, Subject, broken, held, sentence

ADDITION = " Keep to plain words, and leave out nothing that matters."


@dataclass(frozen=True)
class Conversation:
    system: str = ""
    question: str = "What does this card say?"
    reply: str = "It shows a short code."
    follow_up: str = "Spell that code out for me."
    first_image: str = "A"
    second_image: str = ""

    def request(self, subject: Subject) -> Request:
        first, second = (
            [code_image(subject, label)] if label else []
            for label in (self.first_image, self.second_image)
        )
        messages = [
            user(*first, self.question),
            assistant(self.reply),
            user(*second, self.follow_up),
        ]
        return Request(
            messages=(*([system(self.system)] if self.system else []), *messages),
            sampling=Sampling(max_tokens=answer_length(subject)),
        )


def plan(subject: Subject) -> Iterator[Planned]:
    usual = Conversation()
    instructed = Conversation(system="You read cards.")
    longer = {
        "system-prompt": (instructed, replace(instructed, system=instructed.system + ADDITION)),
        "earlier-question": (usual, replace(usual, question=usual.question + ADDITION)),
        "earlier-reply": (usual, replace(usual, reply=usual.reply + ADDITION)),
        "earlier-image": (replace(usual, first_image=""), usual),
        "later-image": (usual, replace(usual, second_image="B")),
    }
    for name, (without, with_it) in longer.items():
        pair = without.request(subject), with_it.request(subject)
        yield name, partial(_counts, subject, name.replace("-", " "), *pair)

    def showing(labels: str) -> Request:
        images = [code_image(subject, label) for label in labels]
        return prompt(*images, subject.card.prompt, max_tokens=answer_length(subject))

    yield "two-images", lambda: _counts(subject, "first of two images", showing("B"), showing("AB"))
    yield (
        "image-order",
        lambda: _placed(subject, "order of two images", showing("AB"), showing("BA")),
    )
    moved = replace(usual, first_image="", second_image="A")
    yield (
        "image-turn",
        lambda: _placed(
            subject, "turn that has the image", usual.request(subject), moved.request(subject)
        ),
    )
    yield "revised", lambda: _revised(subject)


def _ask(subject: Subject, request: Request, label: str) -> Exchange:
    # In fresh processes, since some engines count only the tokens that missed their cache.
    return subject.driver.fresh(revealing(subject, request), label)


def _counts(subject: Subject, part: str, shorter: Request, longer: Request) -> Finding:
    without = _ask(subject, shorter, f"a conversation without more of the {part}")
    with_it = _ask(subject, longer, f"a conversation with the {part}")
    before, after = without.answer.prompt_tokens, with_it.answer.prompt_tokens
    if before is None or after is None:
        return _told_apart(subject, part, without, with_it)
    if after > before:
        return held(f"The {part} counts: {before} prompt tokens become {after}", without, with_it)
    reason = f"The {part} is dropped: {after} prompt tokens with it, and {before} without"
    return broken(reason, "more_prompt_tokens", with_it, without)


def _placed(subject: Subject, what: str, one: Request, other: Request) -> Finding:
    first = _ask(subject, one, "a conversation")
    return _told_apart(subject, what, first, _ask(subject, other, f"another {what}"))


def _told_apart(subject: Subject, what: str, one: Exchange, other: Exchange) -> Finding:
    different = differ(subject, one, other)
    if different is None and subject.card.twin:
        # A twin's longer answers always part if it saw the difference.
        one, other = (
            subject.driver.fresh(e.request.sampled(max_tokens=96), e.label) for e in (one, other)
        )
        different = one.text != other.text
    if different:
        return held(f"The {what} changes the outcome", one, other)
    if different is None:
        return Finding("skip", f"The {what} leaves the text alone, and the engine shows no more")
    reason = sentence(f"the {what} makes no difference: the model gets the same input either way")
    return broken(reason, "different_text", other, one)


def _revised(subject: Subject) -> Finding:
    """What an engine that tracks a session by length, or by text alone, gets wrong."""
    opening = prompt(
        code_image(subject, "A"), Conversation.question, max_tokens=answer_length(subject)
    )
    reply = subject.driver.fresh(opening, "the first turn").text.strip() or Conversation.reply
    continued = Conversation(reply=reply)
    turns = {
        "the first turn": opening,
        "the second turn": continued.request(subject),
        "an edited history": replace(continued, question="Which hue is this paper?").request(
            subject
        ),
        "a history with another image": replace(
            continued, question="Which hue is this paper?", first_image="B"
        ).request(subject),
        "a shortened history": opening,
        "an unrelated prompt": text_only(subject),
    }
    history = run_history(subject, list(turns.values()), list(turns))
    passed = "Continued, edited, shortened and unrelated conversations all get the cold answer"
    return consistent(subject, history, passed)


SCENARIO = Scenario("chat", plan)
