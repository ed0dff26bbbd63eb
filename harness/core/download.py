"""Checkpoints from the Hugging Face hub."""

import json
import re
from collections.abc import Callable
from pathlib import Path

from harness.core.errors import UnavailableError, UsageError
from harness.core.text import first_line

# Repositories often hold the same weights again as ONNX, GGUF or pickles, and in subfolders.
SETTINGS = ("*.json", "*.jinja", "*.model", "*.tiktoken", "merges.txt", "vocab.txt")
NEEDED = (*SETTINGS, "*.safetensors")


def download(repo: str, *, revision: str | None = None, code: bool = False) -> Path:
    """The snapshot's folder. A whole copy in the hub's cache is used with no network call.

    So an unpinned model does not change between a baseline and the runs compared with it.
    """
    folder = _download(repo, revision, NEEDED, _is_whole, code)
    if not _is_whole(folder):
        raise UnavailableError(
            f"{repo} has no config.json with whole safetensors weights, or its download was cut "
            "short. Try again, or name a repository that has them."
        )
    return folder


def download_settings(repo: str, *, revision: str | None = None, code: bool = False) -> Path:
    """The snapshot's config, tokenizer and processor files, without its weights."""

    def has_settings(folder: Path) -> bool:
        return all((folder / name).is_file() for name in ("config.json", "tokenizer_config.json"))

    return _download(repo, revision, SETTINGS, has_settings, code)


def download_files(repo: str, names: list[str], *, revision: str | None = None) -> list[Path]:
    """These files of one snapshot, with no network call if the hub's cache has them all."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    try:
        held = [try_to_load_from_cache(repo, name, revision=revision) for name in names]
        if all(isinstance(path, str) for path in held):
            return [Path(str(path)) for path in held]
        return [Path(hf_hub_download(repo, name, revision=revision)) for name in names]
    except Exception as error:  # the hub lets its HTTP client's own errors through
        source = f"{repo} at the revision {revision}" if revision else repo
        raise UnavailableError(
            f"Cannot download {names[0]} from {source}: {first_line(error).rstrip('.')}. Check the "
            "card's [gguf] table and the network, or give local files with --model and --mmproj."
        ) from error


def _download(
    repo: str,
    revision: str | None,
    patterns: tuple[str, ...],
    is_whole: Callable[[Path], bool],
    code: bool,
) -> Path:
    from huggingface_hub import snapshot_download
    from huggingface_hub.errors import HFValidationError

    def snapshot(*, offline: bool) -> Path:
        folder = snapshot_download(
            repo,
            revision=revision,
            allow_patterns=[*patterns, *["*.py"] * code],
            ignore_patterns=["*/*"],
            local_files_only=offline,
        )
        return Path(str(folder))

    try:
        if is_whole(folder := snapshot(offline=True)) and not (code and _lacks_code(folder)):
            return folder
    except HFValidationError as error:
        raise UsageError(f"{repo!r} is neither a folder nor a hub id. Check it.") from error
    except OSError:
        pass  # not in the cache
    try:
        return snapshot(offline=False)
    except Exception as error:  # the hub lets its HTTP client's own errors through
        reason = first_line(error) or type(error).__name__
        raise UnavailableError(
            f"Cannot download {repo}: {reason.rstrip('.')}. Check the name, the network and, "
            "for a gated model, `hf auth login`; or name a local folder."
        ) from error


def _lacks_code(folder: Path) -> bool:
    """As a copy does that was fetched before its code was trusted."""
    classes = json.loads((folder / "config.json").read_bytes()).get("auto_map") or {}
    modules = (str(name).partition(".")[0] for name in classes.values() if "--" not in str(name))
    return not all(
        (folder / f"{module}.py").is_file() for module in modules if module.isidentifier()
    )


def _is_whole(folder: Path) -> bool:
    if not (folder / "config.json").is_file():
        return False
    present = {path.name for path in folder.glob("*.safetensors") if path.is_file()}
    index = folder / "model.safetensors.index.json"
    listed = set(json.loads(index.read_bytes())["weight_map"].values()) if index.is_file() else None
    if listed and listed & present and "model.safetensors" not in present:
        return listed <= present
    # Converted checkpoints often keep the index of the shards that they were made from. Engines
    # ignore it, so go by the shards' own numbers.
    totals = [found[1] for name in present if (found := re.search(r"-of-(\d+)\.", name))]
    return bool(present) and all(totals.count(total) >= int(total) for total in totals)
