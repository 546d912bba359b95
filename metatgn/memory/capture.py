"""Runs whole steps from CUDA graphs, so that each costs the host one upload and one launch.

A graph holds addresses and shapes. So plans are padded, and each capacity has one buffer that
all its plans pass through. On the CPU the same happens, with a plain call in place of the graph.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, partial

import torch

from metatgn.memory.padding import Capacity, pad
from metatgn.memory.plan import Plan
from metatgn.memory.replay import Replay, Step
from metatgn.memory.upload import StagingBuffer, Uploader

Work = Callable[[], None]
Record = Callable[[Work], Work]
"""Captures work without running it, and returns a function that replays it."""


@contextmanager
def captured(
    replay: Replay, batch_size: int, work: Callable[[Step], None]
) -> Iterator[Callable[[Plan], None]]:
    """Gives a function that acts as `work(replay.execute(plan))` does, for plans with predictions.

    `work` is not called for every plan. It must leave its results in tensors that outlive it,
    ignore predictions about node -1, and never wait for the GPU. The replay must not grow.
    """
    device = replay.table.device
    resident, uploader = replay.features.resident(device), Uploader(device)
    buffers: dict[Capacity, StagingBuffer] = {}
    recordings: dict[Capacity, Work] = {}

    def step(staging: StagingBuffer) -> None:
        plan = staging.plan
        features = staging.features if resident is None else resident.index_select(0, plan.events)
        work(replay.run(plan, features))

    def run(plan: Plan) -> None:
        capacity = Capacity.of(plan, batch_size)
        plan = pad(plan, capacity)
        features = replay.features.take(plan.events) if resident is None else torch.empty(0)
        first = capacity not in buffers
        if first:
            buffers[capacity] = StagingBuffer(plan, features, device)
        uploader.send(plan, features, buffers[capacity])
        # What is made on first use, such as the optimiser's state, must be made outside a graph.
        # This real step does that, so there is no warm-up to undo.
        if first:
            return step(buffers[capacity])
        if capacity not in recordings:
            recordings[capacity] = record(partial(step, buffers[capacity]))
        return recordings[capacity]()

    with _recorder(device) as record:
        yield run


@cache
def _side_stream(device: torch.device) -> torch.cuda.Stream:
    """The default stream cannot be captured. One is shared, as cuBLAS keeps memory for each."""
    return torch.cuda.Stream(device)


@contextmanager
def _recorder(device: torch.device) -> Iterator[Record]:
    if device.type != "cuda":
        yield lambda work: work
        return
    # Graphs leave nothing in their memory from one replay to the next, so they can share it.
    pool, graphs = torch.cuda.graph_pool_handle(), []

    def record(work: Work) -> Work:
        # torch.cuda.graph would first wait for the GPU and empty the allocator's cache.
        graph = torch.cuda.CUDAGraph()
        graphs.append(graph)
        graph.capture_begin(pool, capture_error_mode="thread_local")
        try:
            work()
        finally:
            graph.capture_end()
        return graph.replay

    stream = _side_stream(device)
    stream.wait_stream(torch.cuda.current_stream(device))
    with torch.cuda.device(device), torch.cuda.stream(stream):
        try:
            yield record
        finally:
            stream.synchronize()
            for graph in graphs:
                graph.reset()
            torch.cuda.empty_cache()  # Nothing else gives the pool's memory back.
