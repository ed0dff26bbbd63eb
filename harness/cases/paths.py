"""Finding files by names that were written on another system."""

import unicodedata
from pathlib import Path, PurePosixPath

from harness.cases import documents
from harness.core.errors import UsageError

TEXT_SUFFIXES = (".gt.txt", ".txt", ".md")  # the most telling first
_XML = (".gt.page.xml", ".gt.alto.xml", ".page.xml", ".alto.xml", ".gt.xml", ".xml")
_STAGES = (".bin", ".nrm", ".raw", ".dew")  # as in tesstrain's NAME.bin.png


def comparable(name: str) -> str:
    """A name as Windows and macOS compare it."""
    return unicodedata.normalize("NFC", name).casefold()


def stem(file_name: str) -> str:
    """A file's name without its folders and its image or text endings."""
    name = PurePosixPath(file_name.replace("\\", "/")).name
    outer = (*TEXT_SUFFIXES, *_XML, *documents.SUFFIXES)
    for endings in (outer, (*_STAGES, *documents.SUFFIXES)):
        ending = next((ending for ending in endings if name.lower().endswith(ending)), None)
        if ending is None or len(name) == len(ending):
            break
        name = name[: -len(ending)]
    # A name that is not UTF-8 could not be saved in a run.
    return unicodedata.normalize("NFC", name.encode(errors="replace").decode())


def is_image_name(cell: object) -> bool:
    """Whether a cell names an image file, or lists some."""
    if isinstance(cell, list) and cell:
        cell = cell[0]
    return isinstance(cell, str) and cell.strip("\"'[] ").lower().endswith(documents.SUFFIXES)


def listing(folder: Path) -> list[Path]:
    """A folder's entries in order, without those that systems and editors leave behind."""
    return sorted(
        path for path in folder.iterdir() if not path.name.startswith((".", "~$", "__MACOSX"))
    )


def text_files(files: list[Path]) -> dict[str, Path]:
    """Text files by comparable stem. NAME.gt.txt wins over NAME.txt, and that over NAME.md."""
    return {
        comparable(stem(path.name)): path
        for suffix in reversed(TEXT_SUFFIXES)
        for path in files
        if path.name.lower().endswith(suffix)
    }


class Finder:
    """Resolves the paths in one table."""

    def __init__(self, table: Path) -> None:
        folder = table.parent
        self._folders = [folder, folder / "images", folder / "pdfs", folder / table.stem]
        self._above = [comparable(part) for part in folder.resolve().parts]
        # PPOCRLabel writes the name that the folder had at the time.
        self._may_be_renamed = table.name == "Label.txt"
        self._listings: dict[Path, dict[str, list[Path]]] = {}

    def find(self, written: str) -> Path:
        path = PurePosixPath(written.replace("\\", "/").strip('"'))
        if written.startswith("~/"):
            path = PurePosixPath(Path(path).expanduser())
        tails = [path.parts]
        if path.is_absolute() or written[1:2] == ":":
            # A full path from another machine: its end may still lie beside the table.
            tails += [path.parts[start:] for start in range(1, len(path.parts))]
        # Paths are often written from a folder above the table's own.
        tails += [
            path.parts[start:]
            for start in range(1, min(len(path.parts), len(self._above)))
            if [*map(comparable, path.parts[:start])] == self._above[-start:]
            or (start == 1 and self._may_be_renamed)
        ]
        for parts in tails:
            for folder in self._folders:
                if found := self._walk(folder, parts):
                    return found
        raise UsageError(
            f"The file {written!r:.200} does not exist. Paths are relative to the table's folder."
        )

    def _walk(self, place: Path, parts: tuple[str, ...]) -> Path | None:
        if any(len(part.encode(errors="replace")) > 255 for part in parts):
            return None
        for part in parts:
            if (place / part).exists():
                place /= part
            elif len(alike := self._entries(place).get(comparable(part), [])) == 1:
                place = alike[0]
            else:
                return None
        return place if place.is_file() else None

    def _entries(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._listings:
            entries = self._listings[folder] = {}
            for path in folder.iterdir() if folder.is_dir() else ():
                entries.setdefault(comparable(path.name), []).append(path)
        return self._listings[folder]
