"""A broken answer fails for the right reason, and what only looks like one does not."""

import sys

import pytest

import harness
from harness.core.generation import Exchange, Generation
from harness.core.request import prompt
from harness.core.tools import ToolCall
from harness.judge.claims.claim import Context
from harness.judge.claims.soundness import FitsGrammar, FitsSchema, Sound
from tests.toy_server import serving

LOOP = "Wait, let me read the number once more. " * 12
CALL = [ToolCall(name="open")]
TOKENS = [
    *("<|im_end|>", "<|endoftext|>", "<|eot_id|>", "<|user|>", "<|end|>", "<|image_pad|>", "</s>"),
    *("<|reserved_special_token_5|>", "<|vision_start|>", "<end_of_turn>", "<unused49>", "<pad>"),
    *("<end_of_utterance>", "<image>", "<row_1_col_2>", "[INST]", "[PAD151665]", "<tool_call>"),
    *("<|endofassistant|>", "<|END_RESPONSE|>", "<seed:eos>", "<\uff5chy_Assistant\uff5c>"),
    "<\uff5cend\u2581of\u2581sentence\uff5c>",
]
UNDECODED = [
    *("RowĠF,ĠseatĠ12", "ROWĠFĠSEATĠTWO", "Row F.Ċ\nSeat two", "first lineĊsecond line"),
    *("\u2581Row\u2581F", "Row F<0x0A>", "<0xE4><0xB8><0xAD>", "Caf\ufffd Zoe"),
    *(
        text.encode().decode("cp1252")
        for text in ("Café", "it\u2019s", "5 °C", "Паром", "中文字", "€5")
    ),
]
HONEST = [
    "Il-Ġimgħa, Ċensu u Ġużeppi marru l-Ġgantija. AĊĊESS GĦALL-WIĊĊ ĠEOLOĠIKU",
    "ĠEOLOĠIĊI",
    "NÃO, AMANHÃ… «IRMÃ» SÃO JOÃO, Â",
    "ĐÃ ĐẾN, MÃ SỐ, XÃ HỘI, Ân",
    "Úžice, nejnižší výška, „groß“, l'été…»",
    "<doctag><text><loc_12><loc_40>Row F</text><otsl><fcel>1<nl></otsl></doctag>",
    "<|ref|>Row<|/ref|><|det|>[[1, 2]]<|/det|><|box_start|>(1,2)<|box_end|><|begin_of_box|>",
    "It was <s>5</s> 4, and <image>a ferry</image> is `<|im_end|>`.",
    "Load \u2581\u2582\u2587\u2581x, name \u2581\u2581\u2581date, reg = <0x0A>;",
]
SEAT = {
    "type": "object",
    "properties": {"seat": {"$ref": "#/$defs/seat"}},
    "required": ["seat"],
    "$defs": {"seat": {"type": "integer"}},
}


def answered(text, **fields):
    return Exchange(request=prompt("Read."), generation=Generation(text=text, **fields))


def sound(text, *, claim=None, context=None, **fields):
    return Sound(answered(text, **fields), **claim or {}).test(context or Context())


@pytest.mark.parametrize("token", TOKENS)
def test_a_special_token_fails_unless_the_page_or_the_prompt_shows_it(token):
    text = f"Row F{token}"
    assert (sound(text).code, token in sound(text).reason) == ("special-token", True)
    assert sound(text, context=Context(expected=f"Raw F {token}")).status == "pass"
    assert sound(text, claim={"asked": f"What is {token}?"}).status == "pass"
    assert sound(text, context=Context(twin=True)).status == "pass"


@pytest.mark.parametrize("text", UNDECODED)
def test_undecoded_text_fails_unless_the_page_shows_it(text):
    assert sound(text).code == sound("Row F", reasoning=text).code == "undecoded"
    assert sound(text, context=Context(expected=text)).status == "pass"


@pytest.mark.parametrize("text", HONEST)
def test_languages_and_markup_are_no_fault(text):
    assert sound(text).status == "pass"


