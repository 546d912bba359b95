"""From two embeddings, and perhaps the pair's history features, to the logit of a link."""

from typing import Any

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.config import Config
from metatgn.memory import ops

HISTORY_WIDTH = 64


class Decoder(nn.Module):
    """Each embedding passes its own half, so that ranking computes a half once for all pairs."""

    source: nn.Module
    candidate: nn.Module
    reads_history: bool

    def forward(self, embeddings: Tensor, history: Tensor) -> Tensor:
        source, candidates = embeddings.split_with_sizes([1, embeddings.shape[1] - 1], 1)
        return self.join(self.source(source), self.candidate(candidates), history)

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        """Logits from the two halves, which broadcast against each other."""
        raise NotImplementedError


class TwoLayers(Decoder):
    source: nn.Linear
    candidate: nn.Linear

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.source = nn.Linear(config.dim, config.dim)
        self.candidate = nn.Linear(config.dim, config.dim, bias=False)
        self.output = nn.Linear(config.dim, 1)
        self.reads_history = bool(config.history)
        if self.reads_history:
            self.history = nn.Linear(_core.HISTORY_FEATURES, HISTORY_WIDTH)
            self.summary = nn.Linear(HISTORY_WIDTH, config.dim, bias=False)

    def forward(self, embeddings: Tensor, history: Tensor) -> Tensor:
        if not ops.on_host(embeddings):
            return super().forward(embeddings, history)
        source, output, new = self.source, self.output, embeddings.new_empty
        weights = source.weight, self.candidate.weight, output.weight, source.bias, output.bias
        of_history: tuple[Tensor, ...]
        if self.reads_history:
            of_history = self.history.weight, self.history.bias, self.summary.weight
        else:
            of_history = new(0, 0), new(0), new(embeddings.shape[2], 0)
        return _Fused.apply(history, embeddings.contiguous(), *weights, *of_history)

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        hidden = sources + candidates
        if self.reads_history:
            hidden += self.summary(self.history(history).relu_())
        return self.output(hidden.relu_()).squeeze(-1)


_WEIGHTS = (
    *("source_weight", "candidate_weight", "output_weight", "source_bias", "output_bias"),
    *("history_weight", "history_bias", "summary_weight"),
)


class _Fused(torch.autograd.Function):
    """`TwoLayers` on the CPU, where its many small operations would cost more than their sums."""

    @staticmethod
    def forward(ctx: Any, history: Tensor, embeddings: Tensor, *weights: Tensor) -> Tensor:
        (count, nodes, dim), new = embeddings.shape, embeddings.new_empty
        logits = new(count, nodes - 1)
        ctx.shared = dict(
            zip(_WEIGHTS, weights, strict=True),
            nodes=nodes,
            embeddings=embeddings.flatten(0, 1),
            history=history.flatten(0, 1),
            summary=new(logits.numel(), weights[-1].shape[1]),
            hidden=new(logits.numel(), dim),
        )
        ops.launch(_core.decoder_forward, **ctx.shared, logits=logits.view(-1))
        return logits

    @staticmethod
    def backward(ctx: Any, *grads: Tensor) -> tuple[Tensor | None, ...]:
        shared, d_logits = ctx.shared, grads[0].contiguous().view(-1)
        results = {
            f"d_{name}": torch.empty_like(shared[name]) for name in ("embeddings", *_WEIGHTS)
        }
        ops.launch(_core.decoder_backward, **shared, d_logits=d_logits, **results)
        d_embeddings, *d_weights = results.values()
        return None, d_embeddings.unflatten(0, (-1, shared["nodes"])), *d_weights


class PairSeen(Decoder):
    """EdgeBank's: a probability of exactly 1 if the pair has occurred, and otherwise of 0."""

    reads_history = True

    def __init__(self, config: Config) -> None:
        super().__init__()
        self.source = self.candidate = nn.Identity()

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        return 2000 * history[..., 0] - 1000
