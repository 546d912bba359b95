"""The MRR of no model at all: rank all destinations by when the source last met each."""

import argparse
from collections import defaultdict
from itertools import groupby
from pathlib import Path

import numpy as np
import streams

from metatgn.data import quantile_cuts


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stream", default="wikipedia", help="a name from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    arguments = parser.parse_args()
    data = streams.load(arguments.stream, arguments.data)
    _, test_start = quantile_cuts(data.time)
    destinations, ranks = len(np.unique(data.dst)), []
    last_met: dict[int, dict[int, float]] = defaultdict(dict)
    events = zip(range(len(data)), data.src, data.dst, data.time, strict=True)
    for time, group in groupby(events, key=lambda event: event[3]):
        tie = [event[:3] for event in group]
        for position, src, dst in tie:
            if position < test_start:
                continue
            # As in `evaluate`, the source's true destinations at this time are no candidates.
            true = {other for _, source, other in tie if source == src}
            scores = np.full(destinations - len(true), -np.inf)
            met = [when for other, when in last_met[src].items() if other not in true]
            scores[: len(met)] = met
            own = last_met[src].get(dst, -np.inf)
            ranks.append(1 + (scores > own).sum() + (scores == own).sum() / 2)
        for _, src, dst in tie:
            last_met[src][dst] = time
    print(f"MRR {np.mean(1 / np.array(ranks)):.4f} over {len(ranks):,} test events")


if __name__ == "__main__":
    main()
