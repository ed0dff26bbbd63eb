"""What the chat template makes of a few conversations."""

from collections.abc import Iterator
from contextlib import suppress

from harness.core.text import first_line, quoted, shared_start
from harness.jobs.audit.contents import Contents, Problem
from harness.jobs.audit.errors import NotApplicableError

IMAGE = ""  # as a part of a turn
QUESTION, ANSWER, FOLLOW_UP = "What is written here?", "A quarterly invoice.", "And its total?"
# Each turn is a role and its parts.
CHATS: dict[str, list[tuple[str, ...]]] = {
    "a question": [("user", QUESTION)],
    "an image": [("user", IMAGE, QUESTION)],
    "two images": [("user", IMAGE, IMAGE, QUESTION)],
    "a second turn": [("user", QUESTION), ("assistant", ANSWER), ("user", FOLLOW_UP)],
    "a system prompt": [("system", "Be brief."), ("user", QUESTION, IMAGE)],
}


class TemplateError(Exception):
    """The template raised this."""


def rendered(contents: Contents, chat: str) -> str:
    return _rendered(contents, chat, as_parts=_takes_parts(contents))


def _takes_parts(contents: Contents) -> bool:
    """Where a template takes only strings, engines put the image's marker in the text."""
    with suppress(TemplateError):
        prompt = _rendered(contents, "a question", as_parts=True)
        return QUESTION in prompt and f"'{QUESTION}'" not in prompt
    return False


def _rendered(contents: Contents, chat: str, *, as_parts: bool) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    if not contents.template:
        raise NotApplicableError("It has no chat template")

    def content(parts: list[str]) -> object:
        typed = [{"type": "text", "text": part} if part else {"type": "image"} for part in parts]
        return typed if as_parts else "".join(parts)

    try:
        [prompt], _ = render_jinja_template(
            [[{"role": role, "content": content(parts)} for role, *parts in CHATS[chat]]],
            chat_template=contents.template.value,
            add_generation_prompt=True,
            **contents.special_tokens,
        )
    except Exception as error:  # a template can raise anything
        raise TemplateError(first_line(error)) from error
    return str(prompt)


def template(contents: Contents) -> Iterator[Problem]:
    where = contents.template.where if contents.template else ""
    prompts = {}
    # Many a sound template refuses a system prompt, or a second image.
    for chat in ("a question", "an image", "a second turn"):
        try:
            prompts[chat] = rendered(contents, chat)
        except TemplateError as error:
            yield Problem(where, f"fails on {chat}: {error}", "Such requests will get an error")
            return
    for chat, prompt in prompts.items():
        if lost := [part for _, *parts in CHATS[chat] for part in parts if part not in prompt]:
            what = f"leaves out {quoted(lost[0])} in {chat}"
            yield Problem(where, what, "The model will not see that text")
            return
    if contents.format == "gguf":
        return  # llama.cpp puts its own marker for an image in the text
    if not _takes_parts(contents):
        raise NotApplicableError("The template keeps every text, and leaves images to the engine")
    if "".join(prompts["an image"].split()) == "".join(prompts["a question"].split()):
        effect = "The request will fail, or be answered without the image"
        yield Problem(where, "writes nothing for an image", effect)
        return
    with suppress(TemplateError):
        if rendered(contents, "two images") == prompts["an image"]:
            yield Problem(where, "writes two images as one", "Such requests will lose an image")


def same_prompts(contents: Contents, source: Contents) -> Iterator[Problem]:
    effect = "The model will get prompts that it was not trained on"
    if source.template and not contents.template:
        yield Problem("The chat template", "of the source is gone", effect)
        return
    for chat in CHATS:
        if contents.format == "gguf" and any(IMAGE in turn for turn in CHATS[chat]):
            continue
        wanted, got = (_or_refusal(side, chat) for side in (source, contents))
        if wanted is not None and got is not None and got != wanted:
            start = max(shared_start(got, wanted) - 10, 0)
            shown = [quoted(prompt[start:]) for prompt in (got, wanted)]
            assert contents.template
            what = f"writes {shown[0]} for {chat}, where the source's writes {shown[1]}"
            yield Problem(contents.template.where, what, effect)
        elif wanted is not None and got is None:
            yield Problem("The chat template", f"fails on {chat}, unlike the source's", effect)


def _or_refusal(contents: Contents, chat: str) -> str | None:
    with suppress(TemplateError):
        return rendered(contents, chat)
    return None
