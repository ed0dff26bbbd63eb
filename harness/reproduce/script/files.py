"""How a standalone script finds its model and images."""

from __future__ import annotations

from pathlib import Path

from harness.claims.judge import Json

HERE = Path(__file__).resolve().parent


def model_files(model: Json) -> Json:
    """The paths of the weights, or of the two GGUF files. Relative ones start at this script."""
    found: Json = {}
    for name in ("weights", "gguf", "mmproj"):
        if name in model:
            path = HERE / Path(model[name]).expanduser()
            if not path.exists():
                raise FileNotFoundError(
                    f"{path} is missing. The top of this script says how to get it."
                )
            found[name] = str(path.resolve())
    return found
