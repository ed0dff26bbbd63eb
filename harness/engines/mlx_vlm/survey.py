"""Writes what an mlx-vlm release needs in order to prepare a model's inputs, as JSON.

survey OUT FOLDER TRUST_REMOTE_CODE
"""

import json
import sys
import traceback
from pathlib import Path


def survey(folder: str, trust_remote_code: bool) -> dict[str, object]:
    failure, of_others = (
        "",
        {name for name in sys.modules if name.startswith("transformers.models.")},
    )
    try:
        import mlx_vlm
        import PIL.Image

        model, processor = mlx_vlm.load(folder, lazy=True, trust_remote_code=trust_remote_code)
        mlx_vlm.utils.prepare_inputs(
            processor,
            images=[PIL.Image.new("RGB", (64, 64))],
            prompts=mlx_vlm.apply_chat_template(processor, model.config, "?", num_images=1),
            image_token_index=getattr(model.config, "image_token_index", None),
        )
    except Exception:
        failure = traceback.format_exc()
    # MLX's libraries may start threads as they are imported, and threads do not survive a fork.
    libraries = [
        name
        for name in sys.modules
        if not name.startswith(("_", "mlx_", "cython_", "transformers_modules"))
        and (name.count(".") <= 1 or name.startswith("transformers."))
        and name.partition(".")[0] not in (*sys.stdlib_module_names, "harness")
        and (name not in of_others or ".auto" in name)
    ]
    return {"failure": failure, "libraries": libraries}


if __name__ == "__main__":
    Path(sys.argv[1]).write_text(json.dumps(survey(sys.argv[2], sys.argv[3] == "True")))
