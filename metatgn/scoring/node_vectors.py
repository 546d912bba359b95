"""The vector that users get for a node of a blend, whichever end of events it is at."""

import torch
from torch import Tensor
from torch.nn.functional import normalize

from metatgn.memory import Step
from metatgn.models import Model
from metatgn.models.identity import IdAttention

_NEIGHBORS_WEIGHT, _SOURCE_WEIGHT = 0.6, 0.2


class NodeVectors:
    """The sum of three directions: what the network has learnt of the node as a candidate, the mean
    id vector of its latest neighbours, and its embedding as a source. A new node has the last two,
    and the first from its attributes.
    """

    def __init__(self, model: Model, embedding: IdAttention) -> None:
        self._model, self._embedding = model, embedding
        # This takes the root of the id vectors' singular values. Otherwise a few directions, which
        # say how popular a node is, would decide which nodes are near.
        trained = embedding.ids.vectors.detach()[embedding.ids.squares > 0]
        values, directions = torch.linalg.eigh((trained.T @ trained).double())
        factors = (values.clamp(min=0) + 1e-3 * values.max() + 1e-9) ** -0.25
        self._evening = (directions * factors @ directions.T).float()

    def __call__(self, step: Step) -> Tensor:
        """[predictions, 1, dim]"""
        plan, ids = step.plan, self._embedding.ids
        nodes = plan.query_nodes[:, 0]
        learnt = normalize(self._model.candidate_vectors(nodes) @ self._evening)
        neighbors = self._embedding.pools(ids(plan.row_nodes), plan.neighbors)[:, 0]
        is_known = ids.are_trained(nodes) | self._model.has_features(nodes)
        vectors = (
            learnt * is_known[:, None]
            + _NEIGHBORS_WEIGHT * normalize(neighbors)
            + _SOURCE_WEIGHT * normalize(self._model.embed(step)[:, 0])
        )
        return vectors[:, None]
