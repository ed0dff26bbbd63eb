"""Every part of every turn counts, in its place, and a revised conversation starts clean."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

from harness.checks.common.comparing import different, longer, with_logprobs
from harness.checks.common.consistency import consistent, run_history
from harness.checks.common.requests import (
    answer_length,
    code_image,
    fitted,
    image_request,
    text_only,
)
from harness.checks.common.usage import Count, trusted
from harness.checks.scenario import (
    Finding,
    Planned,
    Scenario,
    Subject,
    attempt,
    if_offered,
    judged,
    skipped,
)
from harness.core.generation import Exchange
from harness.core.request import Message, Request, Sampling, user
from harness.judge.claims.contract import MorePromptTokens

ADDITION = " Keep to plain words, and leave out nothing that matters."
_PARTS = ("Look at the card.", "Be brief.")
_BREAK = "\uffff"  # Unicode reserves it, so no prompt or reply has one


@dataclass(frozen=True)
class Conversation:
    """`_BREAK` in a text starts another part of that message."""

    system: str = ""
    question: str = "What does this card say?"
    reply: str = "It shows a short code."  # with none, the first turn is all
    follow_up: str = "Spell that code out for me."
    first_images: str = "A"
    second_images: str = ""

    def request(self, subject: Subject) -> Request:
        # With no passage, a text model's question keeps its parts.
        shown = subject.sees or _BREAK not in self.question
        first, second = (
            [code_image(subject, label) for label in labels if shown]
            for labels in (self.first_images, self.second_images)
        )
        messages = [Message(role="system", parts=self.system.split(_BREAK))] if self.system else []
        messages.append(user(*first, *self.question.split(_BREAK)))
        if self.reply:
            messages += [
                Message(role="assistant", parts=self.reply.split(_BREAK)),
                user(*second, self.follow_up),
            ]
        sampling = Sampling(max_tokens=answer_length(subject))
        return fitted(subject, Request(messages=messages, sampling=sampling))


def plan(subject: Subject) -> Iterator[Planned]:
    usual, instructed = Conversation(), Conversation(system="You read cards.")
    shown = partial(Conversation, question=subject.card.prompt, reply="")
    grown = {
        "system-prompt": (instructed, replace(instructed, system=instructed.system + ADDITION)),
        "earlier-question": (usual, replace(usual, question=usual.question + ADDITION)),
        "earlier-reply": (usual, replace(usual, reply=usual.reply + ADDITION)),
        "earlier-image": (replace(usual, first_images=""), usual),
        "later-image": (usual, replace(usual, second_images="B")),
        "two-images": (shown(first_images="B"), shown(first_images="EB")),
    }
    for name, pair in grown.items():
        part = "first of two images" if name == "two-images" else name.replace("-", " ")
        yield name, partial(_counts, subject, part, *pair)
    orders = shown(first_images="AB"), shown(first_images="BA")
    yield "image-order", partial(_placed, subject, "order of two images", *orders)
    moved = replace(usual, first_images="", second_images="A")
    yield "image-turn", partial(_placed, subject, "turn that has the image", usual, moved)
    optional = {
        f"{field}-parts": partial(_parts_count, subject, field)
        for field in ("system", "question", "reply")
    }
    swapped = (shown(question=_BREAK.join(_PARTS[::step])) for step in (1, -1))
    optional["part-order"] = partial(_placed, subject, "order of two text parts", *swapped)
    optional["image-place"] = partial(_image_place, subject)
    for name, find in optional.items():
        yield name, partial(if_offered, find, subject)
    yield "continued", lambda: _continued(subject)
    yield "revised", lambda: _revised(subject)


def _ask(subject: Subject, conversation: Conversation, label: str) -> Exchange:
    # In fresh processes, since some engines count only the tokens that missed their cache.
    return subject.driver.first_answer(with_logprobs(subject, conversation.request(subject)), label)


def _counts(subject: Subject, part: str, less: Conversation, more: Conversation) -> Finding:
    without = _ask(subject, less, f"a conversation without more of the {part}")
    with_it = _ask(subject, more, f"a conversation with the {part}")
    before, after = without.answer.prompt_tokens, with_it.answer.prompt_tokens
    says = f"The {part} is dropped: $got prompt tokens with it, and $wanted without"
    claim = MorePromptTokens(with_it, without, says=says)
    finding = judged(subject, f"The {part} counts: {before} prompt tokens become {after}", claim)
    counted: Count = "images" if "image" in part else "text"
    if finding.passed or (finding.failed and trusted(subject, "text", counted)):
        return finding
    return _told_apart(subject, part, without, with_it)


def _parts_count(subject: Subject, field: str) -> Finding:
    """Each of a message's text parts, when it has several."""
    less = Conversation(**{field: _BREAK.join(_PARTS)})
    for place, which in enumerate(("first", "last")):
        parts = [part + ADDITION * (index == place) for index, part in enumerate(_PARTS)]
        more = Conversation(**{field: _BREAK.join(parts)})
        if not (
            finding := _counts(subject, f"{which} text part of the {field}", less, more)
        ).passed:
            break
    return finding.reworded(f"Both text parts of the {field} count")


