import base64
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import httpx
import openai
import pytest

from harness import stack
from harness.cases.codes import draw_code
from harness.checkpoints.weights import checkpoint
from harness.core.cards import find_card
from harness.core.errors import UsageError
from harness.core.request import Request, Sampling, prompt, system, user
from harness.stack.serve import listen
from harness.stack.serve.app import Policy, build_app

A, B, PAGE = draw_code("A"), draw_code("B"), draw_code("C", (850, 1100))
KEY = "open sesame"
HELLO = [{"role": "user", "content": "Hello"}]


def load(**options):
    return stack.load(checkpoint(find_card("tiny-idefics3")), dtype="float32", **options)


@contextmanager
def serving(model, policy):
    with listen.bind("127.0.0.1", 0) as listener:
        listener.listen()
        url, server = listen.address(listener), listen.server(build_app(model, "twin", policy))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            yield openai.OpenAI(base_url=url, api_key=KEY, max_retries=0)
        finally:
            server.should_exit = True
            thread.join()


@pytest.fixture(scope="module")
def cold():
    return load(prompt_cache=False)


@pytest.fixture(scope="module")
def served():
    return load()


@pytest.fixture(scope="module")
def client(served):
    with serving(served, Policy(api_key=KEY, max_request_bytes=1 << 20)) as client:
        yield client


@pytest.fixture(scope="module")
def http(client):
    root = str(client.base_url).removesuffix("/v1/")
    with httpx.Client(base_url=root, headers={"Authorization": f"Bearer {KEY}"}) as http:
        yield http


def turn(source, text="Read it."):
    if not isinstance(source, str):
        source = "data:image/png;base64," + base64.b64encode(source.read()).decode()
    parts = [{"type": "image_url", "image_url": {"url": source}}, {"type": "text", "text": text}]
    return {"role": "user", "content": parts}


def ask(client, messages, **values):
    return client.chat.completions.create(
        model="any", messages=messages, **{"max_tokens": 8, **values}
    )


def test_a_page_under_each_penalty(client, cold):
    texts = set()
    for sent, meant in [
        ({}, {}),
        ({"repetition_penalty": 5}, {}),
        ({"repetition_penalty": 5, "repetition_context_size": 1}, {"penalty_window": 1}),
        ({"repetition_penalty": 5, "penalize_prompt": True, "penalty_window": 0}, {}),
        ({"frequency_penalty": -2, "presence_penalty": -1}, {}),
    ]:
        answer = ask(client, [turn(PAGE)], max_tokens=32, temperature=0, extra_body=sent)
        meant = {name: sent[name] for name in sent if name in Sampling.model_fields} | meant
        expected = cold.generate(prompt(PAGE, "Read it.", max_tokens=32, **meant))
        assert answer.choices[0].message.content == expected.text
        texts.add(expected.text)
    assert len(texts) >= 3


def test_images_swapped_under_a_system_prompt_and_aliases(client, cold):
    values = {"temperature": 0.1, "max_tokens": 12, "stop": ["</s>"]}
    texts = []
    for alias, image in [("llava", A), ("gpt-4-vision-preview", B), ("llava", A)]:
        messages = [{"role": "system", "content": "Describe images."}, turn(image)]
        answer = client.chat.completions.create(model=alias, messages=messages, **values)
        turns = (system("Describe images."), user(image, "Read it."))
        texts.append(answer.choices[0].message.content)
        assert texts[-1] == cold.generate(Request(messages=turns, sampling=Sampling(**values))).text
    assert texts[0] != texts[1]
    assert answer.usage.prompt_tokens_details.cached_tokens == answer.usage.prompt_tokens - 1


def test_a_stream_equals_the_whole_answer(client):
    values = {"max_tokens": 30, "logprobs": True, "top_logprobs": 2, "temperature": 2, "seed": 3}
    whole = ask(client, HELLO, **values)
    [choice] = whole.choices
    *chunks, last = ask(
        client, HELLO, stream=True, stream_options={"include_usage": True}, **values
    )
    parts = [chunk.choices[0] for chunk in chunks]
    assert "".join(part.delta.content or "" for part in parts) == choice.message.content
    assert parts[-1].finish_reason == choice.finish_reason == "length"
    assert last.usage.total_tokens == whole.usage.prompt_tokens + 30
    tokens = [token for part in parts if part.logprobs for token in part.logprobs.content]
    assert [token.bytes for token in tokens] == [token.bytes for token in choice.logprobs.content]
    assert [len(token.top_logprobs) for token in tokens] == [2] * 30


def test_a_stop_string_ends_the_answer(client):
    text = ask(client, HELLO).choices[0].message.content
    [choice] = ask(client, HELLO, stop=text[4:8]).choices
    assert (choice.message.content, choice.finish_reason) == (text.partition(text[4:8])[0], "stop")


