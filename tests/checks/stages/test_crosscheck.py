from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from harness.checks.stages.comparison import STAGES
from harness.core.engine import unsupported
from harness.core.generation import Generation
from tests.pairs import Altered, bundled, check, driver, planted, scripted, text_only

WIDE = bundled("wide", max_tokens=32)
ONE_TILE = bundled("one-tile", max_tokens=32)
crosscheck = partial(check, "crosscheck")


@pytest.fixture(scope="module")
def reference():
    with driver(role="reference") as made:
        yield made


def altered(alter, **info):
    return partial(Altered, alter=alter, **info)


def test_a_healthy_engine_is_seen_to_agree_at_every_stage(reference):
    found = crosscheck(WIDE, driver(), reference)
    assert (found.status, found.evidence.facts["conclusion"]) == ("pass", "agree")
    assert found.evidence.tables[0].rows == tuple((stage, "same", "") for stage in STAGES)
    assert len(found.evidence.tokens) == 32
    assert all(token.kl < 1e-8 and token.gap == 0 for token in found.evidence.tokens)


@pytest.mark.parametrize(
    ("fault", "stage", "words"),
    [
        ("stray-space", "prompt", "confirmed"),
        ("double-bos", "token ids", "prompt token 2"),
        ("wrong-resize", "pixels", "resized"),
        ("wrong-normalise", "pixels", "normalised differently (scaled by 0.5, moved by 0.5)"),
        ("skipped-vision-layer", "vision features", "confirmed"),
        ("chunk-positions", "first logits", "the cause is chunked prefill"),
        ("decode-off-by-one", "decoding", "from token 2 on"),
        ("dropped-penalty", "sampler", "as it does with no penalty"),
        ("weak-penalty", "sampler", "repetition_penalty"),
        ("missed-stop-token", "stopping", "<end_of_utterance>"),
    ],
)
def test_a_planted_fault_is_named_at_its_stage(reference, fault, stage, words):
    found = crosscheck(WIDE, planted(fault), reference)
    assert (found.status, found.evidence.stage) == ("fail", stage)
    assert f"the {stage} stage" in found.reason
    assert words in found.reason
    assert found.evidence.exchanges[0].engine == "planted"


def test_wrong_text_for_the_right_tokens_is_detokenising(reference):
    squeezed = altered(lambda answer: answer.replace(text=answer.text.replace(" ", "")))
    found = crosscheck(WIDE, driver(starter=squeezed), reference)
    assert found.evidence.stage == "detokenising"
    assert " " in found.evidence.expected
    assert " " not in found.evidence.actual


def test_a_healthy_text_only_engine_passes_and_its_unseen_stages_are_listed(reference):
    found = crosscheck(WIDE, driver(starter=text_only), reference)
    assert found.status == "pass"
    assert "not seen: prompt, token ids, image tokens, pixels, vision features" in found.reason
    assert found.evidence.facts["stages not seen"].endswith("first logits")


@pytest.mark.parametrize(
    ("fault", "stage"),
    [
        ("stuck-cache", "decoding"),
        ("stray-space", "token ids"),
        ("dropped-penalty", "sampler"),
        ("missed-stop-token", "stopping"),
    ],
)
def test_a_text_only_engine_is_scored_under_the_reference(reference, fault, stage):
    found = crosscheck(WIDE, planted(fault, starter=text_only), reference)
    assert (found.status, found.evidence.stage) == ("fail", stage)
    if stage == "decoding":
        parted = [token for token in found.evidence.tokens if token.gap > 0]
        assert parted[0].engine_best != parted[0].reference_best
        assert found.evidence.tokens.index(parted[0]) > 16


def test_a_text_only_reference_is_scored_under_the_engine():
    with driver(role="reference", starter=text_only) as blind:
        assert crosscheck(WIDE, driver(), blind).status == "pass"
        assert "below planted's best" in crosscheck(WIDE, planted("stuck-cache"), blind).reason


def test_two_servers_are_judged_by_log_probabilities():
    server = partial(text_only, features=("logprobs",))
    with driver(role="reference", starter=server) as blind:
        found = crosscheck(WIDE, planted("skipped-vision-layer", starter=server), blind)
    assert found.status == "fail"
    assert "apart in log-probability" in found.reason


def test_a_token_that_loses_by_a_hair_is_a_tie():
    def near_rival(answer):
        logits = answer.trace.logits
        if logits is not None:
            logits[3, 0] = logits[3].max() + 0.001
        return answer

    with driver(role="reference", starter=altered(near_rival)) as rival:
        blind = altered(lambda answer: answer, shows=())
        found = crosscheck(ONE_TILE, driver(starter=blind), rival)
    assert (found.status, found.evidence.facts["conclusion"]) == ("pass", "tie")


