"""`augment`: the graphs that MeTA draws for the first epoch, in the user's terms."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from metatgn.augmentation.levels import Level, draw_levels
from metatgn.config import Config
from metatgn.task import DatasetLike, Task, dataset_or_default


@dataclass(frozen=True)
class Augmented:
    task: Task
    levels: list[Level]

    def tables(self) -> Iterator[pa.Table]:
        """For each level: `level`, `event`, `src`, `dst`, `time`, `stamp` and `release`."""
        data, clock = self.task.dataset, self.task.clock
        for number, level in enumerate(self.levels, 1):
            copies, event = level.copies, self.task.training[level.copies.original]
            time = data.time[event]
            shift = (copies.stamp - clock.stamps(time)) * clock.mean_gap
            if data.schema.time_unit or np.abs(data.time[[0, -1]]).max() > 2**53:
                shift = shift.round().astype(data.time.dtype)
            times = {"time": time, "stamp": time + shift, "release": time + shift.clip(0)}
            ends = {"src": data.nodes.ids(copies.src), "dst": data.nodes.ids(copies.dst)}
            columns = {"level": np.full(len(event), number), "event": event} | ends
            columns |= {name: data.schema.format_times(values) for name, values in times.items()}
            yield pa.table(columns).take(np.lexsort((event, times["release"])))


def augment(dataset: DatasetLike = None, **options: Any) -> Augmented:
    """Draw each level's graph. `options` are those of `train`: `magnitudes`, `seed` and so on."""
    config = Config.of(**options)
    task = Task.make(dataset_or_default(dataset), config)
    clean = task.feed(task.training)
    drawn = {
        block.start: draw_levels(clean[block], config.augmentation, config.seed, 1)
        for block in clean.blocks()
    }
    return Augmented(task, [_joined(parts, drawn) for parts in zip(*drawn.values(), strict=True)])


def _joined(parts: Sequence[Level], starts: Iterable[int]) -> Level:
    first, *rest = (
        replace(part.copies, original=part.copies.original + start)
        for part, start in zip(parts, starts, strict=True)
    )
    return Level(sum(rest, first), sum(p.removed for p in parts), sum(p.added for p in parts))
