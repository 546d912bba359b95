"""A study as a document, and as the files in its folder."""

import json
from dataclasses import asdict, fields
from typing import Any

import pyarrow as pa

from metatgn.data import write_table
from metatgn.reporting.document import Document, Section, Table
from metatgn.reporting.study_plots import plot
from metatgn.reporting.study_tables import LEGEND, grids, tables, warnings
from metatgn.storage import replacing
from metatgn.studies.study import FORMAT_VERSION, RECORD, Difference, Study
from metatgn.studies.targets import COMPARE, TARGETS

_CELL = ("target", "dataset", "method", "metric")


def study_document(study: Study) -> Document:
    sections = [
        Section(
            TARGETS[target].title,
            tables=list(tables(by_dataset, study.seeds)),
            plot=plot(target, by_dataset, study.seeds),
        )
        for target, by_dataset in grids(study).items()
    ]
    setup = Table(
        "Unless a row says otherwise", [], [[k, _listed(v)] for k, v in study.setup.items()]
    )
    return Document(
        "A study" if grids(study).keys() == {COMPARE} else "Memory Tower Augmentation: a study",
        [LEGEND.format(seeds=study.seeds), *study.notes],
        [*sections, Section("Setup", tables=[setup])],
        warnings(study),
        study.command,
    )


def write_study(study: Study) -> None:
    """Replace the study's own files in its folder, and leave any others."""

    def write(name: str, text: str) -> None:
        with replacing(study.path / name) as scratch:
            scratch.write_text(text, encoding="utf-8")

    if (study.path / RECORD).exists():
        for target in TARGETS:
            (study.path / f"{target}.svg").unlink(missing_ok=True)
    write(RECORD, json.dumps(study.to_json() | {"format_version": FORMAT_VERSION}, indent=1))

    rows: list[dict[str, Any]] = [asdict(row) | {"seeds": study.seeds} for row in study.rows]
    differences = [row | entry for row in rows for entry in row["differences"]]
    results = [*_CELL, "seeds", "trials", "mean", "deviation", "paper", "paper_deviation"]
    compared = [*_CELL, "seeds", *(entry.name for entry in fields(Difference))]
    measured = list({name: None for trial in study.trials for name in trial})
    for name, records, columns in (
        ("results", rows, results),
        ("differences", differences, compared),
        ("trials", study.trials, measured),
    ):
        table = pa.table({column: [r.get(column) for r in records] for column in columns})
        write_table(study.path / f"{name}.csv", table, force=True)

    document = study_document(study)
    write("study.md", document.markdown())
    for section in document.sections:
        if section.plot:
            write(f"{section.plot.name}.svg", section.plot.svg)


def _listed(value: dict[str, Any] | list[str]) -> str:
    return "; ".join([f"{k} {v}" for k, v in value.items()] if isinstance(value, dict) else value)
