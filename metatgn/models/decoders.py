"""From two embeddings, and perhaps the pair's history features, to the logit of a link."""

from torch import Tensor, nn

from metatgn import _core
from metatgn.config import Config

HISTORY_WIDTH = 64


class Decoder(nn.Module):
    """Each embedding passes its own half, so that ranking computes a half once for all pairs."""

    source: nn.Module
    candidate: nn.Module
    reads_history: bool

    def forward(self, embeddings: Tensor, history: Tensor) -> Tensor:
        source, candidates = embeddings.split_with_sizes([1, embeddings.shape[1] - 1], 1)
        halves = self.source(source.contiguous()), self.candidate(candidates.contiguous())
        return self.join(*halves, history)

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        """Logits from the two halves, which broadcast against each other."""
        raise NotImplementedError


class TwoLayers(Decoder):
    def __init__(self, config: Config) -> None:
        super().__init__()
        self.source = nn.Linear(config.dim, config.dim)
        self.candidate = nn.Linear(config.dim, config.dim, bias=False)
        self.output = nn.Linear(config.dim, 1)
        self.reads_history = bool(config.history)
        if self.reads_history:
            self.history = nn.Sequential(
                nn.Linear(_core.HISTORY_FEATURES, HISTORY_WIDTH),
                nn.ReLU(),
                nn.Linear(HISTORY_WIDTH, config.dim, bias=False),
            )

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        hidden = sources + candidates
        if self.reads_history:
            hidden += self.history(history)
        return self.output(hidden.relu_()).squeeze(-1)


class PairSeen(Decoder):
    """EdgeBank's: a probability of exactly 1 if the pair has occurred, and otherwise of 0."""

    reads_history = True

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.source = self.candidate = nn.Identity()

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        return 2000 * history[..., 0] - 1000
