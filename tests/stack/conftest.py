import pytest

from harness import stack
from harness.checkpoints.weights import checkpoint
from harness.core.cards import find_card


@pytest.fixture(scope="session")
def twin_folder():
    return checkpoint(find_card("tiny-idefics3"))


@pytest.fixture(scope="session")
def cold(twin_folder):
    """The twin with no prompt cache."""
    return stack.load(twin_folder, dtype="float32", prompt_cache=False)
