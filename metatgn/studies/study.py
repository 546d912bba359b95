"""A study: the results of `reproduce`, with how they were made and what is missing from them."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from metatgn.errors import StorageError
from metatgn.studies.targets import TARGETS

RECORD = "study.json"
FORMAT_VERSION = 1

BySeed = dict[int, float]


@dataclass(frozen=True)
class Difference:
    """A method less the one it is set `against`, over the seeds that both have."""

    against: str
    pairs: int
    mean: float
    low: float | None = None
    high: float | None = None
    """The ends of the 95% Student's t interval, which takes two pairs."""

    @classmethod
    def paired(cls, against: str, own: BySeed, other: BySeed) -> "Difference | None":
        from scipy.stats import sem, t

        gaps = [own[seed] - other[seed] for seed in own if seed in other]
        if len(gaps) < 2:
            return cls(against, 1, gaps[0]) if gaps else None
        mean, margin = float(np.mean(gaps)), float(t.ppf(0.975, len(gaps) - 1) * sem(gaps))
        return cls(against, len(gaps), mean, mean - margin, mean + margin)


@dataclass(frozen=True)
class Row:
    """One metric of one method on one dataset, over the `trials` that measured it."""

    target: str
    dataset: str
    method: str
    metric: str
    trials: int
    mean: float | None
    deviation: float | None = None
    paper: float | None = None
    paper_deviation: float | None = None
    differences: list[Difference] = field(default_factory=list)


@dataclass(frozen=True, repr=False)
class Study:
    path: Path
    command: str
    seeds: int
    setup: dict[str, Any]
    """The training options, the data's fingerprints, the code's version and the machines."""
    rows: list[Row]
    trials: list[dict[str, Any]]
    """Each distinct trial: `dataset`, `method`, `seed`, `key`, `error` and its metrics."""
    problems: list[str]
    """Trials that failed or are missing. With any, the study is incomplete."""
    notes: list[str]

    def __repr__(self) -> str:
        state = "" if self.complete else ", incomplete"
        return f"<Study {self.path}: {len(self.trials)} trials{state}>"

    @property
    def complete(self) -> bool:
        return not self.problems

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"path": str(self.path), "complete": self.complete}

    @classmethod
    def open(cls, path: Path) -> "Study":
        try:
            saved = json.loads((path / RECORD).read_bytes())
            version = saved.pop("format_version")
            if version > FORMAT_VERSION:
                raise StorageError(
                    f"The study {path} has format version {version}, newer than this release "
                    f"reads ({FORMAT_VERSION}). Upgrade metatgn."
                )
            del saved["complete"]
            return cls(**saved | {"path": path, "rows": [_row(**row) for row in saved["rows"]]})
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            raise StorageError(
                f"The study {path} is damaged: {RECORD} cannot be read. Run `reproduce` again."
            ) from error


def _row(differences: list[dict[str, Any]], **saved: Any) -> Row:
    if saved["metric"] not in (*TARGETS[saved["target"]].metrics, "mrr", "inductive_mrr"):
        raise ValueError(saved["metric"])
    return Row(**saved, differences=[Difference(**entry) for entry in differences])
