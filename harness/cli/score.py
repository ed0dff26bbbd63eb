"""`harness score`: error rates and loops of text that is already written."""

import json
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from harness.cases.text_pairs import read_pairs
from harness.cli import options
from harness.core.encoding import text_encoding
from harness.core.score import Score
from harness.core.text import printable
from harness.judge import scores as text

_NAME_WIDTH = 40


def score(
    reference: Annotated[Path, Option(help="The right text: a file, a folder or a table.")],
    hypothesis: Annotated[Path, Option(help="The model's text, in any of those forms.")],
    column: options.Columns = None,
    encoding: options.Encoding = None,
    keep_case: Annotated[bool, Option("--keep-case", help="Count letter case.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print JSON.")] = False,
) -> None:
    with text_encoding(options.encoding(encoding)):
        found = read_pairs(reference, hypothesis, columns=options.pairs("--column", column))
    scores = [(p.name, text.score(p.hypothesis, p.references, keep_case=keep_case)) for p in found]
    whole = text.combined([one for _, one in scores])
    if as_json:
        cases = [{"name": name, **_figures(one)} for name, one in scores]
        print(json.dumps({**_figures(whole), "cases": cases}, indent=2))
        return
    rows = [*scores, (f"all {len(scores):,}", whole.replace(loop=None))] if scores[1:] else scores
    names = [printable(" ".join(name.split())) for name, _ in rows]
    width = min(max(map(len, ["case", *names])), _NAME_WIDTH)
    print(f"{'case':<{width}}  {'CER':>7}  {'WER':>7}  repeats     ANLS    exact")
    for name, (_, one) in zip(names, rows, strict=True):
        line = f"{name:<{width}}  {one.cer:7.4f}  {one.wer:7.4f}  {one.repeats:7}"
        line += f"  {one.anls:7.4f}  {one.exact:7.4f}"
        if loop := one.loop:
            passage = loop.passage if len(loop.passage) <= 40 else f"{loop.passage[:37]}..."
            what = f"{loop.copies} copies of" if loop.periodic else "little that is new, as in"
            line += f"  {what} {passage!r} from character {loop.onset}"
        print(line)


def _figures(one: Score) -> dict[str, Any]:
    return {"cer": one.cer, "wer": one.wer, **one.model_dump(exclude={"truncated"})}
