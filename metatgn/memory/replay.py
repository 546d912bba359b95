"""Runs a feed through a tower, step by step. Training, evaluation and serving all use this."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Literal, get_args

import numpy as np
import torch
from torch import Tensor

from metatgn import _core
from metatgn.clock import Clock
from metatgn.config import PLAIN, Augmentation
from metatgn.feed import BLOCK, Feed
from metatgn.memory import ops
from metatgn.memory.features import EventFeatures
from metatgn.memory.plan import Plan
from metatgn.memory.state import State, as_rows
from metatgn.memory.tower import Tower
from metatgn.memory.upload import StagingBuffer, Uploader

NeighborMode = Literal["queries", "updates", "two hops"]
"""Who reads neighbours: a query, the other end of an update, or a query and its neighbours too."""
FeedTarget = Literal["memory", "neighbors", "history"]
"""What a feed goes to: the node states, the lists of neighbours, or the history features."""

MAX_COPIES = 2048
"""The most copies in one step, unless its batch calls for more. Older ones run without gradient."""
_PLANS_AHEAD = 16


@dataclass(frozen=True)
class Step:
    """An executed plan. All its tensors, the plan's too, are on the tower's device."""

    plan: Plan
    rows: Tensor
    """The states that the plan's row numbers refer to."""
    features: Tensor
    """The features that the plan's event numbers refer to."""
    constant_rows: int
    """How many rows, from the first, need no gradient."""
    attributes: Tensor | None = None
    """What node features have added to `rows`, if they have."""

    @property
    def states(self) -> Tensor:
        """The level-1 state of each node asked for: [predictions, nodes, dim]."""
        rows = self.plan.query_rows
        return ops.gather(self.rows, rows.flatten()).view(*rows.shape, self.rows.shape[1])


@dataclass(frozen=True)
class _Mark:
    position: list[int]
    overwritten: list[tuple[Tensor, Tensor]] = field(default_factory=list)
    """For each step since, some slots of the table and what they held before it."""


