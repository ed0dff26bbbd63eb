"""The stored record of one check, with all that is needed to make it again."""

from pathlib import Path

from harness.core.check import Check
from harness.core.record import Record
from harness.core.settings import Thresholds
from harness.core.stored import read_json
from harness.results.run import IMAGES_FOLDER, Run, Tested

REPRODUCTION_FILE = "reproduction.json"
REPRODUCTION_FOLDER = "reproduction"  # inside the --out of a hunt or a bisect


class Reproduction(Record):
    format: int = 1
    created: str = ""  # when the check was made; ISO 8601, in UTC
    machine: dict[str, str] = {}
    seed: int = 0
    thresholds: Thresholds = Thresholds()
    tested: Tested
    check: Check

    @classmethod
    def of(cls, run: Run, check: Check) -> "Reproduction":
        return cls(
            created=run.created,
            machine=run.machine,
            seed=run.seed,
            thresholds=run.thresholds,
            tested=run.tested_by(check),
            check=check,
        )

    def in_memory(self) -> "Reproduction":
        """With its images' bytes read, so that it outlives their folder and can be sent away."""
        evidence = self.check.evidence
        exchanges = [one.replace(request=one.request.in_memory()) for one in evidence.exchanges]
        return self.replace(
            check=self.check.replace(evidence=evidence.replace(exchanges=exchanges))
        )


def read_reproduction(path: Path) -> Reproduction:
    """From a reproduction.json or its folder."""
    file = path / REPRODUCTION_FILE if path.is_dir() else path
    images = file.parent / IMAGES_FOLDER
    return read_json(file, Reproduction, "reproduction", images=images).in_memory()
