"""From two embeddings, and perhaps the pair's history features, to the logit of a link."""

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.config import Config
from metatgn.memory import ops
from metatgn.memory.ops import Tensors

HISTORY_WIDTH = 64
_SATURATED_LOGIT = 1000.0


class Decoder(nn.Module):
    """Each embedding passes its own half, so that ranking computes a half once for all pairs."""

    source: nn.Module
    candidate: nn.Module
    reads_history = False

    def __init__(self, config: Config) -> None:
        super().__init__()

    def forward(self, embeddings: Tensor, history: Tensor) -> Tensor:
        """[predictions, nodes - 1] logits, of links from each one's first node to the others."""
        source, candidates = embeddings.split_with_sizes([1, embeddings.shape[1] - 1], 1)
        return self.join(self.source(source), self.candidate(candidates), history)

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        """Logits from the two halves, which broadcast against each other."""
        raise NotImplementedError


class TwoLayers(Decoder):
    source: nn.Linear
    candidate: nn.Linear

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.source = nn.Linear(config.dim, config.dim)
        self.candidate = nn.Linear(config.dim, config.dim, bias=False)
        self.output = nn.Linear(config.dim, 1)
        self.reads_history = bool(config.history)
        if self.reads_history:
            self.history = nn.Linear(_core.HISTORY_FEATURES, HISTORY_WIDTH)
            self.history_output = nn.Linear(HISTORY_WIDTH, config.dim, bias=False)

    def forward(self, embeddings: Tensor, history: Tensor) -> Tensor:
        if not ops.on_host(embeddings):
            return super().forward(embeddings, history)
        source, output = self.source, self.output
        weight: Tensor
        bias: Tensor
        output_weight: Tensor
        if self.reads_history:
            weight, bias = self.history.weight, self.history.bias
            output_weight = self.history_output.weight
        else:  # To the kernel, that is a layer with no units.
            weight, bias = embeddings.new_empty(0, 0), embeddings.new_empty(0)
            output_weight = embeddings.new_empty(embeddings.shape[2], 0)
        return _FusedDecoder(history)(
            embeddings=embeddings.contiguous(),
            source_weight=source.weight,
            source_bias=source.bias,
            candidate_weight=self.candidate.weight,
            output_weight=output.weight,
            output_bias=output.bias,
            history_weight=weight,
            history_bias=bias,
            history_output_weight=output_weight,
        )

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        hidden = sources + candidates
        if self.reads_history:
            hidden += self.history_output(self.history(history).relu_())
        return self.output(hidden.relu_()).squeeze(-1)


class _FusedDecoder(ops.Operation):
    """`TwoLayers` on the CPU, where calling its many small operations would take the longest."""

    def __init__(self, history: Tensor) -> None:
        self._shared = {"history": history.flatten(0, 1)}

    def forward(self, inputs: Tensors) -> Tensor:
        embeddings = inputs["embeddings"]
        predictions, nodes, dim = embeddings.shape
        pairs, units = predictions * (nodes - 1), inputs["history_output_weight"].shape[1]
        self._shared |= {
            "embeddings": embeddings.flatten(0, 1),
            "history_hidden": embeddings.new_empty(pairs, units),
            "hidden": embeddings.new_empty(pairs, dim),
        }
        logits = embeddings.new_empty(predictions, nodes - 1)
        arguments = inputs | self._shared
        ops.launch(_core.decoder_forward, nodes=nodes, **arguments, logits=logits.view(-1))
        return logits

    def backward(self, inputs: Tensors, d_result: Tensor) -> Tensors:
        gradients = ops.empty_gradients(inputs)
        arguments = inputs | self._shared | gradients
        arguments["d_embeddings"] = gradients["d_embeddings"].flatten(0, 1)
        nodes = inputs["embeddings"].shape[1]
        ops.launch(_core.decoder_backward, nodes=nodes, d_logits=d_result.view(-1), **arguments)
        return gradients


class PairSeen(Decoder):
    """EdgeBank's: a probability of exactly 1 if the pair has occurred, and otherwise of 0."""

    reads_history = True

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.source = self.candidate = nn.Identity()

    def join(self, sources: Tensor, candidates: Tensor, history: Tensor) -> Tensor:
        has_occurred = history[..., 0] > 0
        return torch.where(has_occurred, _SATURATED_LOGIT, -_SATURATED_LOGIT)
