import json
from typing import get_args

import numpy as np
import PIL.Image
import pytest

import harness
from harness.cases.codes import draw_code
from harness.cases.datasets import bundled_cases
from harness.cases.images import png
from harness.checkpoints.weights import checkpoint
from harness.core.cards import Card, find_card
from harness.core.engine import Setup, StartError
from harness.core.errors import UnavailableError, UsageError
from harness.core.generation import Observable, Probe, Trace
from harness.core.request import Image, prompt, user
from harness.engines import registry
from harness.engines.driver import Driver

EVERYTHING = get_args(Observable)
WIDE = prompt(draw_code("A", (1024, 512)), "What is this?", max_tokens=12).replace(
    longest_edge=1024
)
ONE_TILE = prompt(draw_code("B"), "What is this?", max_tokens=12)
# f16 rounding gives about 1e-6 on a twin, and one stray space about 1e-2.
AGREES = 1e-4


@pytest.fixture(scope="module")
def stock(driver_of):
    with driver_of("llama-cpp", "tiny-idefics3") as driver:
        yield driver


@pytest.fixture(scope="module")
def expected(driver_of):
    with driver_of("mlx", "tiny-idefics3") as driver:
        return {
            name: driver.ask(request, probe=Probe(observe=EVERYTHING)).answer
            for name, request in {"wide": WIDE, "one-tile": ONE_TILE}.items()
        }


def forced(driver, request, answer, **inject):
    probe = Probe(observe=EVERYTHING, force=answer.token_ids, inject=Trace(**inject))
    return driver.ask(request, probe=probe).answer


@pytest.mark.parametrize(("precision", "limit"), [("f16", AGREES), ("f32", AGREES), ("q8_0", 0.02)])
def test_as_a_reference_it_agrees_with_the_stack_at_every_stage(
    driver_of, expected, mean_kl, precision, limit
):
    with driver_of("llama-cpp", "tiny-idefics3", "reference", precision=precision) as driver:
        ours, theirs = expected["wide"], forced(driver, WIDE, expected["wide"])
        assert driver.info.precision == precision
    assert (theirs.trace.prompt, theirs.text) == (ours.trace.prompt, ours.text)
    assert theirs.trace.prompt_ids == ours.trace.prompt_ids
    np.testing.assert_allclose(theirs.trace.features, ours.trace.features, atol=0.01)
    assert mean_kl(ours, theirs) < limit


def test_the_stock_handler_s_prompt_is_shown_and_can_be_replaced(stock, expected, mean_kl):
    ours = expected["wide"]
    spaced = ours.trace.prompt.replace("User:", "User: ")
    stray = forced(stock, WIDE, ours, prompt=spaced)
    assert (stray.trace.prompt, stray.prompt_tokens) == (spaced, ours.prompt_tokens + 1)
    assert mean_kl(ours, stray) > AGREES
    assert mean_kl(ours, forced(stock, WIDE, ours, prompt=ours.trace.prompt)) < AGREES
    assert forced(stock, WIDE, ours).trace.prompt in (spaced, ours.trace.prompt)


def test_injected_ids_and_features_replace_the_engine_s_own(stock, expected, mean_kl):
    ours = expected["wide"]
    given = {"prompt_ids": ours.trace.prompt_ids, "features": ours.trace.features}
    theirs = forced(stock, ONE_TILE, ours, **given)
    assert theirs.prompt_tokens == ours.prompt_tokens
    assert mean_kl(ours, theirs) < AGREES


def test_forcing_goes_past_the_end_token(stock, expected):
    end = json.loads((checkpoint(stock.setup.card) / "config.json").read_text())["eos_token_id"]
    ids = (*expected["wide"].token_ids[:2], end, *expected["wide"].token_ids[2:4])
    answer = stock.ask(ONE_TILE, probe=Probe(observe=("logits",), force=ids)).answer
    assert (answer.token_ids, len(answer.trace.logits)) == (ids, 5)


def test_a_stream_joins_to_the_whole_answer_and_can_be_abandoned(stock):
    whole = stock.ask(ONE_TILE).answer
    streamed = stock.ask(ONE_TILE.replace(stream=True)).answer
    cut = stock.ask(ONE_TILE.replace(stream=True, cancel_after=2)).answer
    assert "".join(streamed.chunks) == whole.text
    assert streamed.prompt_tokens == whole.prompt_tokens
    assert (cut.chunks, cut.finish_reason) == (streamed.chunks[:2], "cancelled")
    assert stock.ask(ONE_TILE).text == whole.text


def test_the_engine_s_log_probabilities_equal_those_of_its_logits(stock, driver_of):
    request = ONE_TILE.replace(logprobs=3).sampled(max_tokens=2)
    with driver_of("llama-cpp", "tiny-idefics3", logits_all=False) as driver:
        computed = driver.ask(request).answer.steps
    reported = stock.ask(request).answer.steps
    assert [len(step.top) for step in computed] == [3, 3]
    for ours, theirs in zip(computed, reported, strict=True):
        assert theirs.chosen.logprob == pytest.approx(ours.chosen.logprob, abs=1e-3)