class Replay:
    """The memory of all nodes on all levels, moving forward in time from states of zero.

    With `train_batch`, steps of that many predictions carry gradient. With `batched`, memory takes
    that many events at once and a node keeps only its last; otherwise every event counts. With
    `sources_only`, only the first node of each prediction is a query.
    """

    def __init__(
        self,
        tower: Tower,
        clock: Clock,
        nodes: int,
        features: EventFeatures,
        augmentation: Augmentation = PLAIN,
        *,
        neighbors: int = 0,
        neighbor_mode: NeighborMode = "queries",
        history: bool = False,
        train_batch: int = 0,
        batched: int = 0,
        sources_only: bool = False,
    ) -> None:
        self.tower, self.clock, self.features = tower, clock, features
        self._max_copies = max(MAX_COPIES, 4 * max(train_batch, batched) * augmentation.levels)
        self.planner = _core.Planner(
            levels=augmentation.levels,
            period=augmentation.period,
            cross_level=augmentation.cross_level,
            neighbors=neighbors,
            neighbor_mode=neighbor_mode,
            batch=batched,
            max_copies=self._max_copies,
            gradient=train_batch > 0,
            history=clock.decay_scales if history else None,
            sources_only=sources_only,
        )
        self.planner.grow(nodes)
        self.table = torch.zeros(self.planner.slots, tower.dim, device=tower.frequencies.device)
        self._gradient = train_batch > 0
        used: dict[FeedTarget, bool] = {
            "memory": tower.cell is not None,
            "neighbors": neighbors > 0,
            "history": history,
        }
        self._held = {target: deque[Feed]() for target in used if used[target]}
        self._marks = deque[_Mark]()
        self._uploader = None if self.table.is_cpu else Uploader(self.table.device)

    def grow(self, nodes: int) -> None:
        """Make room for new nodes, which start cold."""
        self.planner.grow(nodes)
        missing = self.planner.slots - len(self.table)
        if missing > 0:
            spare = self.table.new_zeros(missing + len(self.table) // 8, self.tower.dim)
            self.table = torch.cat([self.table, spare])

    def feed(self, feed: Feed, *only: FeedTarget) -> None:
        """Queue copies. Each takes effect just before the first prediction after its release."""
        for target, held in self._held.items():
            if target in only or not only:
                held.extend(feed[first : first + BLOCK] for first in range(0, len(feed), BLOCK))

    def drop_queued(self) -> dict[FeedTarget, int]:
        """Forget the copies that have not taken effect. Returns how many each target has taken."""
        position = self.planner.position
        self.planner.resume(position)
        for held in self._held.values():
            held.clear()
        taken = zip(get_args(FeedTarget), position, strict=False)
        return {target: count for target, count in taken if target in self._held}

    @property
    def marks(self) -> int:
        return len(self._marks)

    def mark(self) -> None:
        """Note the present, for `rewind`. Only a replay without gradient or transitions can."""
        self.planner.mark()
        self._marks.append(_Mark(self.planner.position))

    def keep_marks(self, newest: int) -> None:
        self.planner.keep(newest)
        while len(self._marks) > newest:
            self._marks.popleft()

    def rewind(self) -> None:
        """Go back to the newest mark, and drop it. What was queued must be fed again."""
        mark = self._marks.pop()
        self.planner.rewind(1)
        self.planner.resume(mark.position)
        if mark.overwritten:
            slots, rows = map(torch.cat, zip(*mark.overwritten, strict=True))
            oldest = torch.from_numpy(np.unique(slots.cpu().numpy(), return_index=True)[1])
            self.table[slots[oldest]] = rows[oldest]

    def state(self) -> State:
        """All but what is queued. It ends the marks."""
        self.keep_marks(0)
        planner = self.planner
        arrays = self.table[: planner.slots].cpu().numpy(), *planner.save()
        return State.of(arrays, position=planner.position, horizon=planner.horizon)

    def restore(self, state: State) -> None:
        table, *rooms = state.rooms()
        self.planner.load(tuple(rooms), state.sizes[1:])
        self.planner.resume(state.facts["position"])
        rows = torch.from_numpy(as_rows(table, np.float32, self.tower.dim))
        self.table = rows.to(self.table.device)

    def history_features(self, nodes: np.ndarray, time: np.ndarray) -> Tensor:
        """The history features that `plans` would give for these predictions, and nothing else."""
        nodes = np.ascontiguousarray(nodes, np.int32)
        ticks, stamps = self.clock.ticks(time), self.clock.stamps(time)
        self._hand_over(ticks)
        features = self.planner.describe(nodes, ticks, stamps)
        return torch.from_numpy(features).to(self.table.device)

    def plans(
        self, nodes: np.ndarray, time: np.ndarray, batch_size: int, terms: np.ndarray | None = None
    ) -> Iterator[Plan]:
        """Plan a prediction for each row of `nodes`, in time order. Execute each plan in turn.

        A row is an event's source and destination, then any other nodes to read; -1 is no node.
        A plan may hold fewer than `batch_size` predictions, or none. It carries their rows of
        `terms`.
        """
        terms = np.empty((len(nodes), 0), np.float32) if terms is None else terms
        nodes = np.ascontiguousarray(nodes, np.int32)
        ticks, stamps = self.clock.ticks(time), self.clock.stamps(time)
        done = 0
        while done < len(nodes):
            batch = slice(done, done + batch_size)
            self._hand_over(ticks[batch])
            threads = torch.get_num_threads()
            members = self.planner.step(nodes[batch], ticks[batch], stamps[batch], threads)
            members["terms"] = terms[done : done + len(members["query_rows"])]
            plan = Plan.from_arrays(members)
            done += plan.predictions
            yield plan

    def execute(self, plan: Plan) -> Step:
        """Run a plan that is on the host, as `plans` gives it."""
        features = self.features.take(plan.events)
        if self._uploader is None:
            return self.run(plan, features)
        staging = StagingBuffer(plan, features, self.table.device)
        self._uploader.send(plan, features, staging)
        return self.run(staging.plan, staging.features)

    def run(self, plan: Plan, features: Tensor) -> Step:
        """Run a plan that is on the tower's device, with the features of its events."""
        with torch.set_grad_enabled(self._gradient and plan.predictions > 0):
            rows = self.tower(self.table, features, plan)
        if self._marks and len(slots := plan.commit_slots):
            self._marks[-1].overwritten.append((slots, self.table.index_select(0, slots)))
        ops.put(rows, plan.commit_rows, self.table, plan.commit_slots)
        return Step(plan, rows, features, plan.loads.shape[0])

    def steps(self, nodes: np.ndarray, time: np.ndarray, batch_size: int) -> Iterator[Step]:
        """Plan and execute, and yield the steps that hold predictions."""
        for plan in self.plans(nodes, time, batch_size):
            step = self.execute(plan)
            if plan.predictions:
                yield step

    def _hand_over(self, ticks: np.ndarray) -> None:
        """Feed only the blocks that this step needs, as the planner copies whatever it is given."""
        for target, held in self._held.items():
            while held and len(ticks) and held[0].release[0] < ticks[-1]:
                if target == "memory" and self.planner.pending > 2 * self._max_copies:
                    break
                self.planner.feed(**vars(held.popleft()), target=target)
                self.planner.release(ticks[0])


def planned_ahead(plans: Iterator[Plan]) -> Iterator[Plan]:
    """The same plans, made on another thread while earlier ones are executed."""
    with ThreadPoolExecutor(1) as planner:
        coming = deque(planner.submit(next, plans, None) for _ in range(_PLANS_AHEAD))
        while (plan := coming.popleft().result()) is not None:
            coming.append(planner.submit(next, plans, None))
            yield plan