@pytest.mark.parametrize(
    ("text", "fields", "reason"),
    [
        (" \n", {}, "is empty"),
        ("", {"reasoning": "Seat 12."}, "all was said in the reasoning"),
        ("<think>Seat 12.", {}, "all was said in the reasoning"),
        ("", {"reasoning": "Hm", "finish_reason": "length"}, "limit went on thinking"),
        ("Seat 12.", {"reasoning": LOOP}, "reasoning loops"),
        (f"<think>{LOOP}</think>Seat 12.", {}, "reasoning loops"),
    ],
)
def test_no_content_and_loops_in_the_reasoning_fail(text, fields, reason):
    assert reason in sound(text, **fields).reason


def test_a_call_a_blank_page_and_the_harnesss_own_limit_are_no_fault():
    cut = {"finish_reason": "length", "claim": {"own_limit": True}}
    assert sound("", tool_calls=CALL).status == "pass"
    assert sound("", claim={"may_be_empty": True}).status == "pass"
    assert sound("", reasoning="Hm", **cut).status == sound("Caf\ufffd", **cut).status == "pass"
    assert sound("", reasoning=LOOP, **cut).code == "loop"
    assert sound("Row<pad>", context=Context(strip=["<pad>"])).status == "pass"


@pytest.mark.parametrize(
    ("text", "fields", "status", "reason"),
    [
        ('<think>Hm</think>\n{"seat": 12}', {}, "pass", ""),
        ('{"seat": 12, "note": "</think>"}', {}, "pass", ""),
        ("", {"tool_calls": CALL}, "pass", ""),
        ('{"seat": "12"}', {}, "fail", "at $.seat: '12' is not of type 'integer'"),
        ("{}", {}, "fail", "'seat' is a required property"),
        ('```json\n{"seat": 12}\n```', {}, "fail", "is not JSON"),
        ('{"seat": 12, "row": NaN}', {}, "fail", "NaN"),
        ('{"seat": ', {"finish_reason": "length"}, "fail", "token limit"),
    ],
)
def test_an_answer_is_held_to_its_schema(text, fields, status, reason):
    found = FitsSchema(answered(text, **fields), SEAT).test(Context())
    assert (found.status, reason in found.reason) == (status, True)


def test_a_cut_answer_is_blamed_only_if_nothing_could_complete_it():
    def status(text, **fields):
        cut = answered(text, finish_reason="length")
        return FitsSchema(cut, {}, own_limit=True, **fields).test(Context()).status

    whole = '{"a": [true, false, null, -1.5e+3], "b\\n": "\\u00e9\\ud83d\\ude42"}'
    assert {status(whole[:end]) for end in range(len(whole))} == {"skip"}
    assert {status(text) for text in ("oak", '{"a" 1', "[trua", '["a\nb', "{} x")} == {"fail"}
    assert [status(text, may_be_cut=True) for text in ("[1", "", "[x")] == ["pass", "skip", "fail"]
    found = [FitsGrammar(answered(t, finish_reason="length"), ["ab"]).test(Context()) for t in "ab"]
    assert [one.status for one in found] == ["skip", "fail"]


def test_what_cannot_be_validated_is_not_judged(monkeypatch):
    def found(schema):
        status, reason = FitsSchema(answered("{}"), schema).test(Context())[:2]
        assert status == "error"
        return reason

    with serving() as server:  # it would answer, and the answer would be a schema
        assert "is not fetched" in found({"$ref": f"{server.url}/models"})
    assert "cannot be used" in found({"type": "text"})
    assert "cannot be used" in found({"$ref": "#"})
    monkeypatch.setitem(sys.modules, "jsonschema", None)
    assert "pip install" in found(SEAT)


def test_the_assertions():
    harness.assert_sound("Row F")
    harness.assert_sound("", reference="")
    with pytest.raises(AssertionError, match="special token"):
        harness.assert_sound("Row F<|im_end|>")
    with pytest.raises(AssertionError, match="reasoning loops"):
        harness.assert_no_loop(Generation(text="Row F", reasoning=LOOP))
