"""Faults between a request's messages and its token ids."""

from dataclasses import replace

from harness.core.generation import Trace
from harness.core.request import Image, Message, Part, Request
from harness.jobs.selftest.faults.fault import Faulty, Kind, fault
from harness.stack.family import Prompt
from harness.stack.model import NO_TRACE

_STRUCTURE: Kind = "conversation structure is lost"


class _Rewriter(Faulty):
    """Changes the messages before the template sees them."""

    def rewritten(self, request: Request) -> list[Message]:
        raise NotImplementedError

    def prompt(self, request: Request, inject: Trace = NO_TRACE) -> Prompt:
        if inject.prompt is None and inject.prompt_ids is None:
            request = request.replace(messages=self.rewritten(request))
        return super().prompt(request, inject)


@fault("image-dropped", "the image is ignored", "load")
class ImageDropped(_Rewriter):
    """Image parts are left out of the prompt."""

    def rewritten(self, request: Request) -> list[Message]:
        return [message.replace(parts=message.texts or ("",)) for message in request.messages]


@fault("last-image-only", "the image is ignored", "chat")
class LastImageOnly(_Rewriter):
    """Of several images, only the last is seen."""

    def rewritten(self, request: Request) -> list[Message]:
        def kept(part: Part) -> bool:
            return not isinstance(part, Image) or part is request.images[-1]

        return [m.replace(parts=tuple(filter(kept, m.parts)) or ("",)) for m in request.messages]


@fault("system-dropped", _STRUCTURE, "chat")
class SystemDropped(_Rewriter):
    """The system message is left out."""

    def rewritten(self, request: Request) -> list[Message]:
        return [message for message in request.messages if message.role != "system"]


@fault("images-in-last-turn", _STRUCTURE, "chat")
class ImagesInLastTurn(_Rewriter):
    """Images from earlier turns are moved to the last one."""

    def rewritten(self, request: Request) -> list[Message]:
        if len(request.messages) < 2:
            return list(request.messages)
        *earlier, last = request.messages
        moved = [part for message in earlier for part in message.parts if isinstance(part, Image)]
        emptied = [message.replace(parts=message.texts or ("",)) for message in earlier]
        return [*emptied, last.replace(parts=(*moved, *last.parts))]


@fault("session-by-offset", _STRUCTURE, "chat")
class SessionByOffset(Faulty):
    """A conversation is followed by its length, so an edit to an earlier turn is never read."""

    def plant(self) -> None:
        self.seen = ""

    def prompt(self, request: Request, inject: Trace = NO_TRACE) -> Prompt:
        prompt = super().prompt(request, inject)
        text, marker = self.seen + prompt.text[len(self.seen) :], self.processor.marker
        continues = any(message.role == "assistant" for message in request.messages)
        if continues and text.count(marker) == prompt.text.count(marker):
            prompt = super().prompt(request, replace(inject, prompt=text))
        self.seen = prompt.text
        return prompt


@fault("stray-space", "template or processor mismatch", "crosscheck", stage="prompt")
class StraySpace(Faulty):
    """The template puts a space before each image."""

    def prompt(self, request: Request, inject: Trace = NO_TRACE) -> Prompt:
        if inject.prompt is None:
            text, marker = self.processor.render(request), self.processor.marker
            inject = replace(inject, prompt=text.replace(marker, f" {marker}"))
        return super().prompt(request, inject)


def _with_ids(prompt: Prompt, ids: tuple[int, ...], at: int) -> Prompt:
    """`prompt` with tokens added or removed at `at`."""
    shift = len(ids) - len(prompt.ids)
    slots = tuple(where + shift * (where >= at) for where in prompt.slots)
    return replace(prompt, ids=ids, slots=slots)


@fault("double-bos", "template or processor mismatch", "crosscheck", stage="token ids")
class DoubleBos(Faulty):
    """The tokenizer adds a beginning token to a template that already has one."""

    def prompt(self, request: Request, inject: Trace = NO_TRACE) -> Prompt:
        prompt = super().prompt(request, inject)
        return prompt if inject.prompt_ids else _with_ids(prompt, (prompt.ids[0], *prompt.ids), 0)


@fault("silent-truncation", "long prompts and positions", "long")
class SilentTruncation(Faulty):
    """A prompt of over 2,048 tokens loses text from its middle, without a word."""

    def prompt(self, request: Request, inject: Trace = NO_TRACE) -> Prompt:
        prompt = super().prompt(request, inject)
        first, end = 1024, len(prompt.ids) - 1024
        if end <= first or any(((first <= at) & (at < end)).any() for at in prompt.slots):
            return prompt
        return _with_ids(prompt, prompt.ids[:first] + prompt.ids[end:], first)
