"""What an engine is told at its start, what it declares, and how a request fails on it."""

from datetime import datetime
from typing import Literal

from pydantic import AliasChoices, Field, JsonValue

from harness.core.cards import Card
from harness.core.declared import Declared
from harness.core.errors import HarnessError, UnavailableError, UsageError
from harness.core.generation import Failure, Observable
from harness.core.harmless import options_label, shown_engine, shown_options
from harness.core.record import Record
from harness.core.request import Capability, Request
from harness.core.secrets import hidden, how_to_give, revealed
from harness.core.written import RouteName

Feature = Literal[
    "stream",  # also implies that a stream can be abandoned
    "overlap",  # several requests in flight at once
    "logprobs",
    "force",  # teacher forcing
    "sweep",  # one prompt under many samplings, sharing work
    "prefill_step",  # a request may set it
    "watch_state",
    "modules",  # shows what enters and leaves each module of its network
    "refuses",  # tells a bad request from its own crash
    "recorded",  # answers only what a recording holds
]
# What an engine takes unless it says otherwise. Never add to it: old plug-ins rely on it.
BASIC_SAMPLING = (
    *("max_tokens", "temperature", "top_k", "top_p", "min_p", "seed", "logit_bias", "stop"),
    *("repetition_penalty", "frequency_penalty", "presence_penalty"),
    *("penalty_window", "penalize_prompt"),
)
_SERVERS = ("http://", "https://", "cmd:")


def split_engine(engine: str) -> tuple[str, str | None]:
    """An engine's name, and what follows its `@`. A URL or a command is all name."""
    name, _, version = engine.partition("@")
    return (engine, None) if engine.startswith(_SERVERS) else (name, version or None)


class Mode(Record):
    """How an engine is switched to another way of use. `checks/modes/` has the names."""

    options: dict[str, JsonValue] = {}  # over the user's own
    generation: dict[str, JsonValue] | None = None  # for the card's field of that name
    variant: str = ""  # KEY=VALUE for a twin's config, as after the plus in its name
    form: str | None = None  # for the card's field of that name
    defaults: dict[str, JsonValue] = {}  # the sampling values that fields get when left out
    noise: str | None = None  # the precision that it computes in, if that is coarser than usual
    counts_drafts: bool = False  # so that an answer with no drafted token was not speculated
    # Matches the error or the log of a release or a model without this mode.
    unsupported_if: str = Field("", validation_alias=AliasChoices("unsupported_if", "lacking"))

    @property
    def spelled(self) -> str:
        """What a request calls a mode that is made for one check, and so is in no engine's list."""
        return self.model_dump_json(exclude_defaults=True)


def find_mode(name: str | None, listed: dict[str, Mode]) -> Mode | None:
    is_spelled = name and name.startswith("{")
    return Mode.model_validate_json(name or "") if is_spelled else listed.get(name or "")


class Setup(Record):
    """Everything needed to start one engine process."""

    engine: str  # as the user wrote it: "mlx", "llama-cpp@0.3.38", a URL, "cmd:..."
    card: Card
    options: dict[str, JsonValue] = {}
    role: Literal["subject", "reference"] = "subject"  # how it is judged; see also `exact`
    time_limit: float = 600.0  # seconds for a start, and for each request
    pins: dict[str, str] = {}  # dependencies held at these versions in the engine's environment
    packages: tuple[str, ...] = ()  # requirements added to that environment
    recording: str | None = None  # the file that answers in the engine's place
    # For a checkout that is compared with its base, and so never taken ready-built:
    as_of: datetime | None = None  # the date of the commit whose dependencies both sides get
    measured: tuple[str, ...] = Field(default=(), exclude=True)  # files whose lines are recorded

    def for_request(self, request: Request, modes: dict[str, Mode]) -> "Setup":
        """How to start the process that takes this request."""
        card, mode = self.card.for_request(request), find_mode(request.mode, modes) or Mode()
        if mode.variant:
            card = card.replace(twin=f"{card.twin}+{mode.variant}", weights=None)
        if mode.form:
            card = card.replace(form=mode.form)
        if mode.generation is not None:
            card = card.replace(generation=mode.generation)
        return self.replace(card=card, options=self.options | mode.options)

    def without_secrets(self) -> "Setup":
        """With a placeholder for each value that may be secret. Every job works with this form."""
        return self.replace(engine=shown_engine(self.engine), options=shown_options(self.options))

    def with_secrets(self) -> "Setup":
        """As the user gave it. This form is only for starting the engine."""
        given = revealed({"engine": self.engine, "options": self.options})
        if advice := how_to_give(given):
            named = " with ".join(filter(None, [self.engine, options_label(self.options)]))
            raise UsageError(f"Cannot start {named}. {advice}")
        return self.replace(**given)

    @property
    def is_server(self) -> bool:
        """Whether the user runs the engine, so that its model may have any name."""
        return self.engine.startswith(_SERVERS)

    @property
    def is_url(self) -> bool:
        return self.is_server and not self.engine.startswith("cmd:")

    @property
    def exact(self) -> bool:
        """Whether it gets the model's own prompt, and is not driven as its users drive it."""
        return bool(self.options.get("exact", self.role == "reference"))

    @property
    def name(self) -> str:
        return split_engine(self.engine)[0]

    @property
    def version(self) -> str | None:
        """What follows `@`: a release, a checkout, an interpreter or a binary."""
        return split_engine(self.engine)[1]


