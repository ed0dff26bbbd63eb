"""Any route's body in the harness's own terms, with the names of what those cannot hold."""

from collections.abc import Mapping

from harness.cases.chat_body import Settings
from harness.cases.pasted.conversation import Conversation
from harness.cases.tool_fields import tool_fields
from harness.core.errors import UsageError
from harness.core.plain import Json
from harness.core.request import Image, Request
from harness.core.written import RouteName

# Fields that hold others: Ollama's sampling values, and what a client or a template is handed.
_HOLDERS = (
    "options",
    "extra_body",
    "chat_template_kwargs",
    "text",
    "output_config",
    "structured_outputs",
)


def translated(
    body: Json, route: RouteName, images: Mapping[str, Image]
) -> tuple[Request, list[str]]:
    rest, conversation, settings = dict(body), Conversation(images), Settings(lenient=True)
    messages = conversation.take(rest, route)
    uncarried, fields = conversation.uncarried, Json()
    for outer, held in rest.items():
        is_holder = outer in _HOLDERS and isinstance(held, dict)
        for name, value in held.items() if is_holder else [(outer, held)]:
            try:
                if (found := tool_fields(name, value)) is not None:
                    Request(messages=(), **found)
                    if any(fields.get(key, one) != one for key, one in found.items()):
                        raise ValueError("one setting has two values")
                    fields |= found
                elif is_holder and outer not in _HOLDERS[:2]:
                    raise ValueError("no engine has this field")
                else:
                    settings.take(name, value)
            except (UsageError, ValueError):
                uncarried.append(f"{outer}.{name}" if is_holder else name)
    if not fields.get("tools"):  # without which these say nothing
        fields.pop("parallel_tool_calls", None)
        fields |= {"tool_choice": None} if fields.get("tool_choice") == "none" else {}
    request = settings.request(messages).replace(**fields)
    return request, [*dict.fromkeys(name[:80] for name in uncarried)]
