"""The paper's tables and figure, each as the methods that it compares and the metrics it shows."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from metatgn.config import TOWER_OPTIONS

SET_BY_ROWS = frozenset({"model", "model_options", "seed", "augment", *TOWER_OPTIONS})
SET_BY_PAPER = frozenset({"preset", "protocol", "val_from", "test_from"})
"""The options of `train` that a study takes from its rows and from the paper, not from the user."""

NAMES = {
    "edgebank": "EdgeBank",
    "ctdne": "CTDNE",
    "jodie": "JODIE",
    "tgat": "TGAT",
    "dyrep": "DyRep",
    "tgn": "TGN",
}
BATCHED = ", batched updates"
REFEED = "TGN + refeed"
COMPARE = "compare"
"""The target whose rows the user gives."""


@dataclass(frozen=True)
class Method:
    name: str
    options: dict[str, Any] = field(default_factory=dict)
    """What it changes in the paper's preset, or for the user's own rows in `train`'s defaults."""
    against: tuple[str, ...] = ()
    """The methods that it is compared with, seed by seed."""
    coarse: bool = True
    """Whether a sweep has it even when it is coarse."""


@dataclass(frozen=True)
class Target:
    title: str
    metrics: tuple[str, ...]
    methods: tuple[Method, ...]
    plot: Literal["methods", "magnitudes", "period"] = "methods"

    @property
    def needs_labels(self) -> bool:
        return "node_auc" in self.metrics


def _alone(model: str) -> Method:
    return Method(NAMES[model], {"model": model, "augment": False})


def _tower(model: str, name: str, coarse: bool = True, **options: Any) -> Method:
    return Method(name, {"model": model, **options}, (NAMES[model],), coarse)


def _comparison(*models: str) -> tuple[Method, ...]:
    def methods(model: str) -> Iterator[Method]:
        alone = _alone(model)
        yield alone
        if model in ("edgebank", "jodie", "dyrep", "tgn"):
            options = alone.options | {"updates": "batched"}
            yield Method(alone.name + BATCHED, options, (alone.name,))
        if model in ("dyrep", "tgn"):
            yield _tower(model, f"{alone.name} + MeTA")
            options = {"model": model, "updates": "batched"}
            yield Method(f"{alone.name} + MeTA{BATCHED}", options, (alone.name + BATCHED,))

    return tuple(method for model in models for method in methods(model))


def _ablation(steps: dict[str, dict[str, Any]]) -> tuple[Method, ...]:
    """Each step is compared with the one before it, and with DyRep alone."""
    methods = [_alone("dyrep")]
    for name, options in steps.items():
        against = tuple(dict.fromkeys([methods[-1].name, methods[0].name]))
        methods.append(Method(name, {"model": "dyrep", **options}, against))
    return tuple(methods)


TARGETS = {
    "table2": Target(
        "Table 2: transductive edge prediction",
        ("accuracy", "ap"),
        _comparison("edgebank", "ctdne", "tgat", "jodie", "dyrep", "tgn"),
    ),
    "table3": Target(
        "Table 3: inductive edge prediction",
        ("inductive_accuracy", "inductive_ap"),
        _comparison("edgebank", "tgat", "jodie", "dyrep", "tgn"),
    ),
    "table4": Target(
        "Table 4: node classification",
        ("node_auc",),
        _comparison("ctdne", "tgat", "jodie", "dyrep", "tgn"),
    ),
    "table5": Target(
        "Table 5: cost and accuracy",
        ("updates_per_epoch", "seconds_to_best", "accuracy"),
        (
            _alone("tgn"),
            _tower("tgn", "TGN + MeTA, L = 1", levels=1),
            _tower("tgn", "TGN + MeTA, L = 2"),
        ),
    ),
    "table6": Target(
        "Table 6: augmentation strategies, inductive",
        ("inductive_accuracy", "inductive_ap"),
        _ablation(
            {
                "+ remove edges": {"strategies": ("remove",)},
                "+ perturb time": {"strategies": ("remove", "perturb")},
                "+ add edges": {},
            }
        ),
    ),
    "table7": Target(
        "Table 7: message passing, transductive",
        ("accuracy", "ap"),
        _ablation(
            {
                "+ augmentation": {"levels": 1},
                "+ cross-level propagation": {"period": 0},
                "+ memory transition": {},
            }
        ),
    ),
    "figure3": Target(
        "Figure 3: magnitudes, node classification",
        ("node_auc",),
        (
            _alone("tgn"),
            *(
                _tower(
                    "tgn",
                    f"TGN + MeTA, p = {p1:g}, {p2:g}",
                    coarse=p1 in (0.1, 0.3, 0.5) and p2 in (0.5, 0.8),
                    magnitudes=(p1, p2),
                )
                for p1 in (0, 0.1, 0.2, 0.3, 0.4, 0.5)
                for p2 in (0.5, 0.6, 0.7, 0.8, 0.9, 1)
            ),
        ),
        "magnitudes",
    ),
    "period": Target(
        "Period of memory transitions",
        ("accuracy", "ap"),
        (
            _alone("tgn"),
            *(
                _tower(
                    "tgn",
                    f"TGN + MeTA, T = {period}",
                    coarse=period in (1, 10, 100, 0),
                    period=period,
                )
                for period in (1, 2, 5, 10, 20, 50, 100, 0)
            ),
        ),
        "period",
    ),
    COMPARE: Target("Configurations compared", ("ap", "auc"), ()),
}


def compared(rows: Mapping[str, Mapping[str, Any]]) -> tuple[Method, ...]:
    """The user's configurations by name. Each is set against the first."""
    first = next(iter(rows))
    return tuple(
        Method(
            name,
            {option: value for option, value in options.items() if value is not None},
            against=() if name == first else (first,),
        )
        for name, options in rows.items()
    )
