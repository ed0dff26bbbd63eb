from hypothesis import given
from hypothesis import strategies as st
from rapidfuzz.distance import Levenshtein

from harness.core.edits import distance, prefix_distances

TEXTS = st.text("abc春", max_size=90)


@given(TEXTS, TEXTS)
def test_distances_are_those_of_rapidfuzz(text, passage):
    wanted = [Levenshtein.distance(text[:end], passage) for end in range(len(text) + 1)]
    assert prefix_distances(text, passage) == wanted
    assert distance(text, passage) == wanted[-1]
