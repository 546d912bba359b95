"""The default model's decoder: layers on count features, and a gate that lets the network in."""

import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.config import Config
from metatgn.memory import ops
from metatgn.models.decoders import Decoder

_FIRST_WIDTH, _SECOND_WIDTH = 64, 32
_GATE_SCALE = 0.3


class CountLayers(nn.Module):
    """A whole link predictor that reads nothing but count features."""

    def __init__(self, kinds: int = 0) -> None:
        super().__init__()
        counts = _core.Counts([1.0] * 4, kinds)
        self.source = nn.Linear(counts.of_source, _FIRST_WIDTH)
        self.candidate = nn.Linear(counts.of_candidate, _FIRST_WIDTH, bias=False)
        self.middle = nn.Linear(_FIRST_WIDTH, _SECOND_WIDTH)
        self.output = nn.Linear(_SECOND_WIDTH, 1)

    def forward(self, of_sources: Tensor, of_candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The logits [n, k], and the hidden units [n, k, width] that they come from."""
        first = self.candidate(of_candidates).add_(self.source(of_sources)[:, None])
        hidden = self.middle(first.relu_()).relu_()
        return self.output(hidden).squeeze(2), hidden

    @torch.no_grad()
    def read_out(
        self, of_sources: Tensor, of_candidates: Tensor, weight: Tensor, bias: Tensor
    ) -> Tensor:
        """A linear layer on the hidden units: [n, k, outputs]. On the CPU they never leave the
        cache."""
        if not ops.on_host(of_candidates):
            return nn.functional.linear(self(of_sources, of_candidates)[1], weight, bias)
        outputs = weight.new_empty(*of_candidates.shape[:2], len(weight))
        ops.launch(
            _core.counts_forward,
            features=of_candidates.flatten(0, 1),
            shares=self.source(of_sources),
            candidate_weight=self.candidate.weight,
            middle_weight=self.middle.weight,
            middle_bias=self.middle.bias,
            output_weight=weight,
            output_bias=bias,
            outputs=outputs.flatten(0, 1),
        )
        return outputs


class Gate(nn.Linear):
    """What to add to the counts' logit. From their hidden units it decides, for each pair, how far
    to trust the network. At zero it adds nothing."""

    def __init__(self) -> None:
        super().__init__(_SECOND_WIDTH, 2)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    @staticmethod
    def added(outputs: Tensor, affinity: Tensor) -> Tensor:
        """From the gate's `outputs`, and the network's own logit. The offset takes off what both
        parts know."""
        offset, trust = outputs.unbind(2)
        return _GATE_SCALE * offset.addcmul(trust, affinity)


class Blend(Decoder):
    """It is fitted in stages by `training.blending`, and applied by `scoring.blending`."""

    def __init__(self, config: Config, kinds: int = 0) -> None:
        super().__init__(config)
        self.counts = CountLayers(kinds)
        self.gate = None if config.model == "counts" else Gate()
