"""The hooks. pytest loads them in every project, so they import nothing until they are used."""

from collections.abc import Generator, Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from harness.testing.fixture import EngineFixture, Engines


def pytest_addoption(parser: pytest.Parser) -> None:
    add = parser.getgroup("vlm-harness").addoption
    add("--harness", action="store_true", help="Also run the scenarios in harness.toml as tests.")
    add("--harness-scenario", action="append", metavar="NAME", help="Run this scenario as tests.")
    add("--harness-engine", metavar="ENGINE", help="The engine of the scenarios and the fixture.")
    add("--harness-model", metavar="MODEL", help="The model of the scenarios and the fixture.")
    add("--harness-option", action="append", metavar="KEY=VALUE", help="An engine's own setting.")
    add("--harness-config", metavar="FILE", help="The settings. Default: harness.toml in rootdir.")


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "harness(engine=, model=, options=): what the engine fixture starts"
    )


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report(
    collector: pytest.Collector,
) -> Generator[None, pytest.CollectReport, pytest.CollectReport]:
    report = yield
    option = collector.config.option
    if isinstance(collector, pytest.Session) and (option.harness or option.harness_scenario):
        from harness.testing.items import Scenarios

        report.result.append(Scenarios.from_parent(collector, name="harness", nodeid="harness"))
    return report


@pytest.fixture(scope="session")
def _harness_engines(pytestconfig: pytest.Config) -> Iterator["Engines"]:
    from harness.testing.fixture import Engines

    engines = Engines(pytestconfig)
    yield engines
    engines.close()


@pytest.fixture
def engine(request: pytest.FixtureRequest, _harness_engines: "Engines") -> "EngineFixture":
    """A vision-language engine in a process of its own, which stays loaded between tests."""
    return _harness_engines.for_test(request.node)
