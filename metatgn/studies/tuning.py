"""`tune`: a search for magnitudes, period and learning rate that never looks at test events.

The search is a pure function of its seed and of the trials' outcomes, and those are stored. So to
resume it is to run it again.
"""

import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from metatgn.config import Augmentation, Config, chosen_options, spread
from metatgn.errors import InputError, TrainingError
from metatgn.models import MODELS
from metatgn.progress import Progress, silent
from metatgn.studies.commands import dataset_argument, option_flags
from metatgn.studies.runner import check_count, check_workers, run_trials
from metatgn.studies.trials import Outcome, Trial, fingerprint
from metatgn.task import DatasetLike, dataset_or_default
from metatgn.task.split import Split

if TYPE_CHECKING:
    import optuna

ROUND = 4
"""Trials are proposed so many at a time, or `jobs` at a time if that is more."""
WARM_UP = 3
"""No trial is pruned before it has had so many epochs."""
MAX_TRIALS = 10_000


@dataclass(frozen=True)
class Attempt:
    options: dict[str, Any]
    value: float | None
    """Its best validation AP or MRR. None if it failed, for the reason in `error`."""
    epochs: int
    pruned: bool
    error: str | None


@dataclass(frozen=True)
class Tuning:
    dataset: str
    metric: str
    best: dict[str, Any]
    """The searched options of the best trial, as `train` takes them."""
    value: float
    command: str
    """What trains the best trial again, into a run."""
    trials: list[Attempt]


def tune(
    dataset: DatasetLike = None,
    *,
    trials: int = 20,
    jobs: int | None = None,
    ray: str | None = None,
    progress: Progress = silent,
    on_trial: Callable[[Attempt], None] = lambda _: None,
    **options: Any,
) -> Tuning:
    """Search on validation data. `options` are those of `train`, and are held as given."""
    check_count("--trials", trials, MAX_TRIALS)
    given = chosen_options(**options)
    config, data = Config.of(**given), dataset_or_default(dataset)
    check_workers(config, jobs, ray)
    Split.make(data, config)
    search, digest = _Search(config, given), fingerprint(data)
    attempts: list[Attempt] = []
    size = max(ROUND, jobs or 0)
    for first in range(0, trials, size):
        asked, floor = [search.ask() for _ in range(min(size, trials - first))], search.floor()
        batch = [Trial(data, digest, Config.of(**given | own), floor=floor) for _, own in asked]
        outcomes = {trial.key: trial.stored() for trial in batch}
        missing = {trial.key: trial for trial in batch if outcomes[trial.key] is None}
        ended = run_trials([*missing.values()], jobs=jobs, ray=ray, progress=progress)
        outcomes |= {trial.key: outcome for trial, outcome in ended}
        for (proposal, own), trial in zip(asked, batch, strict=True):
            attempts.append(search.tell(proposal, own, outcomes[trial.key] or Outcome()))
            on_trial(attempts[-1])
        if all(attempt.error for attempt in attempts):
            raise TrainingError(f"Every trial failed. The first: {attempts[0].error}")
    best = max(attempts, key=lambda attempt: attempt.value or 0)
    named = {name: value for name, value in options.items() if name not in ("device", "threads")}
    source = dataset_argument(dataset, data)
    command = shlex.join(["metatgn", "train", source, *option_flags(named | best.options)])
    return Tuning(data.name, search.metric, best.options, best.value or 0, command, attempts)


class _Search:
    """Optuna's TPE sampler over the options that were left open, and the median rule for pruning.

    A trial's thresholds are fixed before it starts, so a worker never has to reach the study.
    """

    def __init__(self, config: Config, given: dict[str, Any]) -> None:
        try:
            import optuna
        except ImportError:
            raise InputError("tune needs Optuna. Install it: pip install optuna") from None
        self._levels = config.augmentation.levels
        tower = ["magnitudes", "period"] if MODELS[config.model].resolve(config).augment else []
        if tower and self._levels == 1:
            tower.remove("period")  # One level has no transitions.
        self._open = {*tower, "lr"} - given.keys()
        if not self._open or config.model == "edgebank":
            raise InputError("These options leave nothing to search. Use train.")
        self.metric = f"val_{config.select}"
        self._states, self._curves = optuna.trial.TrialState, list[np.ndarray]()
        optuna.logging.set_verbosity(optuna.logging.WARNING)
        # The constant liar keeps the proposals of one round apart.
        sampler = optuna.samplers.TPESampler(
            seed=config.seed, n_startup_trials=2 * ROUND, constant_liar=True, multivariate=True
        )
        self._study = optuna.create_study(direction="maximize", sampler=sampler)
        low, high = Augmentation.magnitudes
        defaults = {"low": low, "high": high, "period": Augmentation.period, "lr": Config.lr}
        self._study.enqueue_trial(defaults)

    def ask(self) -> tuple["optuna.Trial", dict[str, Any]]:
        proposal = self._study.ask()
        return proposal, dict(self._suggest(proposal))

    def floor(self) -> tuple[float, ...]:
        """For each epoch, the median of what the finished trials had reached by then."""
        if len(self._curves) < ROUND:
            return ()
        epochs = max(map(len, self._curves))
        padded = [np.pad(curve, (0, epochs - len(curve)), "edge") for curve in self._curves]
        medians = np.median(padded, 0)
        medians[: WARM_UP - 1] = 0
        return tuple(medians.tolist())

    def tell(self, proposal: "optuna.Trial", options: dict[str, Any], outcome: Outcome) -> Attempt:
        curve = [entry[self.metric] for entry in outcome.epochs]
        if outcome.error:
            self._study.tell(proposal, state=self._states.FAIL)
        elif outcome.pruned:
            proposal.report(max(curve), len(curve))
            self._study.tell(proposal, state=self._states.PRUNED)
        else:
            self._study.tell(proposal, max(curve))
            self._curves.append(np.maximum.accumulate(curve))
        return Attempt(options, max(curve, default=None), len(curve), outcome.pruned, outcome.error)

    def _suggest(self, proposal: "optuna.Trial") -> Iterator[tuple[str, Any]]:
        if "magnitudes" in self._open:
            low = proposal.suggest_float("low", 0, 0.5, step=0.05)
            high = proposal.suggest_float("high", 0, 1, step=0.05) if self._levels > 1 else low
            yield "magnitudes", spread(min(low, high), max(low, high), self._levels)
        if "period" in self._open:
            yield "period", proposal.suggest_int("period", 1, 100, log=True)
        if "lr" in self._open:
            yield "lr", float(f"{proposal.suggest_float('lr', 2e-4, 1e-2, log=True):.2g}")
