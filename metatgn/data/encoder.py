"""From raw features to what a model reads, fitted on training rows only."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from metatgn.data.categories import positions
from metatgn.data.schema import Column
from metatgn.errors import InputError

ONE_HOT_CATEGORIES = 64

_SAMPLE_ROWS = 32_768
_LARGEST_OUTPUT = 10.0


@dataclass(frozen=True)
class _Fit:
    """One column's encoding. `codes` maps each category that has an output to its raw code."""

    name: str
    center: float = 0.0
    gain: float = 0.0
    flags_blanks: bool = False
    codes: dict[str, int] | None = None


@dataclass(frozen=True)
class FeatureEncoder:
    """Encodes edge or node features as small finite numbers.

    A number x becomes sign(z) log(1 + |z|), at most 10 in size, where z is its distance from the
    training median in units of the typical distance. A blank becomes 0, and sets a flag if training
    had blanks. The commonest training categories are one-hot; any other is all zeros.
    """

    fits: tuple[_Fit, ...] = ()

    @classmethod
    def fit(
        cls, raw: np.ndarray, columns: Sequence[Column], rows: slice | np.ndarray = slice(None)
    ) -> "FeatureEncoder":
        """Fit on `raw[rows]`. `columns` is a schema's `features` or `node_features`."""
        index = np.arange(len(raw))[rows]
        sample = index
        if len(index) > _SAMPLE_ROWS:
            sample = np.sort(np.random.default_rng(0).choice(index, _SAMPLE_ROWS, replace=False))
        fits = []
        for position, (column, values) in enumerate(zip(columns, raw[sample].T, strict=True)):
            if column.categories is not None:
                fit = _fit_categories(column.title, column.categories, raw[index, position])
            else:
                fit = _fit_numbers(column.title, values)
                if not fit.gain:  # A rare value may have escaped the sample.
                    fit = _fit_numbers(column.title, raw[index, position])
            fits.append(fit)
        return cls(tuple(fits))

    @cached_property
    def width(self) -> int:
        return sum(
            1 + fit.flags_blanks if fit.codes is None else len(fit.codes) for fit in self.fits
        )

    def encode(self, raw: np.ndarray) -> np.ndarray:
        """float32 [n, width] from raw [n, C]: the numbers, their blank flags, the categories."""
        if raw.ndim != 2 or raw.shape[1] != len(self.fits):
            raise InputError(f"Expected {len(self.fits)} feature columns, got shape {raw.shape}.")
        numeric, center, gain, flagged, categorical, codes = self._plan
        with np.errstate(over="ignore", invalid="ignore"):
            z = np.subtract(
                raw if len(numeric) == raw.shape[1] else raw[:, numeric],
                center,
                dtype=np.float32,
                order="C",
            )
            z *= gain
            size = np.abs(z)
            size += 1
            # fmax turns NaN into 1, whose logarithm is 0.
            np.fmax(size, 1, out=size)
            np.log(size, out=size)
            np.minimum(size, _LARGEST_OUTPUT, out=size)
            np.copysign(size, z, out=z)
        if self.width == len(numeric):
            return z
        return np.concatenate([z, np.isnan(raw[:, flagged]), raw[:, categorical] == codes], axis=1)

    def decode(self, encoded: np.ndarray) -> np.ndarray:
        """Raw features that encode as `encoded` does. What the encoding left out stays lost."""
        numeric, center, gain, flagged, categorical, codes = self._plan
        numbers, blanks, one_hot = np.split(encoded, np.cumsum([len(numeric), len(flagged)]), 1)
        raw = np.full((len(encoded), len(self.fits)), np.nan, np.float32)
        distance = np.copysign(np.expm1(np.abs(numbers), dtype=np.float64), numbers)
        raw[:, numeric] = center + distance / np.where(gain > 0, gain, 1)
        raw[:, flagged] = np.where(blanks > 0, np.nan, raw[:, flagged])
        rows, outputs = np.nonzero(one_hot)
        raw[rows, categorical[outputs]] = codes[outputs]
        return raw

    def for_columns(self, columns: Sequence[Column]) -> "FeatureEncoder":
        """The same encoding for another dataset's columns. Categories are matched by their text."""
        ours = [(fit.name, fit.codes is not None) for fit in self.fits]
        theirs = [(column.title, column.categories is not None) for column in columns]
        if ours != theirs:
            raise InputError(
                f"The run was trained on the features {_listed(ours)}, but the dataset has "
                f"{_listed(theirs)}. Prepare it with the same feature columns in the same order."
            )
        fits = []
        for fit, column in zip(self.fits, columns, strict=True):
            if fit.codes is not None:
                codes = positions([*fit.codes], column.categories or ()).tolist()
                fit = replace(fit, codes=dict(zip(fit.codes, codes, strict=True)))
            fits.append(fit)
        return FeatureEncoder(tuple(fits))

    def to_json(self) -> dict[str, Any]:
        return asdict(self)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "FeatureEncoder":
        return cls(tuple(_Fit(**fit) for fit in saved["fits"]))

    @cached_property
    def _plan(self) -> tuple[np.ndarray, ...]:
        numeric = [k for k, fit in enumerate(self.fits) if fit.codes is None]
        hot = [
            (k, c) for k, fit in enumerate(self.fits) for _, c in sorted((fit.codes or {}).items())
        ]
        return (
            np.array(numeric, np.intp),
            np.array([self.fits[k].center for k in numeric], np.float32),
            np.array([self.fits[k].gain for k in numeric], np.float32),
            np.array([k for k in numeric if self.fits[k].flags_blanks], np.intp),
            np.array([k for k, _ in hot], np.intp),
            np.array([code for _, code in hot], np.float32),
        )


def _fit_numbers(name: str, values: np.ndarray) -> _Fit:
    known = values[np.isfinite(values)].astype(np.float64)
    center = float(np.median(known)) if len(known) else 0.0
    # Zero distances are left out, so that a column that is mostly one value still has a scale.
    distances = np.abs(known[known != center] - center)
    # A constant column taught the model nothing, so no later value of it may move the output.
    gain = min(1 / float(np.median(distances)), 1e30) if len(distances) else 0.0
    return _Fit(name, center, gain, flags_blanks=0 < len(known) < len(values))


def _fit_categories(name: str, categories: Sequence[str], values: np.ndarray) -> _Fit:
    codes, counts = np.unique(values[~np.isnan(values)].astype(np.intp), return_counts=True)
    commonest = codes[np.argsort(-counts, kind="stable")[:ONE_HOT_CATEGORIES]]
    return _Fit(name, codes={categories[code]: code for code in commonest.tolist()})


def _listed(columns: list[tuple[str, bool]]) -> str:
    names = [f"{name} (categories)" if categorical else name for name, categorical in columns[:8]]
    if len(columns) > 8:
        names.append(f"... {len(columns)} in all")
    return f"[{', '.join(names)}]"
