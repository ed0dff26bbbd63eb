"""A package's releases and their dates, from the package index that the user has configured."""

import contextlib
import io
import os
import re
import subprocess
import sys
import tarfile
import tomllib
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from pathlib import Path
from urllib.parse import urljoin

from packaging.utils import parse_sdist_filename, parse_wheel_filename
from packaging.version import InvalidVersion, Version

from harness.core.errors import UnavailableError, UsageError
from harness.core.files import cached
from harness.core.record import digest
from harness.core.secrets import hidden
from harness.core.text import first_line


@dataclass(frozen=True)
class Release:
    version: str
    date: datetime | None  # of its first file; None where the index gives no dates
    yanked: bool = False


def releases(package: str) -> list[Release]:
    """Oldest first, without pre-releases and yanked ones."""
    listed = _listed(index_url(), package)
    return [r for r in listed if not r.yanked and not Version(r.version).is_prerelease]


def find_release(package: str, version: str) -> Release:
    usable = releases(package)
    try:
        wanted = Version(version)
    except InvalidVersion:
        near = usable[-3:]
    else:
        for release in _listed(index_url(), package):
            if Version(release.version) == wanted:
                return release
        place = sum(Version(release.version) < wanted for release in usable)
        near = usable[max(place - 2, 0) : place + 2]
    raise UsageError(
        f"{package} has no release {version!r}. "
        f"The nearest are {', '.join(release.version for release in near)}."
    )


def source_files(package: str, version: str, pattern: str) -> Path:
    """A cached folder with those files of a release's source archive that match `pattern`."""
    import httpx

    def unpack(folder: Path) -> None:
        files = _files(index_url(), package)
        url = next((file[3] for file in files if file[0].endswith(f"-{version}.tar.gz")), "")
        try:
            data = httpx.get(url, follow_redirects=True, timeout=60).raise_for_status().content
            with tarfile.open(fileobj=io.BytesIO(data)) as archive:
                wanted = [member for member in archive if re.search(pattern, member.name)]
                archive.extractall(folder, wanted, filter="data")
        except (httpx.HTTPError, tarfile.TarError) as error:
            cause = first_line(hidden(str(error), index_url())).rstrip(".")
            raise UnavailableError(
                f"Cannot get the source of {package} {version}: {cause}. Check the network."
            ) from error

    return cached("environments", f"source-{package}-{version}-{digest(pattern)}", unpack)


def uv() -> str:
    from uv import find_uv_bin

    return find_uv_bin()


def index_url() -> str:
    return configured_index() or _default_index()


def configured_index() -> str | None:
    """Variables come before files, and uv's before pip's."""
    for name in ("UV_DEFAULT_INDEX", "UV_INDEX_URL", "PIP_INDEX_URL"):
        if value := os.environ.get(name):
            return re.sub(r"^[\w-]+=", "", value)  # uv allows NAME=URL
    return _uv_index() or _pip_index(tuple(os.environ.items()))


def _uv_index() -> str | None:
    # uv has no command for this. Its --show-settings prints a debugging dump, without passwords.
    here = Path.cwd()
    files = [f / name for f in (here, *here.parents) for name in ("uv.toml", "pyproject.toml")]
    homes = [os.environ.get("XDG_CONFIG_HOME") or Path.home() / ".config"]
    homes += [*(os.environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":"), "/etc"]
    files += [Path(home, "uv", "uv.toml") for home in homes]
    chosen = os.environ.get("UV_CONFIG_FILE")
    for path in [Path(chosen)] if chosen else files:
        with contextlib.suppress(OSError, ValueError):
            settings = tomllib.loads(path.read_text())
            if path.name == "pyproject.toml":
                settings = settings.get("tool", {}).get("uv", {})
            urls = [settings.get("pip", {}).get("index-url"), settings.get("index-url")]
            urls += [
                entry.get("url") for entry in settings.get("index", []) if entry.get("default")
            ]
            if url := next(filter(None, urls), None):
                return str(url)
    return None


@cache
def _pip_index(variables: tuple[tuple[str, str], ...]) -> str | None:
    command = [sys.executable, "-P", "-m", "pip", "config", "list"]
    listed = subprocess.run(command, capture_output=True, text=True, env=dict(variables)).stdout
    urls = dict(re.findall(r"^(\w+)\.index-url='(.+)'$", listed, re.MULTILINE))
    return urls.get("install") or urls.get("global")


@cache
def _default_index() -> str:
    usage = subprocess.run([uv(), "pip", "install", "--help"], capture_output=True, text=True)
    if found := re.search(r"--default-index.*?(https://[^\s>)]+)", usage.stdout, re.DOTALL):
        return found[1]
    raise UnavailableError("uv does not name its package index. Set UV_DEFAULT_INDEX to yours.")


@cache
def _listed(index: str, package: str) -> list[Release]:
    files: dict[Version, list[tuple[datetime | None, bool]]] = {}
    for name, uploaded, yanked, _ in _files(index, package):
        with contextlib.suppress(ValueError):  # eggs and installers
            parse = parse_wheel_filename if name.endswith(".whl") else parse_sdist_filename
            date = datetime.fromisoformat(uploaded) if uploaded else None
            files.setdefault(parse(name)[1], []).append((date, yanked))
    if not files:
        raise UsageError(f"The package index has no package {package!r}. Check the name.")
    return [
        Release(
            version=str(version),
            date=min((date for date, _ in found if date), default=None),
            yanked=all(yanked for _, yanked in found),
        )
        for version, found in sorted(files.items())
    ]


def _files(index: str, package: str) -> list[tuple[str, str | None, bool, str]]:
    """Each file's name, upload time, whether it is yanked, and its address."""
    import httpx

    try:
        reply = httpx.get(
            f"{index.rstrip('/')}/{package}/",
            headers={"Accept": "application/vnd.pypi.simple.v1+json, text/html;q=0.1"},
            follow_redirects=True,
            timeout=60,
        )
        if reply.status_code == httpx.codes.NOT_FOUND:
            return []
        page = str(reply.raise_for_status().url)
        if "json" in reply.headers.get("content-type", ""):
            listed = reply.json()["files"]
            return [
                (
                    f["filename"],
                    f.get("upload-time"),
                    bool(f.get("yanked")),
                    urljoin(page, f["url"]),
                )
                for f in listed
            ]
    except (httpx.HTTPError, httpx.InvalidURL, ValueError, KeyError) as error:
        reason = first_line(hidden(str(error), index)).rstrip(".")
        raise UnavailableError(
            f"Cannot list the releases of {package} at {hidden(index, index)}: {reason}. "
            "Check the network, or set UV_DEFAULT_INDEX to an index that you can reach."
        ) from error
    links = re.findall(r"<a\b(?=[^>]*href=.([^\"'#]*)|)([^>]*)>\s*([^<\s]+)", reply.text)
    return [(name, None, "data-yanked" in rest, urljoin(page, url)) for url, rest, name in links]