def _image_place(subject: Subject) -> Finding:
    def find(one: Subject) -> Finding:
        before, after = (
            one.driver.first_answer(
                with_logprobs(one, image_request(one, "A", text_first=first)), label
            )
            for first, label in (
                (False, "the image, then the text"),
                (True, "the text, then the image"),
            )
        )
        return _told_apart(one, "place of the image in its message", before, after)

    if not (finding := find(subject)).failed or any(e.failure for e in finding.evidence.exchanges):
        return finding
    reference = subject.reference and replace(subject, driver=subject.reference)
    if reference and attempt(reference, lambda: find(reference)).passed:
        return finding
    return skipped("The template may put images first; no reference shows otherwise", "unsupported")


def _placed(subject: Subject, what: str, one: Conversation, other: Conversation) -> Finding:
    first = _ask(subject, one, "a conversation")
    return _told_apart(subject, what, first, _ask(subject, other, f"another {what}"))


def _told_apart(subject: Subject, what: str, one: Exchange, other: Exchange) -> Finding:
    says = f"The {what} makes no difference: the model gets the same input either way"
    finding = different(subject, other, one, says, may_agree=True)
    if finding.code == "inconclusive" and subject.card.twin:
        # A twin's longer answers always part if it saw the difference.
        finding = different(subject, longer(subject, other), longer(subject, one), says)
    return finding.reworded(f"The {what} changes the outcome")


def _followed_up(subject: Subject, opening: Conversation) -> Conversation:
    """With the engine's own reply, as a chat client sends it back."""
    reply = subject.driver.first_answer(opening.request(subject), "the first turn").content.strip()
    return replace(opening, reply=reply or Conversation.reply)


def _continued(subject: Subject) -> Finding:
    """With no image to miss, an engine that skips what it has seen answers and does not crash."""
    opening = Conversation(reply="", first_images="")
    requests = [turn.request(subject) for turn in (opening, _followed_up(subject, opening))]
    history = run_history(subject, requests, ["the first turn", "the second turn"])
    return consistent(subject, history, "A second turn of text gets a fresh process's answer")


def _revised(subject: Subject) -> Finding:
    """What an engine that tracks a session by length, or by text alone, gets wrong."""
    opening = Conversation(reply="")
    continued = _followed_up(subject, opening)
    edited = replace(continued, question="Which hue is this paper?")
    turns = {
        "the first turn": opening,
        "the second turn": continued,
        "an edited history": edited,
        "a history with another image": replace(edited, first_images="B"),
        "a shortened history": opening,
    }
    requests = [*(turn.request(subject) for turn in turns.values()), text_only(subject)]
    history = run_history(subject, requests, [*turns, "an unrelated prompt"])
    passed = "Continued, edited, shortened and unrelated conversations all get fresh answers"
    return consistent(subject, history, passed)


SCENARIO = Scenario("chat", plan, about_images=("*image*",))
