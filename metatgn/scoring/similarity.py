"""The nodes whose embeddings are nearest to those of others."""

import numpy as np
import torch
from torch.nn.functional import normalize

from metatgn.errors import InputError
from metatgn.scoring.ranking import Ranked
from metatgn.scoring.timeline import Timeline

_PAIRS_AT_ONCE = 2**23


def most_similar(
    timeline: Timeline, asked: np.ndarray, others: np.ndarray, time: float, top: int
) -> Ranked:
    """By cosine. A node is not listed as like itself."""
    nodes, place = np.unique(np.concatenate([asked, others]), return_inverse=True)
    vectors = normalize(timeline.embeddings(nodes, np.full(len(nodes), time))).cpu()
    if not vectors.shape[1]:
        model = timeline.model.config.model
        raise InputError(f"The model {model} has no embeddings to compare. Train the default one.")
    asked_rows, other_rows = torch.from_numpy(place).split([len(asked), len(others)])
    of_others, blocks = vectors[other_rows].T, []
    for rows in asked_rows.split(max(_PAIRS_AT_ONCE // max(len(others), 1), 1)):
        cosines = (vectors[rows] @ of_others).masked_fill_(rows[:, None] == other_rows, -torch.inf)
        blocks.append(cosines.topk(min(top, len(others))))
    scores, chosen = (torch.cat(parts).numpy() for parts in zip(*blocks, strict=True))
    source, rank = np.nonzero(scores != -np.inf)
    return Ranked(
        source, rank + 1, chosen[source, rank], scores[source, rank].astype(np.float64).clip(-1, 1)
    )
