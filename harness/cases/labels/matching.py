"""Which image a box file or an XML file in a folder tree belongs to."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path

from harness.cases.labels import pages
from harness.cases.paths import comparable, stem
from harness.cases.problems import Problems


def label_name(path: Path) -> str:
    """The name of the image that a label file is named after. ICDAR puts gt_ in front."""
    name = re.sub(r"(?i)(?:_res)?\.json$|\.(?:csv|tsv|hocr|html|box)$", "", path.name)
    return re.sub(r"(?i)^(?:gt|res)_|[._]gt$", "", stem(name))


def match(pictures: list[Path], files: list[Path], problems: Problems) -> dict[Path, Path]:
    """The label file of each picture. The two must be nearer to each other than to any rival."""
    by_name = defaultdict(list)
    for picture in pictures:
        by_name[comparable(stem(picture.name))].append(picture)
    offers = defaultdict(list)
    for path in files:
        with problems.at(path):
            names = [stem(path.name), label_name(path)]
            named = [one for name in names for one in by_name.get(comparable(name), [])]
            if pages.is_xml_page(path):
                named = named or by_name.get(comparable(stem(pages.read_page(path).image)), [])
            elif not (named and path.suffix.lower() in pages.SUFFIXES and pages.is_box_file(path)):
                continue
            if nearest := _best(set(named), partial(_nearness, path)):
                offers[nearest].append(path)
    chosen = {one: _best(paths, partial(_merit, one)) for one, paths in offers.items()}
    return {picture: path for picture, path in chosen.items() if path}


def _best(paths: Iterable[Path], merit: Callable[[Path], tuple[int, ...]]) -> Path | None:
    best = sorted(paths, key=merit, reverse=True)[:2]
    return best[0] if best and len(set(map(merit, best))) == len(best) else None


def _nearness(one: Path, other: Path) -> tuple[int, ...]:
    shared = len(set(one.parents) & set(other.parents))
    return shared, one.parent == other.parent


def _merit(picture: Path, label: Path) -> tuple[int, ...]:
    """A workspace may also hold an engine's output, and the same truth as PAGE and as ALTO."""
    words = re.findall(r"[a-z]+", f"{label.parent.name} {label.name}".lower())
    return *_nearness(picture, label), "gt" in words, "alto" not in words
