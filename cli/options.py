"""Arguments and flags that several commands share."""

from pathlib import Path
from typing import Annotated, Any

import typer

from metatgn.config import Augmentation, Config, Device, Preset, Protocol, Selection


def setting(name: str, text: str, panel: str | None = None, *flags: str, **more: Any) -> Any:
    """A flag for a field of `Config`. It is None unless given, and the help shows the default."""
    default = getattr(Config, name)
    default = getattr(Augmentation(), name, None) if default is None else default
    shown = ",".join(map(str, default)) if isinstance(default, tuple) else str(default)
    return typer.Option(
        *flags, help=text, rich_help_panel=panel, show_default=default is not None and shown, **more
    )


DatasetArgument = Annotated[
    str | None,
    typer.Argument(help="A prepared dataset.", show_default="the one prepared last, else demo"),
]
RunArgument = Annotated[str, typer.Argument(help="A run's folder, as `train` printed it.")]
Out = Annotated[Path, typer.Option(help="The file to write: .csv or .parquet.")]

Levels = Annotated[int | None, setting("levels", "Levels of memory.", "Tower")]
Magnitudes = Annotated[
    str | None, setting("magnitudes", "One for each level, from 0 to 1.", "Tower")
]
Strategies = Annotated[str | None, setting("strategies", "How events are augmented.", "Tower")]
Seed = Annotated[int | None, setting("seed", "One seed gives one result.")]
Dim = Annotated[int | None, setting("dim", "The width of states and embeddings.", "Model")]
BatchSize = Annotated[int | None, setting("batch_size", "Predictions in a step.", "Schedule")]
ProtocolOption = Annotated[
    Protocol | None, setting("protocol", "published is for comparing with papers.", "Splits")
]
Threads = Annotated[int | None, setting("threads", "CPU threads. Default: one for each core.")]
DeviceOption = Annotated[Device, typer.Option(help="auto takes a GPU if there is one.")]
Model = Annotated[
    str | None, setting("model", "tgn, dyrep, jodie, tgat, ctdne or edgebank.", "Model")
]
History = Annotated[
    bool | None, setting("history", "Counts and ages of each pair. Default: on.", "Model")
]
PresetOption = Annotated[
    Preset | None, typer.Option(help="The paper's method and protocol. Flags override it.")
]
Neighbors = Annotated[int | None, setting("neighbors", "Latest neighbours read.", "Model")]
Augment = Annotated[
    bool | None,
    setting("augment", "MeTA in every epoch, or in none. Default: while it helps.", "Tower"),
]
Alternate = Annotated[
    bool | None, setting("alternate", "MeTA only while it helps, even with tower flags.", "Tower")
]
ValFrom = Annotated[
    str | None, setting("val_from", "When validation starts.", "Splits", metavar="TIME")
]
TestFrom = Annotated[
    str | None, setting("test_from", "When testing starts, or none.", "Splits", metavar="TIME")
]
Epochs = Annotated[int | None, setting("epochs", "The most epochs.", "Schedule")]
Patience = Annotated[
    int | None, setting("patience", "Stop after this many epochs with no gain.", "Schedule")
]
Select = Annotated[
    Selection | None, setting("select", "What the best epoch is best at.", "Schedule")
]

Jobs = Annotated[
    int | None, typer.Option(help="Trials at once.", show_default="1; with --ray, all that fit")
]
Ray = Annotated[str | None, typer.Option(metavar="ADDRESS", help="A Ray cluster.")]
TrialThreads = Annotated[
    int | None, setting("threads", "For each trial. Default: its share of the cores.")
]
