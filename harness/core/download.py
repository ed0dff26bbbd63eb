"""Checkpoints from the Hugging Face hub."""

import json
from pathlib import Path

from harness.core.errors import UnavailableError, UsageError
from harness.core.text import first_line

# Repositories often hold the same weights again as ONNX, GGUF or pickles, and in subfolders.
NEEDED = ("*.json", "*.safetensors", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")


def download(repo: str, *, revision: str | None = None, code: bool = False) -> Path:
    """The snapshot's folder. A whole copy in the hub's cache is used with no network call.

    So an unpinned model does not change between a baseline and the runs compared with it.
    """
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    def snapshot(*, offline: bool) -> Path:
        folder = snapshot_download(
            repo,
            revision=revision,
            allow_patterns=[*NEEDED, "*.py"] if code else list(NEEDED),
            ignore_patterns=["*/*"],
            local_files_only=offline,
        )
        return Path(str(folder))

    try:
        if _is_whole(folder := snapshot(offline=True)):
            return folder
    except HFValidationError as error:
        raise UsageError(f"{repo!r} is neither a folder nor a hub id. Check it.") from error
    except OSError:
        pass  # not in the cache
    try:
        folder = snapshot(offline=False)
    except Exception as error:  # the hub lets its HTTP client's own errors through
        reason = first_line(error) or type(error).__name__
        raise UnavailableError(
            f"Cannot download {repo}: {reason.rstrip('.')}. Check the name, the network and, "
            "for a gated model, `hf auth login`; or name a local folder."
        ) from error
    if not _is_whole(folder):
        raise UnavailableError(
            f"{repo} has no config.json with whole safetensors weights, or its download was cut "
            "short. Try again, or name a repository that has them."
        )
    return folder


def _is_whole(folder: Path) -> bool:
    if not (folder / "config.json").is_file():
        return False
    index = folder / "model.safetensors.index.json"
    if index.is_file() and not (folder / "model.safetensors").is_file():
        shards = set(json.loads(index.read_bytes())["weight_map"].values())
        return all((folder / shard).is_file() for shard in shards)
    return any(folder.glob("*.safetensors"))
