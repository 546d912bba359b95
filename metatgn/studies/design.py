"""From targets, datasets and options to the trials that a study needs."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from typing import Any

from metatgn.config import Config, flag
from metatgn.data import Dataset
from metatgn.errors import InputError
from metatgn.models import MODELS
from metatgn.studies.targets import SET_BY_PAPER, SET_BY_ROWS, TARGETS, Method
from metatgn.studies.trials import Trial, fingerprint, has_labels
from metatgn.task.split import Split


@dataclass(frozen=True)
class Block:
    """One target on one dataset."""

    target: str
    dataset: Dataset
    train_events: int
    trials: list[tuple[Method, list[Trial]]]
    """Each method with its trials, in the order of their seeds."""


@dataclass
class Design:
    seeds: int
    options: dict[str, Any]
    blocks: list[Block] = field(default_factory=list)
    trials: dict[str, Trial] = field(default_factory=dict)
    """By key. Targets that need the same configuration share its trial."""
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def make(
        cls,
        targets: Sequence[str],
        datasets: Sequence[Dataset],
        models: Sequence[str],
        seeds: int,
        options: dict[str, Any],
    ) -> "Design":
        for name in options.keys() & (SET_BY_ROWS | SET_BY_PAPER):
            raise InputError(f"`reproduce` sets {flag(name)} itself. To choose it, use `train`.")
        design = cls(seeds, options)
        for dataset in datasets:
            data, split = fingerprint(dataset), Split.make(dataset, Config.of("paper"))
            for target in targets:
                methods = [m for m in TARGETS[target].methods if design._wants(m, models)]
                if not methods:
                    design.skipped.append(f"{target} has no row for the chosen --models.")
                elif TARGETS[target].needs_labels and not has_labels(dataset):
                    design.skipped.append(
                        f"{target} needs labels of two classes, and {dataset.name} has none."
                    )
                else:
                    trials = [(m, design._trials(m, dataset, data)) for m in methods]
                    design.blocks.append(
                        Block(target, dataset, len(split.training(dataset)), trials)
                    )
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
        """The options that are the same in every row, defaults included."""
        options = asdict(Config.of("paper", **self.options))
        return {k: v for k, v in options.items() if k not in SET_BY_ROWS and v is not None}

    def _wants(self, method: Method, models: Sequence[str]) -> bool:
        """An explicit update rule holds for all trials, which leaves no row for another rule."""
        overruled = "updates" in method.options and "updates" in self.options
        return method.options["model"] in models and not overruled

    def _trials(self, method: Method, dataset: Dataset, data: str) -> list[Trial]:
        configs = (self._config(method.options, seed) for seed in range(self.seeds))
        trials = (Trial(dataset, data, config) for config in configs)
        return [self.trials.setdefault(trial.key, trial) for trial in trials]

    def _config(self, own: dict[str, Any], seed: int) -> Config:
        """A shared option reaches each model that supports it."""
        backbone = MODELS[own["model"]]
        shared = {k: v for k, v in self.options.items() if k not in backbone.unsupported}
        return backbone.resolve(Config.of("paper", seed=seed, **shared | own))
