"""A shop's questions, through the command line: next week's lists, kinds of event, and scale."""

import argparse
import os
import tarfile
import tempfile
from pathlib import Path
from typing import Any

import pandas as pd
from processes import command

import metatgn

KINDS = {"a2q": "answer", "c2q": "comment on a question", "c2a": "comment on an answer"}


def run_all(commands: list[str]) -> dict[str, Any]:
    """Prints the time and memory of each command. Returns the last one's result."""
    print("| command | seconds | GB |\n|---|---|---|")
    for line in commands:
        measured = command(Path.cwd(), *line.split())
        print(
            f"| {line.split()[0]} | {measured.seconds:.0f} | {measured.peak_bytes / 1e9:.1f} |",
            flush=True,
        )
    return measured.result


def print_back_test(result: dict[str, Any]) -> None:
    print("\n| items | method | precision | recall | NDCG | items at a cut |\n" + "|---" * 6 + "|")
    for items, found in ("all", result), ("new", result["new"]):
        for method, own in ({"model": found["test"]} | found["baselines"]).items():
            cells = [
                f"{own[m]:.3f} ± {own[f'{m}_error']:.3f}" for m in ("precision", "recall", "ndcg")
            ]
            print(f"| {items} | {method} | {' | '.join(cells)} | {own['items']:,.0f} |")


def retail(data: Path) -> None:
    with tarfile.open(data / "online-retail.tar.xz") as packed:
        packed.extractall()
    columns = "--src CustomerID --dst StockCode --time InvoiceDate --features Quantity,UnitPrice"
    commands = [
        f"prepare by-day {columns} --bipartite --skip-incomplete",
        "train by-day --out retail",
        "evaluate retail --horizon 7d",
    ]
    print_back_test(run_all(commands))


def grocer(data: Path) -> None:
    Path("transactions.parquet").symlink_to(data / "transactions.parquet")
    columns = "--src household_id --dst product_id --time transaction_timestamp"
    commands = [
        f"prepare transactions.parquet {columns} --bipartite",
        "train transactions --epochs 1 --out grocer",
        "recommend grocer --out lists.parquet",
        "evaluate grocer --horizon 7d",
    ]
    print_back_test(run_all(commands))


def kinds(data: Path) -> None:
    """Both variants rank the same test answers, among all who have had an answer."""
    events = pd.concat(
        pd.read_csv(
            data / f"sx-mathoverflow-{code}.txt.gz", sep=" ", names=["src", "dst", "time"]
        ).assign(kind=kind)
        for code, kind in KINDS.items()
    )
    answers = events[events.kind == "answer"]
    val_from, test_from = answers.time.quantile([0.7, 0.85]).astype(int)
    print("| history | MRR |\n|---|---|")
    for name, table in ("answers", answers), ("answers and comments", events):
        dataset = metatgn.prepare(table, "mathoverflow", kind="kind", force=True)
        run = metatgn.train(
            dataset, model="counts", target="answer", val_from=val_from, test_from=test_from
        )
        print(f"| {name} | {metatgn.evaluate(run, candidates='all').test['mrr']:.4f} |", flush=True)


def main() -> None:
    parts = {"retail": retail, "grocer": grocer, "kinds": kinds}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", choices=parts)
    parser.add_argument("--data", type=Path, default=Path("data"), help="the public files")
    arguments = parser.parse_args()
    data = arguments.data.resolve()
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        os.environ["METATGN_HOME"] = folder
        parts[arguments.part](data)


if __name__ == "__main__":
    main()
