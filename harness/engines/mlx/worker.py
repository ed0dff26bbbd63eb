"""The `mlx` engine: the bundled stack, with every feature and observable."""

from collections.abc import Sequence
from importlib.metadata import version
from typing import get_args

from pydantic import ValidationError

from harness.checkpoints.weights import checkpoint
from harness.core.engine import EngineInfo, Feature, Setup
from harness.core.errors import UsageError, describe_invalid
from harness.core.generation import Generation, Observable, Probe
from harness.core.record import Record
from harness.core.request import Request
from harness.engines.workers import attributes
from harness.engines.workers.plugin import Plugin
from harness.stack import blas
from harness.stack.answer import Reader
from harness.stack.loader import Parts, load_parts
from harness.stack.model import PREFILL_STEP, Model
from harness.stack.prompt_cache import PromptCache

_HEAD_START = 2  # tokens by which each overlapped request leads the next


class Options(Record):
    dtype: str = "float32"  # on every platform, so that one baseline holds on all
    prompt_cache: bool = True


class Bundled(Plugin):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        try:
            options = Options.model_validate(setup.options)
        except ValidationError as error:
            problems = describe_invalid(error, Options.model_fields)
            raise UsageError(f"Bad option for the mlx engine. {problems}") from error
        card = setup.card
        parts = load_parts(
            checkpoint(card), dtype=options.dtype, trust_remote_code=card.trust_remote_code
        )
        self.model = self.build(parts, PromptCache() if options.prompt_cache else None)
        slow = blas.preload()
        self.info = EngineInfo(
            features=get_args(Feature),
            shows=get_args(Observable),
            accepts=("prompt", "prompt_ids", "pixels", "features"),
            precision=self.model.precision,
            prefill_step=PREFILL_STEP,
            context=self.model.context,
            versions={name: version(name) for name in ("mlx", "mlx-lm", "tokenizers")},
            notes=(slow,) if slow else (),
        )

    def build(self, parts: Parts, prompt_cache: PromptCache | None) -> Model:
        return Model(parts, prompt_cache)

    def generate(self, request: Request, probe: Probe) -> Generation:
        if not probe.watch_state:
            return self.model.generate(request, probe)
        before = attributes.snapshot(self.model.network)
        generation = self.model.generate(request, probe)
        changes = attributes.changes(before, attributes.snapshot(self.model.network))
        return generation.replace(state_changes=tuple(changes))

    def overlap(self, requests: Sequence[Request]) -> Sequence[Generation | Exception]:
        readers = [Reader(request, self.model.stream(request)) for request in requests]
        results: dict[int, Generation | Exception] = {}
        turn = 0
        while len(results) < len(readers):
            for index, reader in enumerate(readers[: turn // _HEAD_START + 1]):
                try:
                    if index not in results and (generation := reader.read()):
                        results[index] = generation
                except Exception as error:  # one request's failure is not its neighbours'
                    results[index] = error
            turn += 1
        return [results[index] for index in range(len(readers))]

    def sweep(self, requests: Sequence[Request]) -> Sequence[Generation | Exception]:
        first = requests[0]
        if any(request.replace(sampling=first.sampling) != first for request in requests):
            raise UsageError("A sweep's requests may differ only in their sampling.")
        return self.model.sweep(first, [request.sampling for request in requests])
