from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from harness.judge.edits import distance, prefix_distances

TEXTS = st.text("abc春", max_size=90)


@given(TEXTS, TEXTS)
def test_distances_are_those_of_rapidfuzz(text, passage):
    wanted = [Levenshtein.distance(text[:end], passage) for end in range(len(text) + 1)]
    assert prefix_distances(text, passage) == wanted
    assert distance(text, passage) == wanted[-1]


@given(*[st.text("ab春", max_size=12)] * 2)
def test_a_search_finds_the_best_stretch_that_ends_at_each_place(text, passage):
    wanted = [
        min(Levenshtein.distance(text[start:end], passage) for start in range(end + 1))
        for end in range(len(text) + 1)
    ]
    assert prefix_distances(text, passage, anywhere=True) == wanted
