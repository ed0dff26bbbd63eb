"""A reference's answers, kept so that an engine can be judged where the reference cannot run."""

import json
from functools import lru_cache
from pathlib import Path
from typing import Literal

from harness.core.cards import Card
from harness.core.errors import UsageError
from harness.core.files import stamps, write_atomically
from harness.core.generation import Candidate, Failure, Generation, Step, Trace
from harness.core.record import Record
from harness.core.request import Message
from harness.core.secrets import hidden_in_answer
from harness.core.stored import read_json

KIND = "vlm-harness recording"
_DIGITS = 4  # of a log-probability; no tolerance is finer than 0.05

Token = tuple[str, float]  # its text and its log-probability


class Answer(Record):
    """One request and its outcome. Images are named by their digests, and are not in the file."""

    messages: tuple[Message, ...]
    generation: Generation | None = None  # without its steps
    failure: Failure | None = None
    prompt: str | None = None
    prompt_ids: tuple[int, ...] | None = None
    image_tokens: int | None = None
    steps: tuple[tuple[Token, ...], ...] = ()  # the chosen token, and then the likeliest ones

    @classmethod
    def of(cls, messages: tuple[Message, ...], outcome: Generation | Failure) -> "Answer":
        if isinstance(outcome, Failure):
            return cls(messages=messages, failure=outcome.replace(log="", fatal=False))
        kept = {"text", "reasoning", "tool_calls", "finish_reason", "token_ids"}
        kept |= {"prompt_tokens", "completion_tokens"}
        return cls(
            messages=messages,
            generation=Generation(**{name: getattr(outcome, name) for name in kept}),
            prompt=outcome.trace.prompt,
            prompt_ids=outcome.trace.prompt_ids,
            image_tokens=outcome.trace.image_tokens,
            steps=[
                [(one.text, round(one.logprob, _DIGITS)) for one in (step.chosen, *step.top)]
                for step in outcome.steps or ()
            ],
        )

    def outcome(self, *, with_steps: bool) -> Generation | Failure:
        if self.generation is None:
            return self.failure or Failure(kind="malformed", message="Its answer is missing")
        rows = ([Candidate(text=text, logprob=value) for text, value in row] for row in self.steps)
        steps = [Step(chosen=row[0], top=row[1:]) for row in rows if row] if with_steps else None
        ids = None if self.prompt_ids is None else list(self.prompt_ids)
        trace = Trace(self.prompt, ids, self.image_tokens)
        return self.generation.replace(steps=steps or None, trace=trace)


class Recording(Record):
    format: int = 1
    kind: Literal["vlm-harness recording"]
    created: str = ""
    engine: str  # its name alone, or "server"
    options: str = ""
    precision: str | None = None
    versions: dict[str, str] = {}
    card: Card
    seed: int = 0
    cases: dict[str, tuple[str, ...]]  # by scenario, a digest of what each case asks
    answers: dict[str, Answer] = {}  # by a digest of the request


def read_recording(path: Path) -> Recording:
    if not path.is_file():
        raise UsageError(f"The recording {path} does not exist. Make one with 'harness record'.")
    return _read(*stamps([path])[0])


@lru_cache(maxsize=4)
def _read(path: Path, *_: int) -> Recording:
    if not is_recording(path):
        raise UsageError(f"{path} is not a recording. Make one with 'harness record'.")
    return read_json(path, Recording, "recording")


def is_recording(path: Path) -> bool:
    """Whether it opens as one of ours does, in any format and even if it was cut short."""
    try:
        with path.open("rb") as file:
            opening = b"".join(file.read(400).replace(b"\0", b"").split())
        return f'"kind":"{KIND}"'.replace(" ", "").encode() in opening or (
            json.loads(path.read_bytes())["kind"] == KIND
        )
    except (OSError, ValueError, LookupError, TypeError, RecursionError):
        return False


def refuse_to_replace(path: Path) -> None:
    if (path.exists() or path.is_symlink()) and not (path.is_file() and is_recording(path)):
        raise UsageError(f"--out {path} exists and is not a recording. Name another file.")


def write_recording(recording: Recording, path: Path) -> None:
    """With one answer a line, so that a diff shows which of them changed."""
    refuse_to_replace(path)
    stored = hidden_in_answer(json.loads(recording.model_dump_json(exclude_defaults=True)))
    answers = stored.pop("answers", {})

    def lines(table: dict[str, object]) -> str:
        compact = json.JSONEncoder(ensure_ascii=False, separators=(",", ":")).encode
        return ",\n".join(f"{compact(key)}: {compact(value)}" for key, value in table.items())

    head = lines({"format": recording.format, **stored})
    write_atomically(path, f'{{\n{head},\n"answers": {{\n{lines(answers)}\n}}\n}}\n')
