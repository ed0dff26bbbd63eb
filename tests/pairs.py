"""Real engines on twins, some with their sight restricted, and scripted ones."""

from harness.cases.datasets import bundled_cases
from harness.checks import find_scenarios
from harness.checks.scenario import Subject, make_check
from harness.core.cards import Card
from harness.core.engine import EngineInfo, Setup
from harness.core.generation import Generation, Trace
from harness.engines.base import Engine
from harness.engines.driver import Driver
from harness.engines.registry import find_setup, start_engine

TWIN = "tiny-idefics3"


def bundled(name, **changes):
    return next(case for case in bundled_cases() if case.name == name).replace(**changes)


def driver(engine="mlx", model=TWIN, *, role="subject", starter=start_engine, **options):
    return Driver(find_setup(engine, model, options=options).replace(role=role), starter=starter)


def planted(fault, **settings):
    return driver("planted", fault=fault, **settings)


class Altered(Engine):
    """A real engine, with what it declares or answers changed on the way out."""

    def __init__(self, setup, alter, **info):
        self.engine, self.alter = start_engine(setup), alter
        self.info = self.engine.info.replace(**info)

    def generate(self, request, probe):
        return self.alter(self.engine.generate(request, probe))

    def close(self):
        self.engine.close()


def text_only(setup, features=()):
    def as_a_server_would(answer):
        return answer.replace(text=answer.text.strip(), token_ids=None, trace=Trace())

    return Altered(setup, as_a_server_would, features=features, shows=(), accepts=())


def scripted(answer, name="scripted", **card):
    """`answer` maps a request to a text or a Generation."""

    class Scripted(Engine):
        info = EngineInfo()

        def generate(self, request, probe):
            asked.append(request)
            said = answer(request)
            return Generation(text=said, finish_reason="stop") if isinstance(said, str) else said

        def close(self):
            pass

    asked = []
    setup = Setup(engine=name, card=Card(name="model", served="model", **card))
    made = Driver(setup, starter=lambda _: Scripted())
    made.asked = asked
    return made


def checks(scenario, case, engine, reference=None, **settings):
    """The subject's processes end here. The reference's are the caller's."""
    with engine:
        subject = Subject(engine, reference, **settings)
        [found] = find_scenarios([scenario])
        return [make_check(subject, scenario, one) for one in found.plan_case(subject, case)]


def check(scenario, case, engine, reference=None, **settings):
    [only] = checks(scenario, case, engine, reference, **settings)
    return only
