"""Test AP of whole runs, as the mean and deviation over seeds. Finished trials are reused."""

import argparse
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import streams

from metatgn import Config
from metatgn.studies.runner import run_trials
from metatgn.studies.trials import Trial, fingerprint

VARIANTS: dict[str, dict[str, Any]] = {
    "batched": {"history": False, "augment": False, "updates": "batched"},
    "exact": {"history": False, "augment": False},
    "meta": {"history": False},
    "history": {"augment": False},
    "default": {},
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="collegemsg,wikipedia", help="names from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--variants", default=",".join(VARIANTS))
    parser.add_argument("--protocol", default="published")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--epochs", type=int)
    parser.add_argument("--jobs", type=int, default=1)
    arguments = parser.parse_args()
    shared = {"protocol": arguments.protocol, "epochs": arguments.epochs}

    print("| stream | variant | AP | inductive AP | accuracy | best epoch |\n" + "|---" * 6 + "|")
    for name, variant in product(arguments.streams.split(","), arguments.variants.split(",")):
        data = streams.load(name, arguments.data)
        configs = (Config.of(seed=s, **shared, **VARIANTS[variant]) for s in range(arguments.seeds))
        trials = [Trial(data, fingerprint(data), config) for config in configs]
        for _, outcome in run_trials([t for t in trials if not t.stored()], jobs=arguments.jobs):
            if outcome.error:
                raise SystemExit(outcome.error)
        metrics = [trial.stored().metrics for trial in trials]
        cells = []
        for key in "ap", "inductive_ap", "accuracy":
            values = 100 * np.array([found.get(key, np.nan) for found in metrics])
            cells.append(
                f"{values.mean():.2f}" + (f" ± {values.std(ddof=1):.2f}" if len(values) > 1 else "")
            )
        epochs = ", ".join(f"{found['best_epoch']:.0f}" for found in metrics)
        print(f"| {name} | {variant} | {' | '.join(cells)} | {epochs} |", flush=True)


if __name__ == "__main__":
    main()
