"""Planted faults: the bundled stack, made wrong from outside, to prove that scenarios catch it."""

from harness.core.engine import Setup
from harness.core.errors import UsageError, nearest, unknown_name
from harness.engines.mlx.worker import Bundled
from harness.jobs.selftest.faults import (
    caches,
    decoding,
    pictures,
    prompts,
    sampling,
    state,
    streams,
    tools,
)
from harness.jobs.selftest.faults.fault import KINDS, Fault
from harness.stack.loader import Parts
from harness.stack.model import Model
from harness.stack.prompt_cache import PromptCache

__all__ = ["FAULTS", "Fault", "Planted", "find_fault"]

_MODULES = (state, caches, pictures, prompts, sampling, decoding, streams, tools)
_FOUND = [item for module in _MODULES for item in vars(module).values() if isinstance(item, Fault)]
FAULTS = {fault.name: fault for fault in sorted(_FOUND, key=lambda f: KINDS.index(f.kind))}


def find_fault(name: str) -> Fault:
    if name not in FAULTS:
        raise unknown_name("fault", name, FAULTS)
    return FAULTS[name]


class Planted(Bundled):
    """The engine `planted`. Its option `fault` names what is wrong with it."""

    def __init__(self, setup: Setup) -> None:
        options = dict(setup.options)
        if "fault" not in options:
            raise UsageError(f"Name a fault with --engine-option fault=NAME. {nearest('', FAULTS)}")
        self._fault = find_fault(str(options.pop("fault")))
        super().__init__(setup.replace(options=options))

    def build(self, parts: Parts, prompt_cache: PromptCache | None) -> Model:
        return self._fault.model(parts, prompt_cache)
