"""Stores a small dataset and a run of each model, with their answers, as a release's fixture.

Run it once, with the release installed: python tests/releases/pin.py tests/releases/0.1.0.tar.xz
"""

import json
import os
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import metatgn

COMMON = {"dim": 4, "epochs": 2, "batch_size": 50, "threads": 1}
RUNS = {
    "tgn": {"levels": 3},
    "dyrep": {"preset": "paper", "updates": "batched"},
    "jodie": {},
    "tgat": {"neighbors": 3},
    "ctdne": {},
    "edgebank": {},
}


def write_tables():
    """Ties, blanks, a rare category, and later a late event, new nodes and ids such as 14.0."""
    rng, count = np.random.default_rng(0), 460
    user = rng.integers(0, 24, count)
    amount = rng.lognormal(3, 1, count).round(2)
    events = pd.DataFrame(
        {
            "user": user.astype(str),
            "item": 2 * rng.integers(0, 6, count) + user % 2,
            "time": pd.to_datetime(
                1_700_000_000 + 600 * rng.integers(0, 3, count).cumsum(), unit="s"
            ),
            "amount": np.where(rng.random(count) < 0.1, np.nan, amount),
            "channel": rng.choice(["web", "shop"], count),
            "label": np.where(rng.random(count) < 0.1, np.nan, amount > 50),
        }
    )
    events.loc[390::20, "channel"] = "app"
    events.loc[405::10, "user"] = ["14.0", "77.0", "new", "14.0", "77.0", "new"]
    events[:400].drop(index=395).to_csv("events.csv", index=False)
    events.loc[[395, *range(400, 440)]].to_csv("update.csv", index=False)
    events[370:].to_csv("queries.csv", index=False)
    items = {"item": range(11), "price": rng.integers(1, 99, 11), "colour": [*"rgbrgbrgbrg"]}
    pd.DataFrame(items).to_csv("items.csv", index=False)


def answers(run):
    def column(answer, name):
        return answer.to_arrow()[name].to_pylist()

    stream = metatgn.Stream.open(run)
    best = stream.recommend(["3", "14", "14.0"], top=12)
    found = {
        "evaluate": metatgn.evaluate(run).table()["score"].to_pylist(),
        "score": column(stream.score("queries.csv"), "score"),
        "label": column(stream.label("queries.csv"), "label_score"),
        "recommend": column(best, "score"),
    }
    if stream.run.config.model != "edgebank":
        found["embed"] = column(stream.embed(), "e0")
    return found


def main(archive):
    os.environ["METATGN_HOME"] = "."
    write_tables()
    dataset = metatgn.prepare(
        "events.csv", "shop", features="amount,channel", node_features="items.csv"
    )
    found = {}
    for model, options in RUNS.items():
        run = metatgn.train(dataset, out=model, model=model, **COMMON | options).path
        metatgn.classify(run, label_delay="1h")
        metatgn.update(run, "update.csv")
        found[model] = answers(run)
    Path("answers.json").write_text(json.dumps(found))
    with tarfile.open(archive, "w:xz") as packed:
        for path in sorted(Path().iterdir()):
            packed.add(path)


if __name__ == "__main__":
    target = Path(sys.argv[1]).resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        main(target)
