"""The `mlx` engine: the bundled stack, with every feature and observable."""

from collections.abc import Sequence
from functools import partial
from importlib.metadata import version
from typing import get_args

from harness.checkpoints.weights import checkpoint
from harness.core.engine import EngineInfo, Feature, Setup, unsupported
from harness.core.errors import UsageError
from harness.core.generation import Generation, Observable, Probe
from harness.core.request import Capability, Request, Sampling
from harness.engines.spec import Options, read_options
from harness.engines.workers import attributes, modules
from harness.engines.workers.plugin import Plugin
from harness.engines.workers.protocol import in_thread
from harness.stack import blas
from harness.stack.answer import Reader
from harness.stack.loader import Parts, load_parts
from harness.stack.model import PREFILL_STEP, Model
from harness.stack.prompt_cache import PromptCache
from harness.stack.refusals import NotOfferedError

_HEAD_START = 2  # tokens by which each overlapped request leads the next


class _Options(Options):
    dtype: str = "float32"  # on every platform, so that one baseline holds on all
    prompt_cache: bool = True
    thread: bool = False  # call it from another thread than the one that loaded it


class Bundled(Plugin):
    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        options = read_options(setup, _Options)
        card = setup.card
        parts = load_parts(
            checkpoint(card), dtype=options.dtype, trust_remote_code=card.trust_remote_code
        )
        self.model = self.build(parts, PromptCache() if options.prompt_cache else None)
        self._in_thread = options.thread
        slow = blas.preload()
        self.info = EngineInfo(
            features=get_args(Feature),
            sampling=tuple(Sampling.model_fields),
            takes=tuple(one for one in get_args(Capability) if one not in ("model", "extra")),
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
        changes = probe.watch_state and attributes.watch(self.model.network, probe.restore)
        with modules.recorded(self.model.network, probe.modules) as record:
            answer = partial(self.model.generate, request, probe)
            try:
                generation = in_thread(answer) if self._in_thread else answer()
            except NotOfferedError as error:
                raise unsupported(str(error)) from error
        return generation.replace(state_changes=changes() if changes else (), modules=record)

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
