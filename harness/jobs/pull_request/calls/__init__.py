"""The engine's own tests, as a source of calls. They assert shapes; the base gives the values."""

from harness.checks.scenario import Scenario

SCENARIO = Scenario("calls", lambda _: iter(()))
MODEL = "its own tests"  # they make what models they need
