"""The default head: gradient-boosted trees, by LightGBM."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from metatgn.classification.inputs import Inputs, Parts, Recipe, as_matrix
from metatgn.classification.split import LabelSplit
from metatgn.data.events import Events
from metatgn.data.label_book import LabelBook
from metatgn.evaluation.metrics import of_labels
from metatgn.progress import Progress
from metatgn.scoring.timeline import Timeline, probabilities
from metatgn.task.negatives import uniform

if TYPE_CHECKING:
    import lightgbm

_PARAMETERS = {
    "objective": "binary",
    "learning_rate": 0.08,
    "num_leaves": 8,
    "min_data_in_leaf": 15,
    "feature_fraction": 0.6,
    "lambda_l2": 10,
    "bin_construct_sample_cnt": 10_000,
    "deterministic": True,
    "force_col_wise": True,
    "verbose": -1,
}
_FEWEST_TREES, _MOST_TREES, _PATIENCE = 60, 600, 30
_FEWEST_SAMPLED, _SAMPLED_PER_RARE, _SAMPLED_SHARE = 20_000, 4, 1 / 8
"""Beyond the fewest, a class keeps at most so many for each of the rarer class, and that share of
all labels."""
_MOST_AVERAGED = 4
_ROWS_WORTH_A_THREAD = 256


@dataclass(frozen=True)
class Trees:
    text: str
    """In LightGBM's own format."""
    recipe: Recipe
    offset: float
    """Added to a logit, it undoes the sampling of the classes."""

    @cached_property
    def _booster(self) -> "lightgbm.Booster":
        import lightgbm

        return lightgbm.Booster(model_str=self.text)

    def scores(self, parts: Parts) -> np.ndarray:
        return probabilities(torch.from_numpy(self._predict(parts, raw_score=True)) + self.offset)

    def is_same(self, other: "Trees") -> bool:
        """The text ends with the parameters, among which the number of threads may differ."""
        own, others = (trees.text.partition("end of trees")[0] for trees in (self, other))
        return (own, self.recipe, self.offset) == (others, other.recipe, other.offset)

    def contributions(self, parts: Parts) -> Parts:
        """What each input adds to the logit: its SHAP value."""
        ends = np.cumsum([part[0].size for part in parts.values()])
        pieces = np.split(self._predict(parts, pred_contrib=True), ends, 1)
        return {
            name: piece.reshape(part.shape)
            for (name, part), piece in zip(parts.items(), pieces, strict=False)
        }

    def _predict(self, parts: Parts, **what: Any) -> np.ndarray:
        matrix = as_matrix(parts)
        threads = min(torch.get_num_threads(), 1 + len(matrix) // _ROWS_WORTH_A_THREAD)
        return np.asarray(self._booster.predict(matrix, num_threads=threads, **what))


def fit_trees(
    timeline: Timeline, book: LabelBook, split: LabelSplit, delay: float | None, progress: Progress
) -> tuple[Trees, Trees]:
    """Trees from the training labels, and as many again from the validation labels too."""
    seed, stages = timeline.model.config.seed, 4
    progress("Fitting the head", 0, stages)
    rows, offset = _sampled(split.known, split.labels, seed)
    events, labels = book.log.take(timeline["event"][rows]), split.labels[rows]
    train = int(np.searchsorted(rows, split.train[-1], "right"))
    recipe = Recipe(_telling_columns(events, labels, train), delay, split.lag)
    inputs = Inputs(recipe, timeline, book)
    columns = enumerate(events.schema.features)
    booster = _Boosting(labels, train, [k for k, c in columns if c.categories is not None], seed)

    parts = inputs.of(events)
    progress("Fitting the head", 1, stages)
    best = booster.stopped_early(parts)
    progress("Fitting the head", 2, stages)
    with_embeddings = parts | {"embeddings": inputs.embeddings(events)}
    if with_embeddings["embeddings"].size:
        rival = booster.stopped_early(with_embeddings)
        if _is_clear_gain(best.losses - rival.losses):
            best, parts, recipe = rival, with_embeddings, replace(recipe, embeddings=True)
    progress("Fitting the head", 3, stages)
    final = booster.on_all_rows(parts, best.trees)
    progress("Fitting the head", stages, stages)
    return Trees(best.text, recipe, offset), Trees(final, recipe, offset)


def _sampled(events: np.ndarray, labels: np.ndarray, seed: int) -> tuple[np.ndarray, float]:
    """Some of the events, and by how much all of them have higher log odds of being positive."""
    classes = labels[events].astype(int)
    counts = np.bincount(classes)
    most = max(
        _FEWEST_SAMPLED, min(_SAMPLED_PER_RARE * int(counts.min()), _SAMPLED_SHARE * len(events))
    )
    rates = np.minimum(most / counts, 1)
    return events[uniform(events, seed) < rates[classes]], float(np.log(rates[0] / rates[1]))


def _telling_columns(events: Events, labels: np.ndarray, train: int) -> list[int]:
    """The few columns of numbers that, each by itself, best tell the classes apart."""
    aucs = column_aucs(events.take(np.arange(train)), labels[:train])
    return sorted(sorted(aucs, key=lambda column: -abs(aucs[column] - 0.5))[:_MOST_AVERAGED])


def column_aucs(events: Events, labels: np.ndarray) -> dict[int, float]:
    """For each column of numbers, its AUC as a score."""
    return {
        position: of_labels(labels, blanks_last(events.features[:, position]))["auc"]
        for position, column in enumerate(events.schema.features)
        if column.categories is None
    }


def blanks_last(scores: np.ndarray) -> np.ndarray:
    return np.nan_to_num(scores.astype(np.float64), nan=np.finfo(np.float32).min)


def _is_clear_gain(gains: np.ndarray) -> bool:
    """Whether their mean is over two standard errors."""
    return bool(len(gains) and gains.mean() > 2 * gains.std() / np.sqrt(len(gains)))


@dataclass(frozen=True)
class _Validated:
    text: str
    trees: int
    losses: np.ndarray
    """Of each validation row."""


@dataclass(frozen=True)
class _Boosting:
    labels: np.ndarray
    train: int
    """How many rows, from the first, are for training. The rest say when to stop."""
    categorical: list[int]
    seed: int

    def stopped_early(self, parts: Parts) -> _Validated:
        import lightgbm

        matrix, held = np.split(as_matrix(parts), [self.train])
        labels, held_labels = np.split(self.labels, [self.train])
        data = self._dataset(matrix, labels)
        booster = lightgbm.Booster(self._parameters, data)
        booster.add_valid(self._dataset(held, held_labels).set_reference(data), "val")
        # With one class only, the held-out rows could not tell better trees from worse ones.
        most = _MOST_TREES if len(set(held_labels)) == 2 else _FEWEST_TREES
        best_loss, best_trees = np.inf, 0
        for trees in range(1, most + 1):
            booster.update()
            loss = booster.eval_valid()[0][2]
            if trees <= _FEWEST_TREES or loss < best_loss:
                best_loss, best_trees = loss, trees
            if trees - best_trees >= _PATIENCE:
                break
        logits = np.asarray(booster.predict(held, num_iteration=best_trees, raw_score=True))
        losses = np.logaddexp(0, logits) - held_labels * logits
        return _Validated(booster.model_to_string(best_trees), best_trees, losses)

    def on_all_rows(self, parts: Parts, trees: int) -> str:
        import lightgbm

        data = self._dataset(as_matrix(parts), self.labels)
        return lightgbm.train(self._parameters, data, trees).model_to_string()

    def _dataset(self, matrix: np.ndarray, labels: np.ndarray) -> "lightgbm.Dataset":
        import lightgbm

        return lightgbm.Dataset(
            matrix, labels, categorical_feature=self.categorical, params=self._parameters
        )

    @property
    def _parameters(self) -> dict[str, Any]:
        return _PARAMETERS | {"seed": self.seed % 2**31, "num_threads": torch.get_num_threads()}
