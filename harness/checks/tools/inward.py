"""Tools, earlier calls and their results give the prompt that the template gives."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from harness.checkpoints.templates.template import QUESTION, UnwritableError
from harness.checks.common.requests import code_image
from harness.checks.common.usage import distrust
from harness.checks.scenario import Finding, judged, skipped
from harness.checks.tools import values
from harness.checks.tools.speaker import Prompted, Route
from harness.checks.tools.turns import OTHER_CALL, TEXT, THOUGHT, Call, Turn
from harness.core.generation import Exchange, Probe
from harness.core.request import Message, Request, Sampling, system, tool_result, user
from harness.core.tools import Tool
from harness.engines.spec import dialects
from harness.judge.claims.contract import MorePromptTokens
from harness.judge.claims.tools import HasPrompt, shown_prompt

_SWITCH = "enable_thinking"
_OTHER_SWITCHES = ("thinking_mode", "reasoning_effort")  # engines may set these as they see fit
_LEAST_IMAGE_TOKENS = 16
_TOOLS = Turn((Call(), OTHER_CALL)).tools
_SCHEMAS = Call(
    (*values.calls()["nested"].arguments, *values.calls()["enum"].arguments[2:]), "find"
).tool.replace(description='Find "東京" & <more>.')


@dataclass(frozen=True)
class Conversation:
    """It is judged by what it adds to the conversation `beyond`, so that a fault shows once."""

    label: str
    beyond: str | None = None
    messages: tuple[Message, ...] = (user(QUESTION),)
    tools: tuple[Tool, ...] = _TOOLS
    thinking: bool | None = True


def _after(turn: Turn, result: str = "blue stone") -> tuple[Message, ...]:
    results = [tool_result(call, result) for call in turn.message.tool_calls]
    return user(QUESTION), turn.message, *results


_CALLED = Turn((Call(),))
CONVERSATIONS = {
    "plain": Conversation("a plain question", tools=()),
    "tools": Conversation("a question with tools", "plain"),
    "schemas": Conversation("a tool with a nested schema", "tools", tools=(*_TOOLS, _SCHEMAS)),
    "system": Conversation("a system prompt", "tools", (system(TEXT), user(QUESTION))),
    "result": Conversation("a call with its result", "tools", _after(_CALLED)),
    "values": Conversation(
        "an earlier call with values of each type",
        "result",
        _after(Turn((values.call_with('é "a"\n', 1.5, True, [1], {"at": "b"}),))),
    ),
    "json-result": Conversation("a result in JSON", "result", _after(_CALLED, '{"a":  [1,"é"]}')),
    "two-results": Conversation(
        "a turn with two calls", "result", _after(Turn((Call(), OTHER_CALL)))
    ),
    "text": Conversation("a call with text", "result", _after(replace(_CALLED, text=TEXT))),
    "reasoning": Conversation(
        "a call with reasoning", "result", _after(replace(_CALLED, reasoning=THOUGHT))
    ),
    "thinking-off": Conversation("a question with thinking off", "plain", tools=(), thinking=False),
    "thinking-default": Conversation("a question with no switch", "plain", tools=(), thinking=None),
}


def _prompt(name: str, model: Prompted, route: Route) -> Finding:
    conversation, source = CONVERSATIONS[name], model.template.source
    if name.startswith("thinking") and _SWITCH not in source:
        raise UnwritableError("The template has no thinking switch")
    if name == "plain" and _SWITCH not in source and any(s in source for s in _OTHER_SWITCHES):
        raise UnwritableError("The template has a thinking switch of its own, which engines set")
    prompts = _prompts(model, conversation)
    counts = [len(model.encode(prompt)) for prompt in prompts]
    answer, before = _ask(model, route, conversation), None
    if conversation.beyond:
        before = _ask(model, route, shorter := CONVERSATIONS[conversation.beyond])
        earlier = _prompts(model, shorter)
        counts = [count - len(model.encode(prompt)) for count in counts for prompt in earlier]
        if shown_prompt(before) not in [_as_shown(model, before, one) for one in earlier]:
            prompts = []
    shown = [_as_shown(model, answer, prompt) for prompt in prompts]
    claim = HasPrompt(answer, [*dict.fromkeys(counts)], [*filter(None, shown)], before)
    finding = judged(model.subject, "The prompt is the template's", claim)
    # A server that someone else started may count only what missed its cache, or nothing.
    is_doubted = finding.code == claim.kind and not (claim.prompts or model.script)
    if is_doubted and (why := distrust(model.subject, "text")):
        return skipped(f"The usage cannot be trusted. {why}", "usage")
    return finding


def _as_shown(model: Prompted, answer: Exchange, prompt: str) -> str | list[int] | None:
    """As text or as ids, whichever the engine shows."""
    shown = shown_prompt(answer)
    return shown and (prompt if isinstance(shown, str) else model.encode(prompt))


def _prompts(model: Prompted, conversation: Conversation) -> list[str]:
    switch = None if conversation.thinking is None else model.switch(conversation.thinking)
    prompts = (
        prompt
        for thinking in (_defaults(model) if switch is None else [switch])
        for prompt in model.template.prompts(conversation.messages, conversation.tools, thinking)
    )
    return [*dict.fromkeys(prompts)]


def _defaults(model: Prompted) -> list[bool | None]:
    """What the switch may be when a request leaves it out. A server's flags can change that."""
    setup, wire = model.subject.driver.setup, model.subject.driver.info.wire
    if wire and not (setup.is_server or setup.options):
        return [dialects()[wire.dialect].thinks]
    return [None, True, False]


def _ask(model: Prompted, route: Route, conversation: Conversation) -> Exchange:
    if conversation.thinking is False and model.switch(False) is None:
        raise UnwritableError("The engine has no thinking switch")
    request = Request(
        messages=conversation.messages,
        tools=conversation.tools,
        thinking=None if conversation.thinking is None else model.switch(conversation.thinking),
        sampling=Sampling(max_tokens=1),
    )
    probe = Probe(observe=() if route else ("prompt", "prompt_ids"))
    return model.ask(request, route, conversation.label, probe)


def _result_image(model: Prompted, route: Route) -> Finding:
    """Engines mark an image in ways of their own, so only its presence is judged."""
    plain = CONVERSATIONS["result"]
    *earlier, result = plain.messages
    image = code_image(model.subject, "A")
    seen = (*earlier, result.replace(parts=(*result.parts, image)))
    marker = model.template.image_marker
    if not marker or marker not in model.template.render(seen, plain.tools, True):
        raise UnwritableError("The template takes no image in a tool's result")
    before = _ask(model, route, plain)
    answer = _ask(model, route, replace(plain, label="a result with an image", messages=seen))
    says = "The image in a tool's result is dropped: $got prompt tokens with it, $wanted without"
    claim = MorePromptTokens(answer, before, _LEAST_IMAGE_TOKENS, says=says)
    finding = judged(model.subject, "The image in a tool's result reaches the prompt", claim)
    if finding.code == claim.kind:
        asking = (user(QUESTION, image), *plain.messages[1:])
        shown = _ask(model, route, replace(plain, label="a user's image", messages=asking))
        if not judged(model.subject, "", replace(claim, of=shown)).passed:
            return skipped("The engine does not count a user's image either", "unsupported")
    return finding


BUILDS_ON = {"prompt-two-results": ("prompt-text",), "prompt-values": ("prompt-result",)}
CHECKS: dict[str, Callable[[Prompted, Route], Finding]] = {
    **{f"prompt-{name}": partial(_prompt, name) for name in CONVERSATIONS},
    "prompt-result-image": _result_image,
}
