"""From targets, datasets and options to the trials that a study needs."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from metatgn.config import Config, flag
from metatgn.data import Dataset
from metatgn.errors import InputError
from metatgn.models import MODELS
from metatgn.studies.targets import COMPARE, SET_BY_PAPER, SET_BY_ROWS, TARGETS, Method
from metatgn.studies.trials import Testing, Trial, fingerprint, has_labels
from metatgn.task.split import Split

_CHOOSING_THE_MODEL = ("preset", "model", "history")
_RANKED_BESIDE = {"ap": "mrr", "inductive_ap": "inductive_mrr"}


@dataclass(frozen=True)
class Block:
    """One target on one dataset."""

    target: str
    dataset: Dataset
    train_events: int
    metrics: tuple[str, ...]
    trials: list[tuple[Method, list[Trial]]]
    """Each method with its trials, in the order of their seeds."""


@dataclass
class Design:
    seeds: int
    options: dict[str, Any]
    testing: Testing
    blocks: list[Block] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)
    """By key. Targets that need the same configuration share its trial."""
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def make(
        cls,
        methods: Mapping[str, Sequence[Method]],
        datasets: Sequence[Dataset],
        seeds: int,
        options: dict[str, Any],
        testing: Testing,
    ) -> "Design":
        """`methods` has the rows of each target."""
        for name in options.keys() & (SET_BY_ROWS | SET_BY_PAPER):
            raise InputError(
                f"`reproduce` sets {flag(name)} itself. To choose it, use compare with --row."
            )
        design = cls(seeds, options, testing)
        for dataset in datasets:
            design._add_blocks(dataset, methods)
        design.skipped = list(dict.fromkeys(design.skipped))
        if not design.blocks:
            raise InputError(" ".join(design.skipped))
        return design

    def names(self) -> dict[str, str]:
        """By key, what each trial's method is called: in full, if any target says it in full."""
        found = [(t.key, m.name) for b in self.blocks for m, trials in b.trials for t in trials]
        named: dict[str, str] = {}
        for key, name in sorted(found, key=lambda entry: entry[1].startswith("+")):
            named.setdefault(key, f"DyRep {name}" if name.startswith("+") else name)
        return named

    def needing_heads(self) -> set[str]:
        blocks = (block for block in self.blocks if TARGETS[block.target].needs_labels)
        return {trial.key for block in blocks for _, trials in block.trials for trial in trials}

    def shared_options(self) -> dict[str, Any]:
        """The options that are the same in every trial that has them, defaults included."""
        values: dict[str, list[Any]] = {}
        for trial in self.trials.values():
            unsupported = MODELS[trial.config.model].unsupported
            for name, value in asdict(trial.config).items():
                if name not in SET_BY_ROWS | unsupported:
                    values.setdefault(name, []).append(value)
        shared = {name: first for name, (first, *rest) in values.items() if set(rest) <= {first}}
        return {k: v for k, v in (shared | asdict(self.testing)).items() if v is not None}

    def _add_blocks(self, dataset: Dataset, methods: Mapping[str, Sequence[Method]]) -> None:
        data = fingerprint(dataset)
        for target, listed in methods.items():
            # An explicit update rule holds for all of a table, which leaves no row for another.
            one_rule = "updates" in self.options and target != COMPARE
            rows = [method for method in listed if not (one_rule and "updates" in method.options)]
            if not rows:
                self.skipped.append(f"{target} has no row for the chosen --models.")
            elif TARGETS[target].needs_labels and not has_labels(dataset):
                self.skipped.append(
                    f"{target} needs labels of two classes, and {dataset.name} has none."
                )
            else:
                start = {} if target == COMPARE else {"preset": "paper"}
                trials = [(row, self._trials(start | row.options, dataset, data)) for row in rows]
                events = len(Split.make(dataset, trials[0][1][0].config).training(dataset))
                self.blocks.append(Block(target, dataset, events, self._metrics(target), trials))

    def _metrics(self, target: str) -> tuple[str, ...]:
        own = TARGETS[target].metrics
        ranked = [_RANKED_BESIDE[metric] for metric in own if metric in _RANKED_BESIDE]
        return (*own, *ranked) if self.testing.candidates else own

    def _trials(self, own: dict[str, Any], dataset: Dataset, data: str) -> list[Trial]:
        configs = (self._config(own, seed) for seed in range(self.seeds))
        trials = (Trial(dataset, data, config, testing=self.testing) for config in configs)
        return [self.trials.setdefault(trial.key, trial) for trial in trials]

    def _config(self, own: dict[str, Any], seed: int) -> Config:
        """A shared option reaches each model that supports it."""
        if "seed" in own:
            raise InputError("A row takes no --seed. Every row is run with each of --seeds.")
        choosing = {k: v for k, v in (self.options | own).items() if k in _CHOOSING_THE_MODEL}
        backbone = MODELS[Config.of(**choosing).model]
        shared = {k: v for k, v in self.options.items() if k not in backbone.unsupported}
        return backbone.resolve(Config.of(seed=seed, **shared | own))
