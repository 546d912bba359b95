"""Says in the user's column names what raised a score."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from metatgn.classification.inputs import Parts, Recipe
from metatgn.data.schema import Column, Schema

MOST_REASONS = 3
LEAST_CONTRIBUTION = 0.2
"""To a logit. That raises the odds by about a fifth."""

# Places among the inputs. See csrc/counts/profiles.cpp and counts.cpp.
_OVERALL_MEAN = 3
_LABELS, _POSITIVES, _STREAK = 9, 10, 12
_OF_PAIR, _OF_DESTINATION = np.r_[:16, 40:44], np.r_[16:40]
_PATHS = slice(44, None)

_Reason = tuple[np.ndarray, Callable[[int], str]]
"""What something adds to each event's logit, and its description for the event in a row."""


def reasons(parts: Parts, contributions: Parts, recipe: Recipe, schema: Schema) -> list[str]:
    """For each event, what raised its score most, the strongest first."""
    added, describe = zip(*_candidates(parts, contributions, recipe, schema), strict=True)
    matrix = np.column_stack(added)
    strongest = np.argsort(-matrix, axis=1, stable=True)[:, :MOST_REASONS]
    return [
        "; ".join(describe[k](row) for k in best if matrix[row, k] >= LEAST_CONTRIBUTION)
        for row, best in enumerate(strongest.tolist())
    ]


def group_names(schema: Schema) -> list[str]:
    """Of the groups of events that `Profiles` describes."""
    src, dst = _names_of_ends(schema)
    return [
        f"this {src}",
        f"this {src} as {dst}",
        f"this {dst}",
        f"this {dst} as {src}",
        f"this {src} with this {dst}",
        f"this {src} and {dst} the other way round",
    ]


def _names_of_ends(schema: Schema) -> tuple[str, str]:
    has_names = not (schema.src.isdigit() or schema.dst.isdigit())
    return (schema.src, schema.dst) if has_names else ("src", "dst")


def _candidates(parts: Parts, added: Parts, recipe: Recipe, schema: Schema) -> Iterator[_Reason]:
    for position, column in enumerate(schema.features):
        yield added["own"][:, position], partial(_own, column, parts["own"][:, position])
    for group, name in enumerate(group_names(schema)):
        for place, position in enumerate(recipe.averaged):
            values, means = (
                parts["own"][:, position],
                parts["means"][:, group, place, _OVERALL_MEAN],
            )
            describe = partial(_against_mean, schema.features[position], values, name, means)
            yield added["means"][:, group, place].sum(1), describe
        if recipe.lag is not None:
            yield (
                added["labels"][:, group].sum(1),
                partial(_labels, name, parts["labels"][:, group]),
            )

    src, dst = _names_of_ends(schema)
    fixed = {
        f"how often and how lately this {src} was active": added["source"],
        f"how often and how lately this {dst} was active": added["destination"][:, _OF_DESTINATION],
        f"earlier events between this {src} and {dst}": added["destination"][:, _OF_PAIR],
        f"links between this {src} and {dst} through others": added["destination"][:, _PATHS],
        f"the embeddings of this {src} and {dst}": added["embeddings"],
    }
    for text, contributions in fixed.items():
        yield contributions.sum(1), partial(_always, text)


def _always(text: str, row: int) -> str:
    return text


def _own(column: Column, values: np.ndarray, row: int) -> str:
    if np.isnan(values[row]):
        return f"{column.title} is blank"
    if column.categories is not None:
        return f"{column.title} is {column.categories[int(values[row])]}"
    return f"{column.title} is {_number(values[row])}"


def _against_mean(
    column: Column, values: np.ndarray, group: str, means: np.ndarray, row: int
) -> str:
    if np.isnan(means[row]):
        return f"there is no earlier {column.title} for {group}"
    return f"{_own(column, values, row)} against a mean of {_number(means[row])} for {group}"


def _labels(group: str, features: np.ndarray, row: int) -> str:
    labels, positives, streak = map(int, features[row, [_LABELS, _POSITIVES, _STREAK]])
    if not labels:
        return f"no label is known yet for {group}"
    run = f", the last {streak:,} in a row" if streak > 1 else ", the last one too" * streak
    return f"{positives:,} of {labels:,} known labels are positive for {group}{run}"


def _number(value: float) -> str:
    return np.format_float_positional(value, 5, fractional=False, trim="-")
