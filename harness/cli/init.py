"""`harness init`: the settings, a nox session and a CI workflow for another repository."""

import json
import re
import urllib.parse
from contextlib import chdir
from importlib.metadata import distribution
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from harness.cli.options import ENGINE_HELP, MODEL_HELP
from harness.core.cards import DEFAULT_MODEL
from harness.core.errors import UsageError
from harness.core.files import write_atomically
from harness.core.secrets import how_to_give
from harness.core.text import printable
from harness.engines.environments.git import commit_of, git
from harness.engines.registry import DEFAULT_ENGINE, find_setup, own_engine
from harness.engines.spec import specs

_TEMPLATES = Path(__file__).with_name("templates")


def init(
    folder: Annotated[Path, Argument(help="The repository's top folder.")] = Path(),
    engine: Annotated[
        str | None, Option(help=f"{ENGINE_HELP} [default: the repository's own, else mlx]")
    ] = None,
    model: Annotated[str | None, Option(help=f"{MODEL_HELP} [default: smolvlm-500m]")] = None,
    source: Annotated[
        str | None,
        Option(help="A git URL or path to install vlm-harness from. [default: as this copy was]"),
    ] = None,
) -> None:
    if not folder.is_dir():
        raise UsageError(f"The folder {folder} does not exist. Name a repository's top folder.")
    own = own_engine(folder)
    chosen, model = engine or own or DEFAULT_ENGINE, model or DEFAULT_MODEL
    is_own = own is not None and chosen.removesuffix("@.") in (own, f"{own}-server")
    chosen = f"{chosen.removesuffix('@.')}@." if is_own else chosen
    source = _installable(source) if source else _own_source()
    with chdir(folder):
        chosen = find_setup(chosen, model).engine
    noxfile = _noxfile(folder)
    command = "nox -s regress" if noxfile == "noxfile.py" else f"nox -f {noxfile} -s regress"
    # The harness builds a checkout's environment itself, and needs only its reference.
    spec, wanted, extras = specs().get(chosen), [], "[reference]" * is_own
    if spec and spec.extra:
        extras = f"[{spec.extra}]"
    elif spec and spec.package and not spec.package.foreign:
        wanted = [spec.package.name]
    quoted = {
        "ENGINE": chosen,
        "MODEL": model,
        "SOURCE": source,
        "EXTRAS": extras,
        "PACKAGES": wanted,
    }
    values = {name: json.dumps(value, ensure_ascii=False) for name, value in quoted.items()}
    values |= {"NOX": command, "NOXFILE": noxfile}
    files = {
        "harness.toml": "harness.toml.in",
        noxfile: "noxfile.py.in",
        ".github/workflows/vlm-harness.yml": "pull_request.yml.in" if is_own else "workflow.yml.in",
    }
    for name, template in files.items():
        path = folder / name
        if path.exists() or path.is_symlink():
            print(printable(f"kept   {path} (it exists)"))
            continue
        text = (_TEMPLATES / template).read_text(encoding="utf-8")
        write_atomically(path, re.sub(r"@([A-Z]+)@", lambda found: values[found[1]], text))
        print(printable(f"wrote  {path}"))
    print()
    if advice := how_to_give(chosen):
        print(f"The engine is written as {printable(chosen)}. {advice}")
        print("CI needs that too. If it is no secret, write it in its place in harness.toml.")
    if not (engine or own):
        print(f"Name your engine in harness.toml: it now tests the bundled one, {chosen}.")
    if not re.match(r"(git\+)?https?://", source):
        print(printable(f"CI cannot reach {source}. Set SOURCE in {noxfile} to a public git URL."))
    if is_own:
        print(f"The workflow gates each pull request. To try it: {command} -- --base main")
        print("Require its check 'not failed' first, and later 'judged' too.")
        print("Have git ignore reports/run/ and .nox/.")
        return
    print(f"Run '{command}', then 'harness accept reports/run'.")
    print("Commit the baseline, and have git ignore reports/run/ and .nox/.")


def _noxfile(folder: Path) -> str:
    """Another project's noxfile is left alone, and the session gets a file of its own."""
    usual = folder / "noxfile.py"
    is_free = not usual.exists() or (
        usual.is_file() and b"VLM_HARNESS_SOURCE" in usual.read_bytes()
    )
    return usual.name if is_free else "noxfile_harness.py"


def _installable(source: str) -> str:
    """A URL as pip wants it, or a full path."""
    if short := re.fullmatch(r"(\w+@[\w.-]+):(?!//)(.+)", source):
        return f"git+ssh://{short[1]}/{short[2]}"
    if "://" not in source:
        if not Path(source).expanduser().exists():
            raise UsageError(f"--source {source!r} is neither a git URL nor a path that exists.")
        return str(Path(source).expanduser().resolve())
    # The file will be committed, so a token in the URL must not go into it.
    source = re.sub(r"(?<=://)(?!git@)[^/]*@|\?[^#]*", "", source)
    is_ready = source.startswith(("git+", "file:")) or source.endswith((".whl", ".tar.gz", ".zip"))
    return source if is_ready else f"git+{source}"


def _own_source() -> str:
    """Where this copy was installed from, as its installer recorded it."""
    record = json.loads(distribution("vlm-harness").read_text("direct_url.json") or "{}")
    if "url" not in record:
        raise UsageError("Where this copy came from is not recorded. Give its git URL as --source.")
    if commit := record.get("vcs_info", {}).get("commit_id"):
        return _installable(f"git+{record['url']}@{commit}")
    url = urllib.parse.urlsplit(record["url"])
    if url.scheme != "file":
        return _installable(record["url"])
    path = urllib.parse.unquote(url.path)
    return _published(Path(path)) or path


def _published(clone: Path) -> str | None:
    """The clone's commit at its origin. A fork's pull request has neither variables nor keys."""
    if not (clone / ".git").exists():
        return None
    origin = git(clone, "remote", "get-url", "origin", check=False)
    found = re.fullmatch(r"(?:https://|ssh://\w+@|\w+@)([^/]+?)[:/]([^/@]+/[^@]+)", origin)
    if not (found and git(clone, "branch", "-r", "--contains", "HEAD", "origin/*", check=False)):
        return None
    return _installable(f"https://{found[1]}/{found[2]}@{commit_of(clone, 'HEAD')}")
