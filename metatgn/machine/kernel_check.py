"""Runs each kernel on a small stream, beside the plain PyTorch reference on the CPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from metatgn import _core
from metatgn.augmentation import augmented_feed
from metatgn.clock import Clock
from metatgn.config import Augmentation, Config
from metatgn.feed import Feed
from metatgn.memory import (
    EventFeatures,
    NeighborLists,
    NeighborMode,
    Replay,
    Step,
    Tower,
    ops,
    reference,
)
from metatgn.memory.attention import Attention, AttentionLayer, Neighborhood
from metatgn.memory.capture import captured
from metatgn.models.blend import CountLayers
from metatgn.models.decoders import TwoLayers

TOLERANCE = 5e-3
"""Of an error, as a share of the largest value. Rounding alone stays far below it."""
_EVENTS, _NODES, _FEATURES, _BATCH = 32, 12, 6, 8
_HEADS = 2


def kernel_errors(device: torch.device) -> dict[str, float]:
    """For each kernel, its largest error in values and gradients. Infinite for a NaN."""
    with (
        torch.inference_mode(False),
        torch.enable_grad(),
        torch.random.fork_rng([]),
        _full_precision(),
    ):
        torch.default_generator.manual_seed(0)
        gru, rnn = _Case(nn.GRUCell, device), _Case(nn.RNNCell, device)
        errors = {
            "GRU tower": gru.tower_error(),
            "tanh tower": rnn.tower_error(),
            "attention": gru.attention_error(),
            "decoder": _decoder_error(device),
            "count layers": _count_layers_error(device),
            "gather": _gather_error(device),
            "captured step": gru.capture_error(),
            "attention context": gru.context_error(),
        }
        # On a GPU, DyRep has no kernel and runs in plain torch.
        if ops.on_host(torch.empty(0, device=device)):
            errors["DyRep tower"] = rnn.dyrep_error()
        return errors


@contextmanager
def _full_precision() -> Iterator[None]:
    """Turn off TF32 and bfloat16 products. Their rounding can flip a ReLU, and so a gradient."""
    backends: Any = torch.backends  # Its switches are made at run time, so mypy cannot see them.
    switches = backends.cuda.matmul, backends.mkldnn.matmul
    chosen = [switch.fp32_precision for switch in switches]
    for switch in switches:
        switch.fp32_precision = "ieee"
    # Torch has an older switch too, which cannot be read while a newer one is lowered against it.
    older = torch.get_float32_matmul_precision()
    torch.set_float32_matmul_precision("highest")
    try:
        yield
    finally:
        torch.set_float32_matmul_precision(older)
        for switch, precision in zip(switches, chosen, strict=True):
            # "none" follows torch.backends.fp32_precision, and reads back as that value.
            switch.fp32_precision = "none"
            if switch.fp32_precision != precision:
                switch.fp32_precision = precision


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


def _count_layers_error(device: torch.device) -> float:
    plain = CountLayers()
    of_sources = torch.randn(_BATCH, plain.source.in_features)
    of_candidates = torch.randn(_BATCH, 67, plain.candidate.in_features)
    layers = deepcopy(plain).to(device)
    features = of_sources.to(device), of_candidates.to(device)
    actual = layers.read_out(*features, layers.output.weight, layers.output.bias)
    return _error([actual[..., 0]], [plain(of_sources, of_candidates)[0]])


def _gather_error(device: torch.device) -> float:
    rows = torch.randn(_NODES, Config.dim, requires_grad=True)
    index = torch.randint(_NODES, (4 * _EVENTS,))
    gathered = ops.OrderedGather(index.to(device))(rows=rows.to(device)), rows[index]
    actual, wanted = (torch.autograd.grad(result.square().sum(), rows) for result in gathered)
    return _error(actual, wanted)


def _with_gradients(result: Tensor, given: Tensor, module: nn.Module) -> list[Tensor]:
    return [result, *torch.autograd.grad(result.square().sum(), [given, *module.parameters()])]


class _PlainCell(nn.RNNCell):
    """A tower runs only torch's own cells in a kernel, so it runs this one in plain torch."""


