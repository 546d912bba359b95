"""Runs each kernel on a small stream, beside the plain PyTorch reference on the CPU."""

from collections.abc import Callable, Sequence
from copy import deepcopy

import numpy as np
import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.augmentation import augmented_feed
from metatgn.clock import Clock
from metatgn.config import Augmentation, Config
from metatgn.feed import Feed
from metatgn.memory import EventFeatures, Replay, Step, Tower, reference
from metatgn.memory.attention import AttentionLayer, Neighborhood
from metatgn.memory.capture import captured
from metatgn.models.decoders import TwoLayers

TOLERANCE = 5e-3
"""Of an error, as a share of the largest value. It leaves room for a user's choice of TF32."""
_EVENTS, _NODES, _FEATURES, _BATCH = 32, 12, 6, 8


def kernel_errors(device: torch.device) -> dict[str, float]:
    """For each kernel, its largest error in values and gradients. Infinite for a NaN."""
    with torch.inference_mode(False), torch.enable_grad(), torch.random.fork_rng([]):
        torch.default_generator.manual_seed(0)
        gru, rnn = _Trial(nn.GRUCell, device), _Trial(nn.RNNCell, device)
        return {
            "GRU tower": gru.tower_error(),
            "tanh tower": rnn.tower_error(),
            "attention": gru.attention_error(),
            "decoder": _decoder_error(device),
            "captured step": gru.capture_error(),
        }


def _error(actual: Sequence[Tensor], expected: Sequence[Tensor]) -> float:
    pairs = zip(actual, expected, strict=True)
    errors = torch.stack([(a.cpu() - e).abs().max() / e.abs().max() for a, e in pairs])
    return errors.nan_to_num(torch.inf, torch.inf).max().item()


def _decoder_error(device: torch.device) -> float:
    plain, embeddings = TwoLayers(Config(history=True)), torch.randn(_BATCH, 3, Config.dim)
    decoder, history = deepcopy(plain).to(device), torch.randn(_BATCH, 2, _core.HISTORY_FEATURES)
    halves = plain.source(embeddings.requires_grad_()[:, :1]), plain.candidate(embeddings[:, 1:])
    actual = decoder(embeddings.to(device), history.to(device))
    wanted = plain.join(*halves, history)
    return _error(
        _with_gradients(actual, embeddings, decoder), _with_gradients(wanted, embeddings, plain)
    )


def _with_gradients(result: Tensor, given: Tensor, module: nn.Module) -> list[Tensor]:
    return [result, *torch.autograd.grad(result.square().sum(), [given, *module.parameters()])]


class _Trial:
    """A tower of the default width, a stream with ties and self-loops, and the right results."""

    def __init__(self, cell: Callable[[int, int], nn.Module], device: torch.device) -> None:
        self.nodes = torch.randint(_NODES, (_EVENTS, 3)).numpy()
        self.nodes[::7, 1] = self.nodes[::7, 0]
        self.time = np.arange(_EVENTS) ** 2 // 20
        self.features, self.clock = torch.randn(_EVENTS, _FEATURES), Clock.fit(self.time)
        self.augmentation = Augmentation(period=3)
        clean = Feed.clean(self.nodes[:, 0], self.nodes[:, 1], self.time, self.clock)
        self.feed = augmented_feed(clean, self.augmentation)

        tower = Tower(cell, Config.dim, _FEATURES, self.clock.frequencies(Config.dim))
        self.tower, self.device = deepcopy(tower).to(device), device
        stream = self.features, self.feed, self.nodes, self.time, self.augmentation, _BATCH
        assert tower.cell is not None
        rows = reference.predict(tower.cell, tower.dim, tower.frequencies, *stream)
        self.states = torch.stack([*rows])
        self.gradients = torch.autograd.grad(self.states.square().sum(), [*tower.parameters()])

    def replay(self) -> Replay:
        memory = self.tower, self.clock, _NODES, EventFeatures(self.features.numpy())
        replay = Replay(*memory, self.augmentation, neighbors=5, train_batch=_BATCH)
        replay.feed(self.feed)
        return replay

    def tower_error(self) -> float:
        steps = self.replay().steps(self.nodes, self.time, _BATCH)
        states = torch.cat([step.states for step in steps])
        gradients = torch.autograd.grad(states.square().sum(), [*self.tower.parameters()])
        return _error([states, *gradients], [self.states, *self.gradients])

    def capture_error(self) -> float:
        replay, weights = self.replay(), [*self.tower.parameters()]
        totals = [torch.zeros_like(weight) for weight in weights]

        def work(step: Step) -> None:
            loss = (step.states.square().sum(2) * (step.plan.query_nodes >= 0)).sum()
            for total, gradient in zip(totals, torch.autograd.grad(loss, weights), strict=True):
                total.add_(gradient)

        with captured(replay, _BATCH, work) as run:
            for plan in replay.plans(self.nodes, self.time, _BATCH):
                run(plan)
        return _error(totals, self.gradients)

    def attention_error(self) -> float:
        *_, step = self.replay().steps(self.nodes, self.time, _BATCH)
        lists, frequencies = step.plan.neighbors, self.tower.frequencies
        around = Neighborhood(step.plan.query_rows.flatten(), lists, step.features, frequencies, 0)
        plain = AttentionLayer(self.tower.dim, self.tower.message_width, 2, 0)
        layer, kept = deepcopy(plain).to(self.device), torch.rand(2, *lists.rows.shape)
        rows = step.rows.detach().cpu().requires_grad_()

        constants = (tensor.cpu() for tensor in (step.features, frequencies, *lists[:3]))
        neighbors, present = reference.neighbors(rows, *constants), lists.rows.cpu() >= 0
        own = rows[around.own_rows.cpu()]
        actual = layer(rows.to(self.device), around, kept.to(self.device))
        wanted = reference.attention_layer(plain, own, neighbors, present, kept)
        return _error(_with_gradients(actual, rows, layer), _with_gradients(wanted, rows, plain))
