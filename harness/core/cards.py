"""Model cards, and what `--model` may name."""

import os
import re
from pathlib import Path

from pydantic import Field, JsonValue, field_validator

from harness.core.errors import UsageError, unknown_name
from harness.core.files import bundled
from harness.core.record import Record
from harness.core.request import Request
from harness.core.script import DICTATION_FILE, Dictation, Script
from harness.core.stored import read_toml

DEFAULT_MODEL = "smolvlm-500m"
TWIN = "twin:"
OWN = "own:"  # a twin that the engine under test makes from its own classes


class GgufSource(Record):
    """Where llama.cpp's files come from. With nothing set they are exported from the weights."""

    repo: str | None = None  # a hub id that holds `model` and `mmproj`; else they are paths
    revision: str | None = None  # of `repo`, where it is not the card's own
    model: str | None = None
    mmproj: str | None = None
    converter: str | None = None  # a llama.cpp checkout
    chat_handler: str | None = None  # llama-cpp-python's stock handler for this model


class Card(Record):
    format: int = 1
    name: str = ""
    description: str = ""
    weights: str | None = None  # a hub id or a folder
    revision: str | None = None
    twin: str | None = None  # random weights in place of `weights`: a recipe, twin:… or own:…
    seed: int = 0  # of the twin's weights
    script: Script | Dictation | None = None  # what the twin says, in place of noise
    generation: dict[str, JsonValue] | None = None  # the sampling in its generation_config.json
    form: str | None = None  # another way to publish the same model, from checkpoints/forms.py
    served: str | None = None  # the name that a server knows it by
    trust_remote_code: bool = False
    sees: bool | None = None  # whether it takes images; None goes by its config
    prompt: str = "Transcribe all the text in this image."
    longest_edge: int | None = Field(default=None, ge=1)
    strip: tuple[str, ...] = ()  # regular expressions, removed from an answer before scoring
    max_cer: float | None = Field(default=None, ge=0)  # on the bundled readable pages
    tolerances: dict[str, float] = {}  # mean KL by precision, in place of the calibrated ones
    gguf: GgufSource = GgufSource()

    @field_validator("strip")
    @classmethod
    def _compile(cls, patterns: tuple[str, ...]) -> tuple[str, ...]:
        for pattern in patterns:
            try:
                re.compile(pattern)
            except re.error as error:
                raise ValueError(f"{pattern!r} is not a regular expression ({error})") from error
        return patterns

    def for_request(self, request: Request) -> "Card":
        """The model that answers the request: this one at its image size, or its scripted twin."""
        if script := request.script:
            is_llava = isinstance(script, Script) and script.tokenizer == "sentencepiece"
            return find_card("tiny-llava" if is_llava else "tiny-idefics3").replace(script=script)
        return self.replace(longest_edge=request.longest_edge) if request.longest_edge else self

    @property
    def own_type(self) -> str | None:
        """For own:TYPE, the engine's name for the architecture."""
        name = (self.twin or "").partition("+")[0]
        return name.removeprefix(OWN) if name.startswith(OWN) else None

    @property
    def gguf_revision(self) -> str | None:
        """A commit's hash is that of one repository, and with two it is the weights'."""
        is_hash = re.fullmatch("[0-9a-f]{40}", self.revision or "")
        is_shared = not is_hash or self.weights in (None, self.gguf.repo)
        return self.gguf.revision or (self.revision if is_shared else None)

    def stripped(self, answer: str) -> str:
        for pattern in self.strip:
            answer = re.sub(pattern, " ", answer)
        return answer


def card_names() -> list[str]:
    return sorted(path.stem for path in bundled("models").glob("*.toml"))


def find_card(model: str, *, mmproj: Path | None = None, served: bool = False) -> Card:
    """The card for a card's name or file, a twin, a folder, a GGUF file or a hub id.

    With `served`, any other name is taken to be a server's own name for its model.
    """
    path = Path(model).expanduser()
    is_gguf = path.suffix.lower() == ".gguf" and (path.is_file() or not served)
    if mmproj and not is_gguf:
        raise UsageError(f"--mmproj goes with a GGUF file, and --model {model!r} is not one.")
    if model.startswith(TWIN):
        return Card(name=model, twin=anchored_twin(model, Path()))
    if model.startswith(OWN):
        return Card(name=model, twin=model)
    if model in card_names():
        return read_card(bundled("models") / f"{model}.toml")
    if path.suffix.lower() == ".toml":
        return read_card(path)
    if is_gguf:
        return _gguf_card(path, mmproj)
    if served and not (path / DICTATION_FILE).is_file():  # a server is asked its name for that twin
        return Card(name=model, served=model, weights=model if _is_source(model) else None)
    if path.is_dir():
        return Card(name=path.resolve().name, weights=str(path.resolve()))
    if _is_source(model):
        return Card(name=model, weights=model)
    if "/" in model:
        raise UsageError(f"The model folder {model!r} does not exist. Check the path.")
    raise unknown_name("model", model, card_names())


def read_card(path: Path) -> Card:
    card = read_toml(path, Card, "card")
    if not (card.weights or card.twin or card.served or card.gguf.model):
        raise UsageError(f"{path} names no model. Set weights, twin, served or gguf.model.")

    def beside(value: str | None) -> str | None:
        local = path.parent / Path(value).expanduser() if value else None
        return str(_placed(local)) if local and local.exists() else value

    gguf = card.gguf.replace(converter=beside(card.gguf.converter))
    if not gguf.repo:
        gguf = gguf.replace(model=beside(gguf.model), mmproj=beside(gguf.mmproj))
    if card.twin and card.twin.startswith(TWIN):
        card = card.replace(twin=anchored_twin(card.twin, path.parent))
    return card.replace(name=card.name or path.stem, weights=beside(card.weights), gguf=gguf)


def split_twin(model: str, base: Path = Path()) -> tuple[str, tuple[str, ...]]:
    """The source in `twin:SOURCE+VARIANT`, and its variants. A folder comes back as a full path.

    A folder's own name may hold a plus. A bare word is a folder only if a config.json lies in it.
    """
    pieces = model.removeprefix(TWIN).split("+")
    for count in range(len(pieces), 0, -1):
        written = "+".join(pieces[:count])
        folder = base / os.path.expanduser(written)  # noqa: PTH111 (Path's raises for ~nobody)
        if written and os.path.exists(folder if "/" in written else folder / "config.json"):  # noqa: PTH110
            return str(folder.resolve()), tuple(pieces[count:])
    if "/" in pieces[0] and not _is_source(pieces[0]):
        raise UsageError(f"The folder in {model!r} does not exist. Check the path.")
    return pieces[0], tuple(pieces[1:])


def anchored_twin(model: str, base: Path) -> str:
    """The same twin, named so that it does not depend on the working folder."""
    source, variants = split_twin(model, base)
    return TWIN + "+".join([source, *variants])


def _placed(path: Path) -> Path:
    """In full. A part of a split GGUF file may be a link, and the others lie beside the link."""
    return path.parent.resolve() / path.name if path.match("*-of-*.gguf") else path.resolve()


def _is_source(model: str) -> bool:
    return Path(model).is_dir() or bool(re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", model))


def _gguf_card(model: Path, mmproj: Path | None) -> Card:
    if mmproj is None:
        raise UsageError(f"{model} holds only the text model. Name its projector with --mmproj.")
    for path in (model, mmproj):
        if not path.is_file():
            raise UsageError(f"The GGUF file {path} does not exist. Check the path.")
    files = GgufSource(model=str(_placed(model)), mmproj=str(_placed(mmproj)))
    return Card(name=model.stem, gguf=files)
