"""Many processors have a part for video, which cannot be built without torchvision."""

import subprocess
import sys

from harness.checkpoints.twins.generic import generic_twin

_PREPARE = """
import pathlib, sys
if sys.argv[1] == "without":
    sys.modules["torchvision"] = None
from harness.cases.codes import draw_code
from harness.engines.transformers import inputs
parts = [{"kind": "image", "data": draw_code("A").read()}, "Read it."]
request = {"messages": [{"role": "user", "parts": parts}], "longest_edge": None}
for folder in sys.argv[2:]:
    notes = []
    processor = inputs.load_processor(pathlib.Path(folder), {}, {"backend": "pil"}, notes)
    made = inputs.prepare(processor, inputs.render(processor, request), request)
    assert bool(notes) == (sys.argv[1] == "without")
    print(made["input_ids"].tolist(), made["pixel_values"].sum())
"""


def test_a_processor_gives_the_same_inputs_without_its_video_part():
    folders = [generic_twin(f"twin:{name}") for name in ("smolvlm", "qwen3_vl", "glm4v")]
    whole, partial = (
        subprocess.check_output([sys.executable, "-c", _PREPARE, how, *folders], text=True)
        for how in ("with", "without")
    )
    assert partial == whole
    assert whole.count("tensor") == len(folders)
