"""The kinds of event that are counted apart, and those of them that are predicted."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from metatgn.data.categories import positions, read_categories
from metatgn.data.events import Events
from metatgn.data.schema import Schema
from metatgn.errors import InputError

MOST_KINDS = 8
OTHER = -1
"""In place of a kind that is blank, rare, or first met after training."""


@dataclass(frozen=True)
class Kinds:
    names: tuple[str, ...] = ()
    """The targets, and then the commonest others."""
    targets: int = 0
    """How many are targets. With 0, every event is one, whatever its kind."""

    @classmethod
    def fit(cls, data: Events, training: np.ndarray, target: tuple[str, ...] | None) -> "Kinds":
        column = data.schema.kind_column
        if column is None:
            if target:
                raise InputError("--target needs kinds of event. Prepare the data with --kind.")
            return cls()
        categories, codes = (
            data.schema.features[column].categories or (),
            data.features[training, column],
        )
        counts = np.bincount(codes[~np.isnan(codes)].astype(int), minlength=len(categories))
        met = [categories[code] for code in np.argsort(-counts, stable=True) if counts[code]]
        found, _ = read_categories(pa.chunked_array([list(target or ())], pa.string()), tuple(met))
        for name, code in zip(target or (), found, strict=True):
            if not code < len(met):
                raise InputError(
                    f"No training event is of the kind {name!r}. --target takes any of "
                    f"{', '.join(met[:20])}."
                )
        targets = sorted({met[int(code)] for code in found})
        if len(targets) > MOST_KINDS:
            raise InputError(f"--target takes at most {MOST_KINDS} kinds. Group them.")
        others = [name for name in met if name not in targets]
        return cls((*targets, *others)[:MOST_KINDS], len(targets))

    def of(self, events: Events) -> np.ndarray:
        """Each event's position in `names`, or `OTHER`."""
        column = events.schema.kind_column
        if column is None or not self.names:
            return np.full(len(events), OTHER, np.int8)
        places = positions(events.schema.features[column].categories or (), self.names)
        codes = np.nan_to_num(events.features[:, column], nan=len(places)).astype(int)
        return np.append(places, OTHER).astype(np.int8)[codes]

    def notes_on_new(self, before: Schema, after: Schema) -> list[str]:
        """A kind that is spelt otherwise than its target would be missed without a word."""
        column = after.kind_column
        if column is None or not self.targets:
            return []
        known = len(before.features[column].categories or ())
        new = (after.features[column].categories or ())[known:]
        targets = ", ".join(self.names[: self.targets])
        return [
            f"The kind {name!r} is new, and only history. The targets are {targets}."
            for name in new[:5]
        ]

    def is_target(self, kinds: np.ndarray) -> np.ndarray:
        return (kinds >= 0) & (kinds < self.targets) if self.targets else np.ones(len(kinds), bool)
