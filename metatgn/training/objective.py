"""What training predicts, and the loss that it lowers. See docs/extending.md to replace it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from torch import Tensor
from torch.nn.functional import binary_cross_entropy_with_logits

from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.registry import Registry
from metatgn.task import Task
from metatgn.task.negatives import NONE
from metatgn.training.mixture import MixedSampler
from metatgn.training.sampling import NegativeSampler, Sample

Terms = dict[str, Tensor]
NEVER = -1e4
"""A logit that a softmax ignores."""
_CALIBRATION_WEIGHT = 4


def against_uniform(logits: Tensor, terms: Terms) -> Tensor:
    """The cross-entropy against a uniform negative, recovered by importance weights."""
    return binary_cross_entropy_with_logits(
        logits, terms["label"], terms["importance"], reduction="sum"
    )


@dataclass(frozen=True)
class Examples:
    candidates: np.ndarray
    """[events, 1 + negatives]: each event's destination, then its negatives. -1 is no node."""
    terms: dict[str, np.ndarray]
    """What the loss needs beside the logits, by name. Each is shaped like `candidates`."""


class Objective:
    """Binary cross-entropy of each event against its negatives.

    The logQ correction takes off each logit the log of how much likelier the sampler is to draw
    that candidate than a uniform one would be. With it, and with the negatives of an event weighing
    1 together, a score is the probability of a true event against one uniform negative.
    """

    def __init__(self, config: Config, task: Task) -> None:
        self.config, self.task = config, task
        self._pool = task.destinations(task.training)
        self._sampler: NegativeSampler | None = None

    def examples(self, events: np.ndarray, epoch: int) -> Examples:
        """For the training events at these positions. Earlier calls must not change the result."""
        # Most streams are one block of events, whose sampler then serves every epoch.
        if self._sampler is None or not np.array_equal(self._sampler.events, events):
            self._sampler = NegativeSampler(self.task.dataset, events, self._pool, self.config)
        sample = self._sampler.draw(epoch)
        return self._with_terms(sample, sample.candidates != NONE)

    def _with_terms(self, sample: Sample, valid: np.ndarray) -> Examples:
        present = valid.astype(np.float32)
        label, weight = np.zeros_like(present), present / self.config.negatives_per_event
        importance = weight / sample.odds
        importance /= max(importance[:, 1:].sum() / len(present), 1e-9)
        label[:, 0] = weight[:, 0] = importance[:, 0] = 1
        terms = {
            "label": label,
            "weight": weight,
            "log_q": np.log(sample.odds),
            "importance": importance,
        }
        return Examples(sample.candidates, terms)

    def loss(self, logits: Tensor, terms: Terms) -> Tensor:
        """Summed over a step's events. `logits` and each term are [events, candidates].

        On a GPU it runs inside a CUDA graph, so it must not wait for a result as `.item()` does.
        """
        corrected = logits - terms["log_q"]
        return binary_cross_entropy_with_logits(
            corrected, terms["label"], terms["weight"], reduction="sum"
        )

    def logged_loss(self, logits: Tensor, terms: Terms) -> Tensor:
        """What an epoch reports. For a `loss` of your own, that is the loss itself."""
        if type(self).loss is not Objective.loss or "importance" not in terms:
            return self.loss(logits, terms)
        return against_uniform(logits, terms)

    def checked_examples(self, events: np.ndarray, epoch: int) -> Examples:
        """`examples`, refused with a message if a plug-in has broken their contract."""
        data, examples = self.task.dataset, self.examples(events, epoch)
        if not np.array_equal(examples.candidates[:, 0], data.dst[events]):
            raise InputError("An objective's first candidate must be each event's destination.")
        if examples.candidates.min() < -1 or examples.candidates.max() >= len(data.nodes):
            raise InputError("An objective's candidates must be node numbers, or -1 for none.")
        for name, term in examples.terms.items():
            if term.shape != examples.candidates.shape:
                raise InputError(
                    f"The objective's term {name!r} has the shape {term.shape}, not that of its "
                    f"candidates, {examples.candidates.shape}."
                )
        return examples


class Softmax(Objective):
    """A softmax over each event and its negatives, with the logQ correction, which orders them.
    To it is added the cross-entropy against a uniform negative, which makes scores probabilities.
    """

    def __init__(self, config: Config, task: Task) -> None:
        super().__init__(config, task)
        self._mixture = MixedSampler(task, task.training, config.protocol == "strict")

    def examples(self, events: np.ndarray, epoch: int) -> Examples:
        config = self.config
        count, own_share = config.negatives_per_event, config.hard_negatives or 0
        sample, valid = self._mixture.draw(events, count, own_share, config.seed, epoch)
        if not config.blended:  # Only a blend takes -1 for a node with no events.
            valid &= sample.candidates != NONE
        return self._with_terms(sample, valid)

    def loss(self, logits: Tensor, terms: Terms) -> Tensor:
        corrected = (logits - terms["log_q"]).masked_fill(terms["weight"] == 0, NEVER)
        softmax = -corrected.log_softmax(1)[:, 0].sum()
        return softmax + _CALIBRATION_WEIGHT * against_uniform(logits, terms)


OBJECTIVES: Registry[Callable[[Config, Task], Objective]] = Registry(
    "objective", "metatgn.objectives", {"softmax": Softmax, "bce": Objective}
)
