"""The default model's decoder: layers on count features, and a gate that lets the network in."""

from torch import Tensor, nn

from metatgn import _core
from metatgn.config import Config
from metatgn.models.decoders import Decoder

_FIRST_WIDTH, _SECOND_WIDTH = 64, 32
_GATE_SCALE = 0.3


class CountLayers(nn.Module):
    """A whole link predictor that reads nothing but count features."""

    def __init__(self) -> None:
        super().__init__()
        self.source = nn.Linear(_core.Counts.OF_SOURCE, _FIRST_WIDTH)
        self.candidate = nn.Linear(_core.Counts.OF_CANDIDATE, _FIRST_WIDTH, bias=False)
        self.middle = nn.Linear(_FIRST_WIDTH, _SECOND_WIDTH)
        self.output = nn.Linear(_SECOND_WIDTH, 1)

    def forward(self, of_sources: Tensor, of_candidates: Tensor) -> tuple[Tensor, Tensor]:
        """The logits [n, k], and the hidden units [n, k, width] that they come from."""
        first = self.candidate(of_candidates).add_(self.source(of_sources)[:, None])
        hidden = self.middle(first.relu_()).relu_()
        return self.output(hidden).squeeze(2), hidden


class Gate(nn.Linear):
    """What to add to the counts' logit. From their hidden units it decides, for each pair, how far
    to trust the network. At zero it adds nothing."""

    def __init__(self) -> None:
        super().__init__(_SECOND_WIDTH, 2)

    def reset_parameters(self) -> None:
        nn.init.zeros_(self.weight)
        nn.init.zeros_(self.bias)

    def added(self, hidden: Tensor, affinity: Tensor) -> Tensor:
        """`affinity` is the network's own logit. The offset takes off what both parts know."""
        offset, trust = self(hidden).unbind(2)
        return _GATE_SCALE * offset.addcmul(trust, affinity)


class Blend(Decoder):
    """It is fitted in stages by `training.blending`, and applied by `scoring.blending`."""

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self.counts = CountLayers()
        self.gate = None if config.model == "counts" else Gate()
