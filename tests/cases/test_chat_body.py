import base64
import io

import PIL.Image
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from harness.cases.chat_body import parse_body, wants_usage
from harness.cases.pasted.bodies import parse_pasted
from harness.core.errors import UsageError
from harness.core.request import Sampling

HELLO = {"messages": [{"role": "user", "content": "Hello"}]}


def jpeg():
    buffer = io.BytesIO()
    PIL.Image.new("CMYK", (6, 4)).save(buffer, "JPEG")
    return buffer.getvalue()


def showing(url):
    parts = [{"type": "text", "text": "A"}, {"type": "image_url", "image_url": {"url": url}}]
    return {"messages": [{"role": "developer", "content": "B"}, {"role": "user", "content": parts}]}


def test_parts_keep_their_order_and_images_their_bytes():
    request = parse_body(showing(f"data:image/png;base64,{base64.b64encode(jpeg()).decode()}"))
    assert [message.role for message in request.messages] == ["system", "user"]
    text, image = request.messages[1].parts
    assert (text, image.read(), image.name, image.width) == ("A", jpeg(), "image.jpg", 6)


def test_every_sampling_field_arrives():
    own = {"temperature": 1, "top_k": 3, "top_p": 0.5, "min_p": 0.1, "seed": 7}
    own |= {"frequency_penalty": 0.2, "presence_penalty": -1, "penalize_prompt": True}
    other = {"max_completion_tokens": 9, "repeat_penalty": 1.3, "repetition_context_size": 20}
    rest = {"stop": "x", "logit_bias": {"5": -100}, "logprobs": True, "top_logprobs": 4, "n": 1}
    body = {**HELLO, **own, **other, **rest, "stream": True, "prefill_step": 8, "tools": None}
    request = parse_body(body)
    assert request.sampling == Sampling(
        **own,
        max_tokens=9,
        repetition_penalty=1.3,
        penalty_window=20,
        stop=("x",),
        logit_bias={5: -100},
    )
    assert (request.stream, request.logprobs, request.prefill_step) == (True, 4, 8)
    assert wants_usage({"stream_options": {"include_usage": True}})


def test_a_window_keeps_the_meaning_of_the_engine_that_named_it():
    def sampling(**fields):
        return parse_body({**HELLO, "repeat_penalty": 2, **fields}).sampling

    assert sampling(repeat_last_n=0).repetition_penalty == 1
    assert sampling(repetition_context_size=0).repetition_penalty == 2
    assert sampling(repeat_last_n=-1).penalty_window == 0


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"temperature": "hot"}, "temperature = 'hot'"),
        ({"temperature": float("nan")}, "temperature = nan"),
        ({"repeat_penalty": 0}, "repeat_penalty = 0"),
        ({"max_tokens": True}, "max_tokens = True"),
        ({"max_tokens": 10**9}, "131072"),
        ({"max_tokens": 3, "max_completion_tokens": 4}, "one setting"),
        ({"logit_bias": {"the": 1}}, "logit_bias has 'the'"),
        ({"top_logprobs": 2}, "needs logprobs"),
        ({"n": 2}, "n = 2 is not implemented"),
        ({"repetition_penality": 2}, "Did you mean repetition_penalty"),
        ({"messages": []}, "at least one"),
        ({"messages": [{"role": "judge", "content": ""}]}, r"messages\[0\]: role = 'judge'"),
        ({"messages": [{"role": "assistant", "tool_calls": [{}]}]}, "each with a name"),
        ({"tools": [{"type": "web_search"}]}, "tools = .* cannot be used"),
        ({"tool_choice": "sometimes"}, "tool_choice = 'sometimes' cannot be used"),
        ({"grammar": "g", "response_format": {"type": "json_object"}}, "contradicts"),
        ({"chat_template_kwargs": {"top_k": 1}}, "chat_template_kwargs.top_k is not implemented"),
        (showing("data:image/png;base64,@@"), "not valid base64"),
        (showing("data:image/png;base64,AAAA"), "not a readable image"),
    ],
)
def test_a_bad_field_is_refused_by_name(fields, message):
    with pytest.raises(UsageError, match=message):
        parse_body({**HELLO, **fields})


def test_files_and_urls_are_read_only_when_allowed(tmp_path, monkeypatch):
    (tmp_path / "a.jpg").write_bytes(jpeg())
    with pytest.raises(UsageError, match="files are not read"):
        parse_body(showing(str(tmp_path / "a.jpg")), allow_urls=True)
    assert parse_body(showing(str(tmp_path / "a.jpg")), allow_files=True).images[0].read() == jpeg()
    monkeypatch.setattr("harness.cases.images._download", lambda url: jpeg())
    with pytest.raises(UsageError, match="not fetched"):
        parse_body(showing("http://example.invalid/a.jpg"), allow_files=True)
    assert parse_body(showing("http://example.invalid/a.jpg"), allow_urls=True).images


def test_a_pasted_ollama_body_names_what_other_engines_would_lose():
    message = {"role": "user", "content": "Hi", "images": [base64.b64encode(jpeg()).decode()]}
    options = {"num_ctx": 4096, "num_predict": -1, "repeat_penalty": "1.1"}
    request = parse_pasted({"messages": [message], "options": options})
    assert (request.images[0].read(), request.sampling.repetition_penalty) == (jpeg(), 1.1)
    assert request.written.uncarried == ("options.num_ctx",)


JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from(["", "user", "1"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["role", "content", "type", "text", "1"]), inner)
    ),
    max_leaves=5,
)
FIELDS = [*Sampling.model_fields, "messages", "stream_options", "top_logprobs", "prefill_step"]


@settings(max_examples=150, deadline=None)
@given(st.sampled_from(FIELDS), JSON)
def test_any_value_gives_a_request_or_an_error_that_names_its_field(field, value):
    try:
        outcome = parse_body({**HELLO, field: value}).model_dump_json()
    except UsageError as error:
        outcome = str(error)
    assert field in outcome or outcome.startswith('{"messages"')


@pytest.mark.parametrize("nest", ["options", "extra_body"])
@pytest.mark.parametrize("window", [0, "0"])
def test_an_empty_window_turns_the_penalty_off_wherever_it_is_written(nest, window):
    messages = [{"role": "user", "content": "Hi"}]
    body = {"messages": messages, nest: {"repeat_penalty": 2, "repeat_last_n": window}}
    assert parse_pasted(body).sampling.repetition_penalty == 1
