"""The time of each command, start-up included, and of the Python function of the same name."""

import argparse
import os
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import streams
from processes import command

import metatgn
from metatgn.config import command_line

MODELS = "blend", "tgn", "dyrep", "jodie", "tgat", "edgebank"
Call = tuple[str, list[str], dict[str, Any]]


def calls(models: list[str]) -> dict[str, Call]:
    """In an order in which each finds what it needs."""
    once, writes = {"epochs": 1, "force": True}, {"out": "out.parquet", "force": True}
    return {
        "prepare": ("prepare", ["events.csv"], {"label": "label", "force": True}),
        "augment": ("augment", ["events"], writes),
        **{
            f"train, {name}": ("train", ["events"], {"model": name, "out": name} | once)
            for name in models
        },
        "evaluate": ("evaluate", ["blend"], {}),
        "classify": ("classify", ["blend"], {}),
        "score": ("score", ["blend", "new.csv"], writes),
        "recommend": ("recommend", ["blend"], {"sources": "sources.csv"} | writes),
        "embed": ("embed", ["blend"], writes),
        "update": ("update", ["blend", "new.csv"], {}),
        "report": ("report", ["blend"], writes | {"out": "page.html"}),
    }


def write_inputs(data: metatgn.Dataset, folder: Path) -> None:
    """Nine tenths of the events are the dataset, and the rest come later."""
    label = np.random.default_rng(0).random(len(data)) < 0.05
    table = pd.DataFrame({"src": data.src, "dst": data.dst, "time": data.time, "label": 1 * label})
    table[: len(data) * 9 // 10].to_csv(folder / "events.csv", index=False)
    table[len(data) * 9 // 10 :].to_csv(folder / "new.csv", index=False)
    table.src.drop_duplicates()[:100].to_csv(folder / "sources.csv", index=False)


def in_python(name: str, arguments: list[str], options: dict[str, Any]) -> float:
    """Answers are taken as tables, and not written."""
    options, started = dict(options), time.perf_counter()
    if "sources" in options:
        options["sources"] = pd.read_csv(options["sources"]).src.tolist()
    if answers := options.get("out") == "out.parquet":
        del options["out"], options["force"]
    result = getattr(metatgn, name)(*arguments, **options)
    if answers:
        [*result.tables()] if name == "augment" else result.to_arrow()
    return time.perf_counter() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streams", default="manufacturing,mathoverflow", help="from streams.py")
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    parser.add_argument("--models", default=",".join(MODELS), help="blend must be among them")
    arguments = parser.parse_args()
    files = arguments.data.resolve()
    for name in dir(metatgn):
        getattr(metatgn, name)

    print("| stream | command | seconds | in Python |\n" + "|---" * 4 + "|")
    for name in arguments.streams.split(","):
        with tempfile.TemporaryDirectory() as shell, tempfile.TemporaryDirectory() as python:
            for folder in shell, python:
                write_inputs(streams.load(name, files), Path(folder))
            os.chdir(python)
            os.environ["METATGN_HOME"] = python
            for label, (verb, given, options) in calls(arguments.models.split(",")).items():
                outside = command(Path(shell), verb, *given, *command_line(options)).seconds
                inside = in_python(verb, given, options)
                print(f"| {name} | {label} | {outside:.1f} | {inside:.2f} |", flush=True)


if __name__ == "__main__":
    main()