class _Case:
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
        self.tower, self.device = tower, device
        stream = self.features, self.feed, self.nodes, self.time, self.augmentation, _BATCH
        assert tower.cell is not None
        rows = reference.predict(tower.cell, tower.dim, tower.frequencies, *stream)
        self.states = torch.stack([*rows])
        self.gradients = torch.autograd.grad(self.states.square().sum(), [*tower.parameters()])

    def replay(self, tower: Tower, neighbor_mode: NeighborMode = "queries") -> Replay:
        """Of a fresh copy of the tower, on the device.

        Autograd keeps a node for each weight that it has seen, tied to the stream of that first
        use. A capture on another stream would wait for that one, and fail.
        """
        fresh = deepcopy(tower).to(self.device)
        memory = fresh, self.clock, _NODES, EventFeatures(self.features.numpy())
        replay = Replay(
            *memory, self.augmentation, neighbors=5, neighbor_mode=neighbor_mode, train_batch=_BATCH
        )
        replay.feed(self.feed)
        return replay

    def states_and_gradients(self, replay: Replay) -> list[Tensor]:
        steps = replay.steps(self.nodes, self.time, _BATCH)
        states = torch.cat([step.states for step in steps])
        return [states, *torch.autograd.grad(states.square().sum(), [*replay.tower.parameters()])]

    def tower_error(self) -> float:
        actual = self.states_and_gradients(self.replay(self.tower))
        return _error(actual, [self.states, *self.gradients])

    def dyrep_error(self) -> float:
        shape = Config.dim, _FEATURES, self.clock.frequencies(Config.dim), _HEADS
        fused, plain = Tower(nn.RNNCell, *shape), Tower(_PlainCell, *shape)
        plain.load_state_dict(fused.state_dict())
        actual = self.states_and_gradients(self.replay(fused, "updates"))
        wanted = self.states_and_gradients(self.replay(plain, "updates"))
        return _error(actual, wanted)

    def capture_error(self) -> float:
        replay = self.replay(self.tower)
        weights = [*replay.tower.parameters()]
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
        neighborhood, rows, neighbors, present = self._last_step()
        plain = AttentionLayer(self.tower.dim, self.tower.message_width, _HEADS, 0)
        layer, mask = deepcopy(plain).to(self.device), torch.rand(_HEADS, *present.shape)
        actual = layer(rows.to(self.device), neighborhood, mask.to(self.device))
        own = rows[neighborhood.own_rows.cpu()]
        wanted = reference.attention_layer(plain, own, neighbors, present, mask)
        return _error(_with_gradients(actual, rows, layer), _with_gradients(wanted, rows, plain))

    def context_error(self) -> float:
        """Of attention alone, without the layer's products around it."""
        neighborhood, rows, neighbors, present = self._last_step()
        query = torch.randn(_HEADS, len(present), self.tower.message_width).div_(10)
        query.requires_grad_()
        mask = torch.rand(_HEADS, *present.shape)
        attention = Attention(neighborhood, mask.to(self.device))
        actual = attention(query=query.to(self.device), states=rows.to(self.device))
        wanted = reference.attend(query, neighbors, present, mask)

        def with_gradients(context: Tensor) -> list[Tensor]:
            return [context, *torch.autograd.grad(context.square().sum(), [query, rows])]

        return _error(with_gradients(actual), with_gradients(wanted))

    def _last_step(self) -> tuple[Neighborhood, Tensor, Tensor, Tensor]:
        """What attention reads on the device. Then, on the CPU, the step's rows, and the
        reference's neighbours with the mask of those that are present."""
        *_, step = self.replay(self.tower).steps(self.nodes, self.time, _BATCH)
        plan, frequencies = step.plan, self.tower.frequencies
        neighborhood = Neighborhood(
            plan.query_rows.flatten(), plan.neighbors, step.features, frequencies.to(self.device), 0
        )
        rows = step.rows.detach().cpu().requires_grad_()
        lists = NeighborLists._make(tensor.cpu() for tensor in plan.neighbors)
        neighbors = reference.neighbors(rows, step.features.cpu(), frequencies, lists)
        return neighborhood, rows, neighbors, lists.rows >= 0