class Wire(Record):
    """How a server was spoken to, so that its requests can be written out again."""

    dialect: str
    route: str
    model: str
    names: dict[str, tuple[str, ...]]  # the fields that carry each setting, in this release
    fields: dict[Capability, str] = {}  # those that carry tools, formats and thinking
    routes: dict[RouteName, str] = {}  # the paths that take a pasted body as it was written
    own_window: int | None = None  # the penalty window that it was started with
    root: str = ""  # the path that the server's other routes hang from
    bos_text: str = ""  # starts the chat template, but is left out when the server shows a prompt


class EngineInfo(Record):
    """What a started engine can do and show."""

    features: tuple[Feature, ...] = ()
    sampling: tuple[str, ...] = BASIC_SAMPLING  # a request that sets any other field is not sent
    takes: tuple[Capability, ...] = ()  # nor is one that needs anything else
    shows: tuple[Observable, ...] = ()
    accepts: tuple[Observable, ...] = ()  # values that a probe may inject
    restartable: bool = True  # False for a server that is not ours to start
    precision: str | None = None  # "float32", "f16", "bfloat16", "q8_0", "q4_k_m", "4bit", ...
    prefill_step: int | None = None
    context: int | None = None  # tokens
    strongest_penalty: float | None = None  # the highest repetition_penalty that it takes
    versions: dict[str, str] = {}
    notes: tuple[str, ...] = ()  # how it is driven, and anything that the harness changed
    wire: Wire | None = None
    modes: dict[str, Mode] = {}
    fields: dict[str, Declared] = Field(default={}, exclude=True)  # of a server's chat route

    def speaks(self, request: Request) -> bool:
        """Whether this is a pasted request that goes to the engine as it was written."""
        written, routes = request.written, self.wire.routes if self.wire else {}
        return written is not None and request.is_pasted and written.route in routes

    def samples(self, request: Request) -> bool:
        """Whether the answer may be random. So it may where a server chooses the temperature."""
        if request.written and self.speaks(request):
            return request.written.values.get("temperature") != 0
        return request.sampling.temperature > 0

    def untaken(self, request: Request) -> list[str]:
        """The request's fields that the engine has not declared, and so might ignore."""
        if self.speaks(request):
            return []
        sampled = request.sampling.model_dump(exclude_defaults=True)
        names = [name for name in sampled if name not in self.sampling]
        names += request.written.uncarried if request.written else ()
        for need in request.needs:
            if need not in self.takes:
                names += request.extra if need == "extra" else [need]
        return names

    def penalty_up_to(self, wanted: float) -> float:
        return min(wanted, self.strongest_penalty or wanted)

    def moved_to(self, other: "EngineInfo") -> str | None:
        """The first library whose version is another there, in words."""
        for name in sorted((self.versions.keys() | other.versions.keys()) - {"python"}):
            if self.versions.get(name) != other.versions.get(name):
                return f"{name} went from {self.versions.get(name)} to {other.versions.get(name)}"
        return None


class StartError(UnavailableError):
    """The engine could not be built, started or made to load its model."""

    def __init__(self, message: str, log: str = "") -> None:
        super().__init__(message)
        self.log = hidden(log)


class StartRefusedError(StartError):
    """The engine rejects its options or its model, which the user can put right."""

    exit_status = 2


class LoadCrashedError(StartError):
    """The engine is installed and runs, and crashed while it loaded the model."""


class UnsupportedModelError(StartError):
    """The engine does not offer this model's architecture. Nothing is wrong with either."""

    exit_status = 2


class RequestError(HarnessError):
    """A request got no answer."""

    def __init__(self, failure: Failure) -> None:
        super().__init__(failure.message)
        self.failure = failure


def unsupported(message: str) -> RequestError:
    """The engine has no way to be asked this."""
    return RequestError(Failure(kind="unsupported", message=message))