@pytest.mark.parametrize("stream", [True, False])
def test_an_abandoned_request_stops_and_harms_no_neighbour(
    client, cold, served, monkeypatch, stream
):
    ended, inner = threading.Event(), served.stream

    def watched(request):
        try:
            yield from inner(request)
        except GeneratorExit:
            if request.sampling.max_tokens > 100:
                ended.set()
            raise

    monkeypatch.setattr(served, "stream", watched)
    endless = {"max_tokens": 16_000, "logit_bias": dict.fromkeys(map(str, served.end_ids), -100)}
    running = ask(client, HELLO, stream=True, **endless) if stream else None
    jobs = list(enumerate([A, B, PAGE, A]))
    with ThreadPoolExecutor(5) as pool:
        impatient = None if stream else pool.submit(ask, client, HELLO, timeout=0.5, **endless)
        answers = [pool.submit(ask, client, [turn(i)], temperature=1, seed=s) for s, i in jobs]
    if stream:
        running.close()
    else:
        assert isinstance(impatient.exception(), openai.APITimeoutError)
    assert ended.wait(60)
    for (seed, image), answer in zip(jobs, answers, strict=True):
        alone = cold.generate(prompt(image, "Read it.", max_tokens=8, temperature=1, seed=seed))
        assert answer.result().choices[0].message.content == alone.text


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("body", "named"),
    [
        ({"top_p": 7}, "top_p"),
        ({"typical_p": 0.5}, "typical_p"),
        ({"n": 2}, "n = 2"),
        ({"logit_bias": {"99999": 1}}, "logit_bias"),
        ({"messages": [{"role": "user", "content": "z" * 20_000}]}, "context"),
        ({"messages": [turn("data:image/png;base64,AAAA")]}, "not a readable image"),
    ],
)
def test_a_bad_value_is_a_400_that_names_it(client, body, named, stream):
    with pytest.raises(openai.BadRequestError, match=named):
        ask(client, HELLO, stream=stream, extra_body=body)


def test_files_and_urls_are_read_only_when_allowed(client, cold, tmp_path):
    path = tmp_path / "card.png"
    path.write_bytes(A.read())
    url = f"{client.base_url}health"
    for source, message in [(str(path), "files are not read"), (url, "not fetched")]:
        with pytest.raises(openai.BadRequestError, match=message):
            ask(client, [turn(source)])
    with serving(cold, Policy(allow_files=True, allow_urls=True)) as allowing:
        assert ask(allowing, [turn(str(path))]).choices == ask(client, [turn(A)]).choices
        with pytest.raises(openai.BadRequestError, match="status"):  # what the URL holds
            ask(allowing, [turn(url)])


def test_the_key_guards_all_but_health(client, http):
    stranger = client.with_options(api_key="guess")
    for call in (stranger.models.list, lambda: ask(stranger, HELLO)):
        with pytest.raises(openai.AuthenticationError):
            call()
    assert http.get("/health", headers={"Authorization": ""}).json() == {"status": "ok"}
    assert [(m.id, m.owned_by) for m in client.models.list()] == [("twin", "vlm-harness")]


@pytest.mark.parametrize(
    ("content", "status"),
    [
        pytest.param(b'{"messages": [{"role": "user", "content": "x"}], "max_tokens": 1}', 200),
        pytest.param(b"{", 400),
        pytest.param(b"[]", 400),
        pytest.param(b"\xff\xfe\xfd", 400),
        pytest.param(b"[" * 100_000, 400, id="deep"),
        pytest.param(b" " * ((1 << 20) + 1), 413, id="large"),
    ],
)
def test_raw_bodies_on_the_route_without_v1(http, content, status):
    response = http.post("/chat/completions", content=content)
    assert response.status_code == status
    assert ("error" in response.json()) == (status != 200)


@pytest.mark.parametrize("stream", [False, True])
def test_a_crash_is_reported_and_the_server_goes_on(client, served, monkeypatch, stream):
    with monkeypatch.context() as patch:
        patch.setattr(served, "decode", lambda *_: 1 / 0)
        with pytest.raises(openai.APIError, match="ZeroDivisionError"):
            list(ask(client, HELLO, stream=stream))
    assert ask(client, HELLO).usage.completion_tokens == 8


def test_a_port_in_use_is_refused(client):
    with pytest.raises(UsageError, match="Choose another"):
        listen.bind("127.0.0.1", client.base_url.port)


def test_ctrl_c_ends_it_cleanly_where_mlx_compiles_as_on_a_mac():
    as_on_a_mac = (
        "import signal; signal.signal(signal.SIGINT, signal.default_int_handler);"
        "import harness.stack.kernels as kernels; kernels.ON_LINUX_CPU = False;"
        "import harness.cli; harness.cli.main()"
    )
    command = [sys.executable, "-c", as_on_a_mac, "serve", "--model=tiny-idefics3", "--port=0"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        url = server.stderr.readline().split()[-1]
        body = {"messages": HELLO, "max_tokens": 4}
        answered = httpx.post(f"{url}/chat/completions", json=body, timeout=120).is_success
        server.send_signal(signal.SIGINT)
        assert (answered, server.wait(60), server.stderr.read().strip()) == (True, 130, "")
