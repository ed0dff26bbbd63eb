"""--against-model: a copy of a checkpoint, judged by its source."""

from pathlib import Path

import mlx.core as mx
import pytest

from harness.checkpoints.weights import checkpoint
from harness.core.cards import find_card
from harness.core.errors import UsageError
from harness.engines.registry import find_setup
from harness.jobs.run.references import reference_for
from harness.jobs.run.store import load_run
from tests.jobs.audit.copies import Folder

TWIN = "tiny-idefics3"


def test_a_corrupted_4_bit_copy_fails_and_the_honest_one_passes(command):
    copy = Folder(checkpoint(find_card(TWIN)), Path("copy")).quantise(4)
    asked = ("--model", "copy", "--check", "crosscheck/two-images", "--against", "mlx")
    status, printed = command("run", *asked, "--against-model", TWIN)
    assert status == 0, printed
    [tested] = load_run(Path("reports/run")).tested
    assert (tested.info.precision, tested.reference_info.precision) == ("4bit", "float32")
    copy.tensor("self_attn.o_proj.weight", lambda packed: mx.roll(packed, 1, axis=0))
    status, printed = command("run", *asked, "--against-model", TWIN)
    assert (status, "mean KL" in printed) == (1, True), printed


def test_the_source_sizes_images_as_the_copy_does(tmp_path):
    copy = find_setup("mlx", str(tmp_path))
    assert reference_for(copy, "mlx", model="smolvlm-500m").card.longest_edge is None
    sized = copy.replace(card=copy.card.replace(longest_edge=1024))
    assert reference_for(sized, "mlx", model="smolvlm-500m").card.longest_edge == 1024


def test_a_server_gets_a_reference_only_with_a_model_for_it():
    server = find_setup("http://127.0.0.1:8080/v1", "mine")
    assert reference_for(server, None) is None
    assert reference_for(server, None, model=TWIN).card == find_card(TWIN)
    with pytest.raises(UsageError, match="leaves nothing to run"):
        reference_for(server, "none", model=TWIN)
