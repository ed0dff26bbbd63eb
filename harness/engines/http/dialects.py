"""What a kind of server calls each setting, what it means by it, and how it is recognised."""

from collections.abc import Callable, Collection
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from harness.core.engine import Feature, Mode
from harness.core.generation import Observable
from harness.core.request import Capability
from harness.core.routes import ROUTES
from harness.engines.http.bodies import TEMPLATE_THINKING

Names = dict[str, tuple[str, ...]]  # our name for a setting, and the fields that carry it


def same(*names: str) -> Names:
    return {name: (name,) for name in names}


# A server that takes OpenAI's chat body answers for these, whether or not it documents them.
STANDARD = same(
    *("max_tokens", "temperature", "top_p", "seed", "stop"),
    *("frequency_penalty", "presence_penalty", "logit_bias"),
)
FILTERS = same("top_k", "min_p")

Fields = dict[Capability, str]  # the field of the chat route's body, as "outer" or "outer.inner"
TOOLS_AND_JSON: Fields = {
    "tools": "tools",
    "tool_calls": "messages.tool_calls",
    "json_mode": "response_format",
    "json_schema": "response_format",
}
USUAL_FIELDS: Fields = TOOLS_AND_JSON | {
    "tool_choice": "tool_choice",
    "parallel_tool_calls": "parallel_tool_calls",
    "reasoning": "messages.reasoning_content",
    "thinking": TEMPLATE_THINKING,
}


# Any server may have these. One that refuses them never said that it has them.
MODES = {
    **dict.fromkeys(("batch", "overrides"), Mode()),
    **{name: Mode(options={"route": name}, unsupported_if=r"HTTP (4\d\d|501)") for name in ROUTES},
}
# A server on this machine can reach the images that we offer.
LOCAL_MODES = {"image-url": Mode(options={"images": "url"}, unsupported_if=r"HTTP (4\d\d|501)")}
# For an engine that documents the routes: only a release from before them may lack them.
OWN_ROUTES = {name: MODES[name].replace(unsupported_if="HTTP 40[45]") for name in ROUTES}


class Pages(Protocol):
    """What a running server says of itself. A missing or mistyped value is None."""

    def at(self, path: str, *keys: str, kind: type = object) -> Any:
        """What lies under `keys` in the JSON at `path`."""

    def listed(self, model: str, key: str, kind: type) -> Any:
        """A value in the model's entry in /models."""


@dataclass(frozen=True)
class Dialect:
    name: str
    names: Names
    if_documented: Names = field(default_factory=dict)  # sent where the server's schema has them
    fields: Fields = field(default_factory=USUAL_FIELDS.copy)
    wire: Literal["openai", "ollama"] = "openai"
    features: tuple[Feature, ...] = ("stream", "overlap", "logprobs")
    shows: tuple[Observable, ...] = ()
    max_logprobs: int | None = 20
    stream_usage: bool = True  # takes `stream_options`
    top_k_off: int = 0
    whole_history: int = 0  # the penalty window that covers every token
    own_window: int | None = None  # what it uses when it cannot be told; None if not known
    penalizes_prompt: bool | None = None  # None if not known
    thinks: bool | None = None  # its thinking switch by default; None leaves it to the template
    strongest_penalty: float | None = None
    seeds: int = 2**63  # how many seeds it takes
    penalty_note: str = ""
    media_marker: str = "(?!)"  # matches its own word for an image, in a prompt that it shows
    modes: dict[str, Mode] = field(default_factory=dict)  # that need no restart, beside MODES
    # Patterns for the errors that it sends as a 500 although they are no crash, and for the
    # refusals with which it says that it does not offer a thing for this model.
    not_crashes: dict[str, Literal["refused", "unreachable", "unsupported"]] = field(
        default_factory=dict
    )
    bad_bytes: str = "(?i)utf-?8"  # matches its error when a model's bytes are no text

    # It is recognised by any one of the next four.
    route: str = ""  # its own chat route, if that is not OpenAI's
    title: str = ""  # words in the title of /openapi.json
    owner: str = ""  # `owned_by` in /models
    pages: dict[str, str] = field(default_factory=dict)  # paths, with a key that each one has

    has_schema: bool = True  # whether /openapi.json, if there is one, lists all that it takes
    loaded_model: Callable[[Pages], str | None] | None = None  # if it loads what it is sent
    # For a model's name: version, context, precision, prefill_step, shows, bos_text, defaults.
    describe: Callable[[Pages, str], dict[str, Any]] = lambda pages, model: {}

    def narrowed(self, documented: Collection[str]) -> "Dialect":
        """As one release speaks it, given the fields in that release's schema."""
        names = {
            ours: theirs if ours in STANDARD else tuple(n for n in theirs if n in documented)
            for ours, theirs in (self.if_documented | self.names).items()
        }
        return replace(
            self,
            names={ours: theirs for ours, theirs in names.items() if theirs},
            fields={k: v for k, v in self.fields.items() if v.partition(".")[0] in documented},
            features=tuple(f for f in self.features if f != "logprobs" or f in documented),
        )


OPENAI = Dialect("openai", STANDARD, FILTERS | same("repetition_penalty"))
