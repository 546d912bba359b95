"""`reproduce`: the paper's tables and figure, or one's own configurations, on prepared datasets."""

import os
import secrets
import shlex
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal

from metatgn.config import Config, Negatives, check_testing, command_line
from metatgn.data import Dataset
from metatgn.errors import InputError, StorageError
from metatgn.progress import Progress, silent
from metatgn.reporting.study_files import write_study
from metatgn.storage import MANIFEST, home
from metatgn.studies import aggregation
from metatgn.studies.commands import dataset_argument, option_flags
from metatgn.studies.design import Design
from metatgn.studies.runner import check_count, check_workers, run_trials
from metatgn.studies.study import Study
from metatgn.studies.targets import COMPARE, NAMES, TARGETS, Method, compared
from metatgn.studies.trials import Outcome, Testing, code_version
from metatgn.task import DatasetLike, dataset_or_default

MAX_SEEDS = 1000


def reproduce(
    targets: str | Sequence[str],
    datasets: DatasetLike | Sequence[DatasetLike] = None,
    *,
    models: str | Sequence[str] | None = None,
    rows: Mapping[str, Mapping[str, Any]] | None = None,
    coarse: bool = False,
    negatives: Negatives = "random",
    candidates: int | Literal["all"] | None = None,
    seeds: int = 3,
    jobs: int | None = None,
    ray: str | None = None,
    train: bool = True,
    out: str | os.PathLike[str] | None = None,
    force: bool = False,
    progress: Progress = silent,
    on_event: Callable[[str], None] = lambda _: None,
    **options: Any,
) -> Study:
    """Run the trials of `targets` that are not stored yet, and write the study to `out`.

    `options` are those of `train`, less the ones that a target sets. The target "compare" has the
    `rows`, each a name with options of its own. `negatives` and `candidates` are as in `evaluate`.
    With `train=False` only stored trials count. A failed trial raises nothing: see
    `Study.complete`. `on_event` is given a line at the start, and another as each trial ends.
    """
    options = {name: value for name, value in options.items() if value is not None}
    check_count("--seeds", seeds, MAX_SEEDS)
    check_workers(Config.of(**options), jobs, ray)
    check_testing(negatives, candidates)
    rows_of = _choose("--models", "all" if models is None else models, NAMES)
    methods, sources = _methods(targets, rows_of, rows, coarse), _listed(datasets)
    if models is not None and methods.keys() == {COMPARE}:
        raise InputError("--models applies to the paper's targets. Give each --row its --model.")
    data = _load(sources)
    design = Design.make(methods, data, seeds, options, Testing(negatives, candidates))
    path = _claim(out, force)

    outcomes = _outcomes(design, train, jobs, ray, progress, on_event)
    study_options = {
        "datasets": [dataset_argument(*pair) for pair in zip(sources, data, strict=True)],
        "models": None if models is None else rows_of,
        "coarse": coarse or None,
        "negatives": None if negatives == "random" else negatives,
        "candidates": candidates,
        "seeds": seeds,
        "jobs": jobs,
        "ray": ray,
    }
    flags = [*command_line(study_options), *option_flags(options)]
    for name, own in (rows or {}).items():
        flags += ["--row", f"{name}: {shlex.join(option_flags(dict(own)))}".strip()]
    records = aggregation.trial_records(design, outcomes)
    study = Study(
        path,
        shlex.join(["metatgn", "reproduce", *methods, *flags]),
        seeds,
        _setup(design, outcomes),
        [row for block in design.blocks for row in aggregation.rows(block, outcomes)],
        records,
        aggregation.problems(records),
        list(dict.fromkeys(aggregation.notes(design, outcomes))),
    )
    write_study(study)
    return study