def test_the_same_error_is_noise_at_four_bits_and_a_fault_in_float32(reference):
    fault = partial(planted, "wrong-norm-epsilon")
    assert crosscheck(WIDE, fault(), reference).evidence.stage == "first logits"
    coarse = altered(lambda answer: answer, precision="q4_k_m")
    found = crosscheck(WIDE, fault(starter=coarse), reference)
    assert found.evidence.facts["conclusion"] == "within the precision's noise"


@pytest.mark.parametrize("side", ["subject", "reference"])
def test_logits_that_are_not_numbers_blame_the_side_that_has_them(reference, side):
    def spoil(answer):
        if answer.trace.logits is None:
            return answer
        return answer.replace(trace=replace(answer.trace, logits=answer.trace.logits * np.nan))

    with driver(starter=altered(spoil)) as spoiled:
        pair = (spoiled, reference) if side == "subject" else (driver(), spoiled)
        found = crosscheck(WIDE, *pair)
    assert found.status == {"subject": "fail", "reference": "error"}[side]
    assert found.model_validate_json(found.model_dump_json()).status == found.status


def test_a_reference_that_cannot_answer_is_unusable():
    def refuse(request):
        raise unsupported("No images here")

    found = crosscheck(WIDE, scripted(lambda _: "text"), scripted(refuse, "other"))
    assert (found.status, found.reason) == (
        "error",
        "The reference, other, is unusable: No images here.",
    )


def test_a_loop_on_both_engines_is_the_models():
    def loop(request):
        return Generation(text="and so on, " * 30, finish_reason="length")

    found = crosscheck(WIDE, scripted(loop), scripted(loop, "other"))
    assert found.status == "pass"
    assert found.evidence.facts["conclusion"] == "the model does this on both"


@pytest.mark.parametrize(
    ("ours", "theirs", "opening"),
    [
        ("a", "transformers", "a differs from transformers"),
        ("transformers", "a", "The reference, a, differs from transformers"),
        ("a", "llama-cpp", "a and llama-cpp first differ"),
    ],
)
def test_only_the_authority_settles_which_side_is_wrong(ours, theirs, opening):
    found = crosscheck(WIDE, scripted(lambda _: "one", ours), scripted(lambda _: "two", theirs))
    assert found.reason.startswith(opening)


def test_no_reference_is_a_skip_that_says_why():
    found = crosscheck(WIDE, scripted(lambda _: ""), no_reference="It is not installed")
    assert (found.status, found.reason) == ("skip", "It is not installed.")


def test_llama_cpp_agrees_on_two_tiles_and_doubles_a_single_one():
    with driver("llama-cpp", role="reference") as llama:
        assert crosscheck(WIDE, driver(), llama).status == "pass"
        found = crosscheck(ONE_TILE, driver(), llama)
    assert found.evidence.stage == "image tokens"
    assert "16 on mlx and 32 on llama-cpp; confirmed" in found.reason


def test_llama_cpps_stock_handler_has_a_stray_space(reference):
    found = crosscheck(WIDE, driver("llama-cpp"), reference)
    assert found.evidence.stage == "prompt"
    assert 'User:" comes " <image>' in found.reason
    assert "confirmed" in found.reason


def test_a_bundled_edge_is_dropped_for_a_model_that_has_none():
    with driver(model="tiny-llava", role="reference") as llava:
        assert crosscheck(WIDE, driver(model="tiny-llava"), llava).status == "pass"


@pytest.mark.releases
def test_mlx_vlm_merges_llava_nexts_tiles_wrongly():
    with driver(model="tiny-llava-next", role="reference") as stack:
        found = crosscheck(ONE_TILE, driver("mlx-vlm@0.8.6", "tiny-llava-next"), stack)
    assert (found.status, found.evidence.stage) == ("fail", "image tokens")


def test_a_wrong_finish_reason_is_not_blamed_on_the_sampler(reference):
    def always_stops(answer):
        counts = {"completion_tokens": answer.completion_tokens}
        return Generation(text=answer.text, finish_reason="stop", **counts)

    found = crosscheck(WIDE, driver(starter=altered(always_stops, shows=())), reference)
    assert found.status == "pass", found.reason


def test_a_text_only_engine_that_stops_early_fails_at_stopping(reference):
    def hasty(setup):
        engine = text_only(setup)
        whole = engine.generate
        engine.generate = lambda request, probe: whole(
            request.sampled(max_tokens=4), probe
        ).replace(finish_reason="stop")
        return engine

    found = crosscheck(WIDE, driver(starter=hasty), reference)
    assert (found.status, found.evidence.stage) == ("fail", "stopping")
