"""A twin whose answer ignored its input would make every test on it pass."""

import itertools

import numpy as np
import PIL.Image
import PIL.ImageDraw
import pytest

from harness.cases.codes import LABELS, draw_code
from harness.cases.images import png
from harness.checkpoints.twins import RECIPES
from harness.core.request import Request, Sampling, assistant, prompt, system, user
from tests.stack.families.twins import QUESTION, loaded

# The Mistral and Phi-3 twins have LLaVA's weights under other names.
pytestmark = pytest.mark.parametrize(
    "recipe", [recipe for recipe in RECIPES if recipe not in ("llava-mistral", "llava-phi3")]
)
CARDS = {label: draw_code(label, (128, 128)) for label in LABELS}
ASK = prompt(CARDS["A"], QUESTION, max_tokens=24)


def all_differ(model, requests):
    """Reads only as far as it must."""
    texts = [""] * len(requests)
    for chunks in zip(*(model.stream(request) for request in requests), strict=True):
        texts = [text + chunk.text for text, chunk in zip(texts, chunks, strict=True)]
        if not any(a.startswith(b) for a, b in itertools.permutations(texts, 2)):
            return True
    return False


def test_every_code_card_gets_an_answer_of_its_own(recipe):
    requests = [prompt(draw_code(label), QUESTION, max_tokens=8) for label in LABELS]
    assert all_differ(loaded(recipe), requests)


def test_ink_on_white_paper_changes_the_answer(recipe):
    def page(word):
        image = PIL.Image.new("RGB", (256, 256), "white")
        PIL.ImageDraw.Draw(image).text((30, 100), word, "black", font_size=50)
        return prompt(png(image), QUESTION, max_tokens=24)

    assert all_differ(loaded(recipe), [page(word) for word in ("", "TIGER", "PIANO")])


def test_positions_change_the_answer(recipe, monkeypatch):
    model = loaded(recipe)
    before, positions = model.generate(ASK).text, model.positions

    def with_a_gap(prompt):
        return positions(prompt) + (np.arange(len(prompt.ids)) > prompt.slots[0][-1])

    monkeypatch.setattr(model, "positions", with_a_gap)
    assert model.generate(ASK).text != before


def test_every_part_of_every_turn_changes_the_answer(recipe):
    parts = ["Be brief.", CARDS["A"], "Name it.", "A tiger.", CARDS["B"], "And this?"]
    others = ["Use verse.", CARDS["G"], "Count up.", "Twelve.", CARDS["H"], "Why not?"]

    def conversation(rules, first, question, answer, second, last):
        turns = (system(rules), user(first, question), assistant(answer), user(second, last))
        return Request(messages=turns, sampling=Sampling(max_tokens=24))

    edits = [[*parts[:n], other, *parts[n + 1 :]] for n, other in enumerate(others)]
    assert all_differ(loaded(recipe), [conversation(*each) for each in (parts, *edits)])


def test_a_phrase_far_back_changes_the_answer(recipe):
    filler = " Some filler goes here, number one." * 12
    phrases = ("My pet: a black cat.", "Our dog is named Bo.")
    assert all_differ(loaded(recipe), [prompt(each + filler, max_tokens=32) for each in phrases])


def test_a_mild_penalty_changes_the_answer(recipe):
    assert all_differ(loaded(recipe), [ASK, ASK.sampled(repetition_penalty=1.3)])


def test_an_answer_is_printable_and_revisits_tokens_without_collapsing(recipe):
    model = loaded(recipe)
    answer = model.generate(ASK.sampled(max_tokens=32))
    assert answer.finish_reason == "length"
    assert not set(answer.token_ids) & model.tokenizer.special_ids
    assert answer.text.isprintable()
    assert "\ufffd" not in answer.text[:-2]
    assert 6 <= len(set(answer.token_ids[:24])) < 24


def test_some_characters_are_split_across_tokens(recipe):
    requests = (prompt(card, QUESTION, max_tokens=48) for card in CARDS.values())
    chunks = (chunk.text for request in requests for chunk in loaded(recipe).stream(request))
    # No token holds a whole one of these.
    assert any(set(text) & set("éüñå€") for text in chunks)