def _methods(
    targets: str | Sequence[str],
    models: Sequence[str],
    rows: Mapping[str, Mapping[str, Any]] | None,
    coarse: bool,
) -> dict[str, Sequence[Method]]:
    """The rows of each target that was named."""
    chosen = _choose("TARGET", targets, TARGETS)
    if COMPARE not in _words(targets):  # "all" is all of the paper
        chosen = [target for target in chosen if target != COMPARE]
    if bool(rows) != (COMPARE in chosen):
        raise InputError(
            'The target compare and --row go together, as in: compare --row "default:" --row '
            '"counts: --model counts".'
        )
    methods: dict[str, Sequence[Method]] = {
        target: [
            method
            for method in TARGETS[target].methods
            if method.options["model"] in models and (method.coarse or not coarse)
        ]
        for target in chosen
    }
    if rows:
        for name in rows:
            if not name or name != name.strip() or ":" in name:
                raise InputError(f"A row needs a name with no colon or outer space, not {name!r}.")
        methods[COMPARE] = compared(rows)
    return methods


def _outcomes(
    design: Design,
    train: bool,
    jobs: int | None,
    ray: str | None,
    progress: Progress,
    on_event: Callable[[str], None],
) -> dict[str, Outcome]:
    names, headed = design.names(), design.needing_heads()
    outcomes = {
        key: trial.stored() or Outcome(error="Not run yet.") for key, trial in design.trials.items()
    }
    pending = [
        design.trials[key]
        for key, outcome in outcomes.items()
        if outcome.error or (outcome.head_error and key in headed)
    ]
    datasets = ", ".join(dict.fromkeys(block.dataset.name for block in design.blocks))
    on_event(f"{len(outcomes)} trials on {datasets}: {len(outcomes) - len(pending)} are stored.")
    ended = run_trials(pending if train else [], jobs=jobs, ray=ray, progress=progress)
    for done, (trial, outcome) in enumerate(ended, 1):
        if outcome.error:
            result = f"failed. {outcome.error}"
        else:
            result = f"AP {outcome.metrics['ap']:.4f}, {len(outcome.epochs)} epoch(s), "
            result += f"{outcome.seconds:.0f} s"
        name = f"{names[trial.key]} on {trial.dataset.name}, seed {trial.config.seed}"
        on_event(f"{done}/{len(pending)} {name}: {result}")
        # A second try for the sake of the head must not cost what the first one measured.
        if outcomes[trial.key].error or not outcome.error:
            outcomes[trial.key] = outcome
    return outcomes


def _setup(design: Design, outcomes: dict[str, Outcome]) -> dict[str, Any]:
    return {
        "options": design.shared_options(),
        "data": {trial.dataset.name: trial.data for trial in design.trials.values()},
        "code": code_version(),
        "machines": sorted({outcome.machine for outcome in outcomes.values()} - {""}),
    }


def _words(given: str | Sequence[str]) -> list[str]:
    text = given if isinstance(given, str) else " ".join(given)
    return text.lower().replace(",", " ").split()


def _choose(what: str, given: str | Sequence[str], known: Collection[str]) -> list[str]:
    names = _words(given)
    for name in names or [""]:
        if name != "all" and name not in known:
            raise InputError(f"{what} takes {', '.join(known)} or all, not {name!r}.")
    return [name for name in known if name in names or "all" in names]


def _listed(given: DatasetLike | Sequence[DatasetLike]) -> Sequence[DatasetLike]:
    if isinstance(given, str):
        return [name.strip() for name in given.split(",")]
    return given if isinstance(given, Sequence) else [given]


def _load(sources: Sequence[DatasetLike]) -> list[Dataset]:
    datasets = [dataset_or_default(source) for source in sources]
    if not datasets or len({dataset.name for dataset in datasets}) < len(datasets):
        raise InputError("--datasets takes one or more datasets, each with a name of its own.")
    return datasets


def _claim(out: str | os.PathLike[str] | None, force: bool) -> Path:
    """Make the study's folder now, so that a bad one is refused before hours of training."""
    stamp = f"{time.strftime('%Y%m%d-%H%M%S')}-{secrets.token_hex(2)}"
    path = home() / "studies" / stamp if out is None else Path(out)
    if path.is_file() or (path / MANIFEST).exists():
        raise StorageError(f"{path} is a file, a run or a dataset. Give --out a folder of its own.")
    path.mkdir(parents=True, exist_ok=True)
    if any(path.iterdir()) and not force:
        raise StorageError(f"{path} is not empty. Choose another --out, or pass --force.")
    return path
