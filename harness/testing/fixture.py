"""What the `engine` fixture gives a test."""

from pathlib import Path

import pytest

from harness.cases.datasets import load_dataset
from harness.core.check import Evidence
from harness.core.errors import UsageError, unknown_name
from harness.core.generation import Exchange, Generation
from harness.core.request import Request
from harness.core.settings import read_settings
from harness.engines.driver import Driver
from harness.jobs.run.plan import select, setups
from harness.testing.choices import flags, settings_file, without_traceback
from harness.testing.explain import explain

_MARKER_KEYS = {"engine": "engines", "model": "models", "options": "options"}


class EngineFixture:
    """A crash, a hang or a refusal fails the test. An unsupported request skips it."""

    def __init__(self, driver: Driver, encoding: str | None = None) -> None:
        self.driver, self._encoding = driver, encoding

    def __repr__(self) -> str:
        return f"<{self.driver.setup.engine} on {self.driver.setup.card.name}>"

    def ask(self, request: Request) -> Generation:
        """The answer of the process that stays loaded."""
        __tracebackhide__ = True
        return _answer(self.driver.ask(request))

    def fresh(self, request: Request) -> Generation:
        """The answer of a new process."""
        __tracebackhide__ = True
        return _answer(self.driver.control(request))

    def read(self, path: Path | str, *, max_tokens: int = 512) -> Generation:
        """Ask for the text of one page with the card's prompt, as the ocr scenario does."""
        __tracebackhide__ = True
        cases, card = load_dataset(path, encoding=self._encoding), self.driver.setup.card
        if len(cases) > 1:
            raise UsageError(f"{path} has {len(cases)} pages or cases. Give one image.")
        answer = self.ask(cases[0].request(card.prompt, max_tokens))
        return answer.replace(text=card.stripped(answer.text))


class Engines:
    """Keeps the engine that was last used, so that one model is in memory at a time."""

    def __init__(self, config: pytest.Config) -> None:
        self._config = config
        self._driver: Driver | None = None

    def for_test(self, test: pytest.Item) -> EngineFixture:
        with without_traceback():
            chosen = flags(self._config)
            for marker in reversed(list(test.iter_markers("harness"))):
                if marker.args:
                    raise UsageError("The harness marker takes keywords, as in engine='mlx'.")
                if "engine" in marker.kwargs:
                    chosen = chosen.replace(options={})
                for key, value in marker.kwargs.items():
                    if key not in _MARKER_KEYS:
                        raise unknown_name("harness marker keyword", key, _MARKER_KEYS)
                    listed = value if key == "options" else [str(value)]
                    chosen = chosen.replace(**{_MARKER_KEYS[key]: listed})
            settings, base = read_settings(settings_file(self._config))
            row = select(settings, chosen)[0]
            # A model that the test names is a path from the current folder, not the settings'.
            setup = next(setups(row, Path() if chosen.models else base, settings))
            if self._driver is None or self._driver.setup != setup:
                self.close()
                self._driver = Driver(setup)
            _ = self._driver.info
        return EngineFixture(self._driver, settings.encoding)

    def close(self) -> None:
        if self._driver:
            self._driver.close()


def _answer(exchange: Exchange) -> Generation:
    __tracebackhide__ = True
    if (failure := exchange.failure) is None:
        return exchange.answer
    if failure.kind == "unsupported":
        pytest.skip(failure.message)
    reason = f"{exchange.engine} gave no answer ({failure.kind}): {failure.message}"
    raise AssertionError(explain(reason, Evidence(log=failure.log)))
