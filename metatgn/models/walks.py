"""CTDNE's embedding: skip-gram over walks that only go forward in time."""

import numpy as np
import torch
from torch import Tensor

from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.memory import Step, Tower
from metatgn.models.embeddings import Embedding
from metatgn.task import Task

WALK_LENGTH = 80
WINDOW = 10


def temporal_walks(
    src: np.ndarray, dst: np.ndarray, time: np.ndarray, rng: np.random.Generator
) -> list[np.ndarray]:
    """One walk from each event in each direction. A step takes any later event of its node."""
    tails, heads = np.concatenate([src, dst]).astype(np.int64), np.concatenate([dst, src])
    moments = np.tile(np.searchsorted(time, time), 2)
    order = np.lexsort((moments, tails))
    keys, heads, moments = (tails << 32 | moments)[order], heads[order], moments[order]
    # For each directed event, the range of the later ones that leave its head.
    here = heads.astype(np.int64) << 32
    first, end = np.searchsorted(keys, here | moments, "right"), np.searchsorted(keys, here + 2**32)

    walk = at = np.arange(len(keys))
    walks, nodes = [walk, walk], [keys >> 32, heads]
    while len(nodes) < WALK_LENGTH:
        going = first[at] < end[at]
        if not going.any():
            break
        walk, at = walk[going], rng.integers(first[at[going]], end[at[going]])
        walks.append(walk)
        nodes.append(heads[at])
    owners = np.concatenate(walks)
    return np.split(
        np.concatenate(nodes)[np.argsort(owners, stable=True)], np.bincount(owners).cumsum()[:-1]
    )


class WalkVectors(Embedding):
    """A fixed vector for each training node, and zeros for any other."""

    reads_states = False
    vectors: Tensor

    def __init__(self, config: Config, task: Task, tower: Tower) -> None:
        super().__init__(config, task, tower)
        self.register_buffer("vectors", torch.zeros(len(task.dataset.nodes) + 1, config.dim))

    def pretrain(self, task: Task, seed: int) -> None:
        try:
            from gensim.models import Word2Vec
        except ImportError:
            raise InputError(
                "--model ctdne needs gensim. Run in metatgn's source folder: pip install '.[ctdne]'"
            ) from None
        data, events, rng = task.dataset, task.training, np.random.default_rng(seed)
        walks = temporal_walks(data.src[events], data.dst[events], data.time[events], rng)
        sentences = [walks[i].tolist() for i in rng.permutation(len(walks))]
        # A second worker would make the result depend on the scheduler.
        settings = {"window": WINDOW, "min_count": 1, "sg": 1, "workers": 1, "epochs": 1}
        learned = Word2Vec(sentences, vector_size=self.vectors.shape[1], seed=seed, **settings).wv
        self.vectors[learned.index_to_key] = torch.from_numpy(learned.vectors).to(self.vectors)

    def forward(self, step: Step) -> Tensor:
        nodes = step.plan.query_nodes.flatten().clamp(0, len(self.vectors) - 1)
        return self.vectors.index_select(0, nodes)
