import json

import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st
from tokenizers import decoders, models, pre_tokenizers

from harness.core.checkpoint import Checkpoint
from harness.stack.tokenizer import Tokenizer
from harness.stack.transcript import Transcript


@pytest.fixture(scope="module", params=["byte-level", "sentencepiece"])
def tokenizer(request, tmp_path_factory):
    if request.param == "byte-level":
        pieces = sorted(pre_tokenizers.ByteLevel.alphabet())
        backend = tokenizers.Tokenizer(models.BPE({p: i for i, p in enumerate(pieces)}, []))
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
        backend.decoder = decoders.ByteLevel()
    else:
        pieces = [*(f"<0x{byte:02X}>" for byte in range(256)), "a", "b", "▁"]
        vocabulary = {piece: index for index, piece in enumerate(pieces)}
        backend = tokenizers.Tokenizer(models.BPE(vocabulary, [], byte_fallback=True))
        steps = [decoders.Replace("▁", " "), decoders.ByteFallback(), decoders.Fuse()]
        backend.decoder = decoders.Sequence([*steps, decoders.Strip(" ", 1, 0)])
    backend.add_special_tokens(["<s>"])
    folder = tmp_path_factory.mktemp("tokenizer")
    backend.save(str(folder / "tokenizer.json"))
    config = {"tokenizer_class": "PreTrainedTokenizerFast"}
    (folder / "tokenizer_config.json").write_text(json.dumps(config))
    return Tokenizer(Checkpoint(folder))


def released(tokenizer, ids, stops=()):
    transcript, parts = Transcript(tokenizer, stops), []
    for count in range(1, len(ids) + 1):
        parts.append(transcript.advance(ids[:count], final=count == len(ids)))
        if transcript.stopped:
            break
    return parts


@settings(max_examples=150, deadline=None)
@given(data=st.data())
def test_any_tokens_stream_to_their_decoding(tokenizer, data):
    alphabet = [*tokenizer.encode("ab é東🙂▁<s>"), 9999]
    ids = data.draw(st.lists(st.sampled_from(alphabet), max_size=12))
    assert "".join(released(tokenizer, ids)) == tokenizer.decode(ids)


@settings(max_examples=100, deadline=None)
@given(text=st.text("abé東", max_size=10), stop=st.text("abé東", min_size=1, max_size=3))
def test_the_text_ends_just_before_its_stop_string(tokenizer, text, stop):
    parts = released(tokenizer, tokenizer.encode(text), [stop])
    assert "".join(parts) == text.partition(stop)[0]


def test_text_is_held_only_while_it_may_become_a_stop_string(tokenizer):
    assert released(tokenizer, tokenizer.encode("baaba"), ["abb"]) == ["b", "", "a", "", "aba"]


def test_token_bytes_join_into_the_text(tokenizer):
    text = "aé東🙂\xad"
    assert b"".join(map(tokenizer.utf8, tokenizer.encode(text))) == text.encode()
