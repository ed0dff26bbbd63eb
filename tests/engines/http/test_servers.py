"""Other people's servers, really started, on a twin."""

import pytest

from harness.cases.codes import draw_code
from harness.core.errors import UsageError
from harness.core.request import Request, Sampling, assistant, system, user
from harness.engines.driver import Driver
from harness.engines.llama_cpp import server as llama_server
from harness.engines.registry import find_setup

CHAT = Request(
    messages=(
        system("Be brief."),
        user("Hi"),
        assistant("Hello"),
        user(draw_code("A"), "Read it."),
    ),
    sampling=Sampling(max_tokens=6),
)


@pytest.mark.parametrize(
    ("engine", "dialect"),
    [
        ("llama-cpp-server", "llama-cpp-python"),
        pytest.param("mlx-vlm-server@0.8.6", "mlx-vlm", marks=pytest.mark.releases),
    ],
)
def test_a_server_answers_whole_and_streamed_and_takes_its_penalty(engine, dialect):
    with Driver(find_setup(engine, "tiny-idefics3")) as driver:
        whole = driver.ask(CHAT.replace(logprobs=3)).answer
        streamed = driver.ask(CHAT.replace(stream=True)).answer
        penalised = driver.ask(CHAT.sampled(repetition_penalty=0.02)).answer
        info = driver.info
    assert (whole.completion_tokens, whole.finish_reason) == (6, "length")
    assert whole.steps[0].top[0].text == whole.steps[0].chosen.text
    assert whole.text.strip() == streamed.text.strip() != penalised.text.strip()
    assert info.wire.dialect == dialect
    assert dialect in info.versions
    assert not any("open to other machines" in note for note in info.notes)


def test_llama_server_is_found_in_a_build_folder_and_given_its_flags(tmp_path):
    engine = f"llama-server@{tmp_path}"
    setup = find_setup(engine, "tiny-idefics3", options={"ctx_size": 512, "-fa": "on"})
    with pytest.raises(UsageError, match="holds no llama-server"):
        llama_server.recipe(setup)
    binary = tmp_path / "build" / "bin" / "llama-server"
    binary.parent.mkdir(parents=True)
    binary.touch(0o755)
    program, *words = llama_server.recipe(setup).arguments(1234)
    given = dict(zip(words[::2], words[1::2], strict=True))
    expected = {"--ctx-size": "512", "-fa": "on", "--host": "127.0.0.1", "--port": "1234"}
    assert program == str(binary)
    assert expected.items() <= given.items()
