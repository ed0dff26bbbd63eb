from typing import get_args

import pytest

from harness.cases.codes import draw_code
from harness.core.cards import find_card
from harness.core.engine import Feature, Setup
from harness.core.errors import UsageError
from harness.core.generation import Probe
from harness.core.request import Image, prompt
from harness.engines.driver import Driver
from harness.engines.mlx.worker import Bundled

SETUP = Setup(engine="mlx", card=find_card("tiny-idefics3"))
REQUEST = prompt(draw_code("A"), "Read it.", max_tokens=8)


def test_the_engine_answers_alike_in_its_own_process():
    expected = Bundled(SETUP).generate(REQUEST, Probe(observe=("logits",)))
    with Driver(SETUP) as driver:
        assert set(driver.info.features) == set(get_args(Feature))
        found = driver.ask(REQUEST, probe=Probe(observe=("logits",))).answer
        assert found.trace.logits == pytest.approx(expected.trace.logits, abs=1e-4)
        assert driver.ask(prompt(Image.of(b"broken"))).failure.kind == "refused"
        assert driver.first_answer(REQUEST).text == expected.text


def test_overlapped_requests_interleave_and_fail_alone(monkeypatch):
    engine = Bundled(SETUP)
    other = prompt(draw_code("B", (200, 300)), max_tokens=8, temperature=1)
    alone = [engine.generate(request, Probe()).text for request in (REQUEST, other)]
    caches, decode = [], engine.model.decode
    monkeypatch.setattr(engine.model, "decode", lambda *a: caches.append(a[2]) or decode(*a))
    first, second, refused = engine.overlap([REQUEST, other, prompt("<image>")])
    assert [first.text, second.text] == alone
    assert isinstance(refused, UsageError)
    assert any(cache is not caches[0] for cache in caches[:4])


def test_a_changed_attribute_is_named(monkeypatch):
    engine, watch = Bundled(SETUP), Probe(watch_state=True)
    assert engine.generate(REQUEST, watch).state_changes == ()
    network, answer = engine.model.network, engine.model.answer

    def careless(*arguments):
        network.connector.weight *= 2
        norm = network.language.model.norm
        norm.weight = norm.weight.reshape(2, 64)
        network.language.logits = lambda hidden: network.language.lm_head(hidden)
        network.calls = 1
        return answer(*arguments)

    monkeypatch.setattr(engine.model, "answer", careless)
    assert set(engine.generate(REQUEST, watch).state_changes) == {
        "connector.weight: its content changed",
        "language.model.norm.weight: shape (128,) became (2, 64)",
        "calls: unset became 1",
    }


@pytest.mark.parametrize("on", [True, False])
def test_the_prompt_cache_can_be_turned_off(on):
    engine = Bundled(SETUP if on else SETUP.replace(options={"prompt_cache": False}))
    assert [bool(engine.generate(REQUEST, Probe()).cached_tokens) for _ in range(2)] == [False, on]


@pytest.mark.parametrize(
    ("options", "hint"), [({"dtyp": "x"}, "dtype"), ({"dtype": "f32"}, "float32")]
)
def test_a_mistyped_option_gets_the_nearest_name(options, hint):
    with pytest.raises(UsageError, match=f"Did you mean.*{hint}"):
        Bundled(SETUP.replace(options=options))


def test_a_sweep_takes_one_prompt():
    with pytest.raises(UsageError, match="only in their sampling"):
        Bundled(SETUP).sweep([REQUEST, prompt("Another")])
