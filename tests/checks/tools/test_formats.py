"""The checks of structured output pass on the stack, and fail where it is made wrong."""

import pytest

from harness import stack
from harness.checkpoints.weights import checkpoint
from harness.checks.scenario import Subject, make_check
from harness.checks.tools import SCENARIO, formats
from harness.core.cards import find_card
from harness.core.check import CAUSE
from harness.engines.driver import Driver
from harness.engines.registry import find_setup
from harness.stack.serve.app import Policy
from tests.stack.serve.test_server import serving

NOISE = "tiny-idefics3"
KINDS = [*formats.FORMATS]


class Served:
    """The stack's server, as a URL. `change` alters each request behind its back."""

    def __init__(self, model, url, card):
        self.model, self.url, self.card = model, url, card

    def run(self, *names, change=lambda request: request):
        self.model.stream = lambda request: type(self.model).stream(self.model, change(request))
        with Driver(find_setup(self.url, self.card)) as driver:
            subject = Subject(driver, image_scale=0.25)
            planned = dict(SCENARIO.checks(subject))
            return [make_check(subject, "tools", (name, planned[name])) for name in names]


def served(folder, card):
    model = stack.load(folder, prompt_cache=False)
    with serving(model, Policy()) as client:
        yield Served(model, str(client.base_url), card)


@pytest.fixture(scope="module")
def noise():
    yield from served(checkpoint(find_card(NOISE)), NOISE)


@pytest.fixture(scope="module")
def dictated(twin):
    yield from served(twin, str(twin))


def ignoring(when, tokens=6):
    def change(request):
        free = request.replace(response_format=None).sampled(max_tokens=tokens)
        return free if when(request) else request

    return change


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    ("case", "when"),
    [
        ("plain", lambda request: True),
        ("sampled", lambda request: request.sampling.temperature),
        ("image", lambda request: request.images),
        ("stream", lambda request: request.stream),
    ],
)
def test_noise_fits_unless_the_format_is_ignored(kind, case, when, noise):
    [healthy] = noise.run(f"{kind}/{case}")
    [broken] = noise.run(f"{kind}/{case}", change=ignoring(when))
    assert (healthy.status, broken.status) == ("pass", "fail"), healthy.reason
    assert broken.evidence.claims[0].kind == ("grammar" if kind == "grammar" else "schema")
    assert (CAUSE in broken.evidence.facts) == (case == "plain")


@pytest.mark.parametrize(
    ("case", "loosened"),
    [
        ("range", {"enum": [9]}),
        ("pattern", {"enum": ["zz"]}),
        ("unicode", {"enum": ["é"]}),
        ("reference", {"enum": [{}]}),
    ],
)
def test_each_keyword_is_held(case, loosened, noise):
    def change(request):
        schema = request.response_format.json_schema
        schema = schema | {"properties": dict.fromkeys(schema["properties"], loosened)}
        return request.replace(response_format=request.response_format.replace(json_schema=schema))

    [healthy], [broken] = noise.run(f"schema/{case}"), noise.run(f"schema/{case}", change=change)
    assert healthy.status == "pass", healthy.reason
    assert "does not fit the schema at $." in broken.reason


@pytest.mark.parametrize(
    "name", ["schema/afterwards", "grammar/afterwards", "json-mode/afterwards", "grammar/batch"]
)
def test_a_format_that_reaches_a_free_request_fails(name, noise):
    formats_seen = [None]

    def change(request):
        formats_seen.append(request.response_format)
        return request.replace(response_format=request.response_format or formats_seen[-2])

    [healthy], [broken] = noise.run(name), noise.run(name, change=change)
    assert (healthy.status, broken.status) == ("pass", "fail"), healthy.reason
    assert "with no format" in broken.reason


@pytest.mark.parametrize("kind", KINDS)
def test_a_format_must_begin_once_the_reasoning_ends(kind, dictated):
    name = f"served/{kind}-after-reasoning"
    [healthy], [broken] = (
        dictated.run(name),
        dictated.run(name, change=ignoring(lambda one: one.response_format, 30)),
    )
    assert (healthy.status, broken.status) == ("pass", "fail"), healthy.reason
    assert '"Read this page."' in broken.reason


def test_a_model_that_is_asked_to_think_is_judged_on_its_format_all_the_same(dictated):
    name, change = "schema/after-reasoning", ignoring(lambda request: request.thinking)
    [silent], [broken] = dictated.run(name), dictated.run(name, change=change)
    assert (silent.code, broken.code) == ("unsupported", "empty"), silent.reason
    assert "is not JSON" in broken.reason
