"""What the first release left out of its runs and baselines, filled in as they are read."""

import re
from collections import Counter
from typing import TypeVar

from harness.core.check import Check
from harness.results.run import Change, Run, target_of

Labelled = TypeVar("Labelled", Check, Change)

# Its baselines have only each failure's sentence.
_SYMPTOMS = {
    "crashed": r" crashed: ",
    "hung": r" hung: ",
    "malformed": r" malformed answer: ",
    "refused": r" was refused: ",
    "loop": r"\bloops\b",
    "empty": r'\bempty answer\b|(^|\s)""',
}


def migrated(run: Run) -> Run:
    # It held an engine's options only in `tested`, since an engine had just one set.
    keys = [target_of(tested.setup) for tested in run.tested]
    sets = Counter(key[:2] for key in keys)
    only = {key[:2]: key.options for key in keys if sets[key[:2]] == 1}

    def labelled(item: Labelled) -> Labelled:
        options = item.options or only.get((item.engine, item.model), "")
        return item if options == item.options else item.replace(options=options)

    verdict = run.verdict and run.verdict.replace(changes=[*map(labelled, run.verdict.changes)])
    return run.replace(checks=[labelled(_described(one)) for one in run.checks], verdict=verdict)


def _described(check: Check) -> Check:
    evidence, reason = check.evidence, check.reason
    if check.status not in ("fail", "known") or check.code or evidence.exchanges:
        return check
    said = (name for name, words in _SYMPTOMS.items() if re.search(words, reason))
    facts = {"symptom": next(said, "wrong answer")} | evidence.facts
    stage = re.search(r" at the ([\w -]+?) stage: ", reason)
    return check.replace(
        evidence=evidence.replace(facts=facts, stage=evidence.stage or (stage and stage[1]))
    )