def test_sampling_is_sent_under_the_engine_s_names(stock):
    answer = stock.ask(ONE_TILE.sampled(repetition_penalty=5, penalty_window=0, seed=2**40)).answer
    assert answer.sent["repeat_penalty"] == 5
    assert answer.sent["last_n_tokens_size"] == stock.info.context
    assert answer.sent["seed"] < 2**32
    assert stock.ask(ONE_TILE).answer.sent["last_n_tokens_size"] == 64


@pytest.mark.parametrize(
    ("asked", "kind"),
    [
        (prompt(Image.of(b"not an image"), "?"), "refused"),
        (prompt("1" * 6000), "refused"),
        (prompt("?", logit_bias={10**6: 1}), "refused"),
        (prompt("?", repetition_penalty=2, penalize_prompt=True), "unsupported"),
    ],
)
def test_what_it_cannot_answer_is_no_crash(stock, asked, kind):
    assert stock.ask(asked).failure.kind == kind


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"flash_atn": True}, UsageError, "Did you mean flash_attn"),
        ({"n_ctx": "many"}, UsageError, "n_ctx = 'many'"),
        ({"type_k": "q8"}, UsageError, "Did you mean q8_0"),
        ({"precision": "q4"}, UsageError, "Unknown GGUF precision"),
        ({"chat_handler": "Llava"}, StartError, "Choose from Llava15ChatHandler"),
    ],
)
def test_a_bad_option_is_named(driver_of, options, error, message):
    with pytest.raises(error, match=message):
        driver_of("llama-cpp", "tiny-idefics3", **options).ask(ONE_TILE)


def test_without_the_extra_it_gives_the_command_that_installs_it(monkeypatch):
    monkeypatch.setattr(registry, "installed_version", lambda _: None)
    with pytest.raises(UnavailableError, match=r"pip install '\.\[llama-cpp\]'"):
        registry.start_engine(Setup(engine="llama-cpp", card=find_card("tiny-idefics3")))


@pytest.mark.parametrize("twin", ["llava", "llava-mistral", "llava-phi3"])
def test_llava_s_text_models_and_vocabularies_agree_with_the_stack(twin, mean_kl):
    card = Card(name=twin, twin=twin)
    request = prompt("What does the  text say, in 2 wörds?\n", max_tokens=8)
    with Driver(Setup(engine="mlx", card=card)) as driver:
        ours = driver.ask(request, probe=Probe(observe=EVERYTHING)).answer
    with Driver(Setup(engine="llama-cpp", card=card, role="reference")) as driver:
        theirs = forced(driver, request, ours)
    assert theirs.trace.prompt_ids == ours.trace.prompt_ids
    assert mean_kl(ours, theirs) < AGREES


@pytest.mark.releases
@pytest.mark.parametrize("version", ["0.2.64", "0.2.73"])
def test_2024_s_releases_compute_llava_s_features_from_our_files(
    driver_of, version, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    # At the tower's own size, so that no resizing is involved.
    noise = np.random.default_rng(0).integers(0, 255, (56, 56, 3), np.uint8)
    request = ONE_TILE.replace(messages=(user(png(PIL.Image.fromarray(noise)), "?"),))
    features = []
    for engine in ("mlx", f"llama-cpp@{version}"):
        with driver_of(engine, "tiny-llava") as driver:
            answer = driver.ask(request, probe=Probe(observe=("features",))).answer
            features.append(answer.trace.features)
    np.testing.assert_allclose(*features, atol=0.01)
    assert not (tmp_path / "llama.log").exists()


@pytest.mark.weights
def test_our_f16_smolvlm_agrees_with_transformers_on_the_wide_page(driver_of, mean_kl):
    [wide] = [case for case in bundled_cases() if case.name == "wide"]
    request = wide.request(find_card("smolvlm-500m").prompt, 96)
    with driver_of("llama-cpp", "smolvlm-500m", "reference") as driver:
        theirs = driver.ask(request, probe=Probe(observe=EVERYTHING)).answer
    with driver_of("transformers", "smolvlm-500m", "reference") as driver:
        probe = Probe(observe=EVERYTHING, force=theirs.token_ids, one_pass=True)
        authority = driver.ask(request, probe=probe).answer
    assert theirs.trace.prompt_ids == authority.trace.prompt_ids
    assert tuple(authority.trace.logits.argmax(axis=-1)) == theirs.token_ids
    divergence = mean_kl(authority, theirs)
    print(f"Mean KL {divergence:.1e} over {len(theirs.token_ids)} steps")
    assert divergence < 1e-5


def test_a_template_that_takes_only_text_gives_the_stacks_prompt_and_answer():
    checks = harness.run(
        model="tiny-llava-phi-3", scenario="crosscheck", against="llama-cpp"
    ).checks
    by_id = {check.id: check for check in checks}
    assert by_id["crosscheck/text-only"].status == "pass"
    # llama.cpp misplaces LLaVA's class token, and all before that agrees.
    assert by_id["crosscheck/several-turns"].evidence.stage == "vision features"


def test_moondreams_twin_sees_images_through_its_own_handler():
    run = harness.run(engine="llama-cpp", model="tiny-moondream", scenario="load", against="none")
    assert {check.status for check in run.checks} == {"pass"}
    assert "MoondreamChatHandler" in run.tested[0].info.notes[0]
