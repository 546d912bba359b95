"""Runs trials in this process, in several, or on a Ray cluster, and stores each as it ends."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from metatgn.config import Config
from metatgn.errors import InputError
from metatgn.progress import Progress, silent
from metatgn.studies.cluster import on_cluster
from metatgn.studies.processes import in_processes
from metatgn.studies.trials import Outcome, Trial

MAX_JOBS = 10_000
_RETRIES = 2
"""How often a trial starts again after its worker died. A trial's own error is not retried."""
# Rough costs of an epoch, against TGN on one level. They decide only the order of trials.
_COSTS = {"edgebank": 0, "ctdne": 0.5, "jodie": 0.5, "tgat": 5}


def check_count(name: str, value: int | None, most: int) -> None:
    if value is not None and not (isinstance(value, int) and 1 <= value <= most):
        raise InputError(f"{name} must be a whole number from 1 to {most:,}, not {value!r}.")


def check_workers(config: Config, jobs: int | None, ray: str | None) -> None:
    check_count("--jobs", jobs, MAX_JOBS)
    if config.device == "cuda" and ray is None:
        from metatgn.machine.devices import choose_device

        choose_device(config.device)


def run_trials(
    trials: Sequence[Trial],
    *,
    jobs: int | None = None,
    ray: str | None = None,
    progress: Progress = silent,
) -> Iterator[tuple[Trial, Outcome]]:
    """Yield each trial as it ends, once it is stored. Failures are yielded too, but not stored.

    `jobs` is how many run at once: by default one, or as many as the cluster at `ray` can take.
    The longest start first, so that no worker is left with a long one at the end.
    """
    if not trials:
        return
    trials = sorted(trials, key=_cost, reverse=True)
    if ray is not None:
        ended = on_cluster(trials, ray, jobs or len(trials), _RETRIES)
    elif jobs and jobs > 1:
        ended = in_processes(trials, min(jobs, len(trials)), _RETRIES)
    else:
        ended = ((trial, trial.run(progress=progress)) for trial in trials)
    progress("Trials", 0, len(trials))
    with closing(ended):
        for done, (trial, outcome) in enumerate(ended, 1):
            if outcome.error is None:
                trial.store(outcome)
            progress("Trials", done, len(trials))
            yield trial, outcome


def _cost(trial: Trial) -> float:
    config = trial.config
    tower = 1 if config.augment is False else 1 + config.augmentation.levels / 2
    return len(trial.dataset) * _COSTS.get(config.model, 1) * tower
