"""References and hypotheses that were saved earlier, matched with each other."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

from harness.cases import limits
from harness.cases.columns import FORMS, Columns, Names, structure
from harness.cases.paths import comparable, stem
from harness.cases.problems import Problems
from harness.cases.saved_texts import Side, Text
from harness.core.errors import UsageError


@dataclass(frozen=True)
class Pair:
    name: str
    references: tuple[str, ...]  # the accepted answers
    hypothesis: str

    def __post_init__(self) -> None:
        if min(sum(map(len, self.references)), len(self.hypothesis)) > limits.MAX_ALIGNED:
            raise UsageError(
                f"Both texts of {self.name!r} are over the limit of {limits.MAX_ALIGNED:,} "
                "characters. Score them page by page."
            )


def read_pairs(
    reference: Path, hypothesis: Path, *, columns: Mapping[str, str] | None = None
) -> list[Pair]:
    """Two files; or folders and tables, matched by name, or by order where rows have no names."""
    problems, same = Problems(), reference.resolve() == hypothesis.resolve()

    def side(role: str, others: tuple[str, ...]) -> Side:
        # A header that was named for the other side need not be in this table.
        named = {r: header for r, header in (columns or {}).items() if same or r not in others}
        return Side(role, same, Columns(named), problems)

    truth, said = side("reference", ("hypothesis",)), side("hypothesis", ("reference", *FORMS))
    wanted, got = truth.read(reference), said.read(hypothesis)
    problems.raise_any()
    unnamed = any(text.name is None for text in (*wanted, *got))
    if (truth.is_page and said.is_page) or (same and reference.is_file()) or unnamed:
        if unnamed and not (truth.is_table and said.is_table):
            raise UsageError("Some rows have no name to match a file by. Use --column name=HEADER.")
        if len(wanted) != len(got):
            raise UsageError(
                f"{reference} has {len(wanted)} rows and {hypothesis} has {len(got)}. "
                "Give both a 'name' column, so that rows can be matched."
            )
        if header := _reordered(wanted, got):
            raise UsageError(
                f"Column {header!r} shows that {reference} and {hypothesis} have their rows in "
                f"different orders. Match them with --column name={header}."
            )
        matched = list(zip(wanted, got, strict=True))
    else:
        ours, theirs = _keyed(_by_page(wanted, got), _by_page(got, wanted), problems)
        for these, those, path, other in (
            (ours, theirs, hypothesis, said),
            (theirs, ours, reference, truth),
        ):
            for text in (text for key, text in these.items() if key not in those):
                cause = f"{path} has nothing called {text.name!r}. Add or remove it."
                if file := other.unread.get(_leaf(text.name)):
                    cause = f"The layout of {file} is not known. Save its text as a text file."
                problems.add(text.where, cause)
        problems.raise_any()
        matched = [(text, theirs[key]) for key, text in ours.items()]
    names = Names()
    pairs = [
        Pair(names.unused(one.name or other.name or f"row-{n}"), one.accepted, _text(other, one))
        for n, (one, other) in enumerate(matched, 1)
    ]
    unexplained = sorted(said.others - truth.others)
    if said.borrowed and unexplained and all(p.hypothesis in p.references for p in pairs):
        raise UsageError(
            f"{hypothesis}: Its column {said.borrowed!r} equals the reference, so the model's "
            f"text may be in {unexplained[0]!r}. Choose with --column hypothesis=HEADER."
        )
    return pairs


def _text(hypothesis: Text, reference: Text) -> str:
    """Where the reference is JSON as it stands, so is the hypothesis."""
    is_json = structure(reference.accepted[0]) is not reference.accepted[0]
    return (is_json and hypothesis.written) or hypothesis.accepted[0]


def _reordered(wanted: list[Text], got: list[Text]) -> str | None:
    """A column that has the same values on both sides, but in another order."""
    for header in wanted[0].marks if wanted else ():
        ours, theirs = ([text.marks.get(header) for text in texts] for texts in (wanted, got))
        if ours != theirs and Counter(ours) == Counter(theirs):
            return header
    return None


def _by_page(texts: list[Text], others: list[Text]) -> list[Text]:
    """A document is cut at its form feeds if the other side has it as NAME-p1 and so on."""
    theirs = {_leaf(text.name) for text in others}
    cut = []
    for text in texts:
        if _leaf(text.name) in theirs or f"{_leaf(text.name)}-p1" not in theirs:
            cut.append(text)
            continue
        for number, page in enumerate(text.accepted[0].removesuffix("\f").split("\f"), 1):
            cut.append(replace(text, name=f"{text.name}-p{number}", accepted=(page,)))
    return cut


def _leaf(name: str | None) -> str:
    return comparable(stem(name or ""))


def _path(text: Text) -> str:
    folders, slash, _ = str(text.name).replace("\\", "/").rpartition("/")
    return comparable(folders + slash) + _leaf(text.name)


Keyed = dict[tuple[object, ...], Text]
_NAMES: tuple[Callable[[Text], str], ...] = (
    _path,
    lambda text: _leaf(text.name),
    lambda text: _leaf(text.image or text.name),
)


def _keyed(wanted: list[Text], got: list[Text], problems: Problems) -> tuple[Keyed, Keyed]:
    """By the first kind of name that both sides share. Images and prompts tell repeats apart."""
    sides = wanted, got
    name = next((n for n in _NAMES if Counter(map(n, wanted)) == Counter(map(n, got))), _path)
    keys: list[list[tuple[object, ...]]] = []
    for with_prompt, image in product((False, True), (None, _leaf, str)):
        keys = [
            [(name(t), image and image(t.image), with_prompt and t.prompt) for t in texts]
            for texts in sides
        ]
        is_unique = all(len(set(one)) == len(one) for one in keys)
        if is_unique and (set(keys[0]) == set(keys[1]) or not (image or with_prompt)):
            break
    else:
        keys = [[(name(text),) for text in texts] for texts in sides]
        # Failing that, rows that stand in the same order with the same questions are partners.
        asked = (
            one.prompt in ("", other.prompt) or not other.prompt
            for one, other in zip(wanted, got, strict=False)
        )
        if keys[0] == keys[1] and all(asked):
            keys = [[(number,) for number in range(len(wanted))]] * 2
    found: tuple[Keyed, Keyed] = {}, {}
    for texts, named, by_key in zip(sides, keys, found, strict=True):
        for key, text in zip(named, texts, strict=True):
            if (first := by_key.setdefault(key, text)) is not text:
                problems.add(
                    text.where,
                    f"The name {text.name!r} is also that of {first.where}. Give both sides "
                    "the same order, or a column that tells them apart with --column name=HEADER.",
                )
    return found
