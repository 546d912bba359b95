"""RecTools' SASRec on events from `ranking.py --export`. It needs an environment of its own.

It trains on the training events, and validation chooses its epoch and whether to leave out what a
source has seen. Each prediction reads the source's latest events from strictly before its time.
"""

import argparse
import json
import logging
import math
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from pytorch_lightning import Trainer, seed_everything
from rectools.dataset import Dataset
from rectools.models import SASRecModel

EPOCHS_AT_ONCE, PATIENCE = 3, 2
VALIDATED_EVENTS = 3000


def sessions(events: pd.DataFrame, length: int) -> Dataset:
    """SASRec trains on a session's end alone, so a long history is cut into several."""
    piece = events.groupby("src").cumcount(ascending=False) // (length + 1)
    table = {
        "user_id": events.groupby([events.src, piece]).ngroup(),
        "item_id": events.dst,
        "datetime": pd.to_datetime(events.index, unit="s"),
        "weight": 1.0,
    }
    return Dataset.construct(pd.DataFrame(table))


@torch.no_grad()
def mrr(model: SASRecModel, events: pd.DataFrame, asked: np.ndarray) -> list[float]:
    """With seen destinations kept, and left out. An unknown destination comes last."""
    src, dst, time = (events[name].to_numpy() for name in ("src", "dst", "time"))
    pool, of_source = np.unique(dst), events.groupby("src").indices
    known, numbers = model.data_preparator.item_id_map.to_internal, np.zeros(dst.max() + 1, int)
    extra = model.data_preparator.n_item_extra_tokens
    numbers[known.index[extra:].astype(int)] = known.to_numpy()[extra:]
    network, length = model.torch_model.eval(), model.session_max_len
    items, ranks = network.item_model.get_all_embeddings(), []
    for batch in np.array_split(asked, math.ceil(len(asked) / 256)):
        own = [of_source[src[event]] for event in batch]
        pasts = [
            dst[rows[time[rows] < time[event]]] for rows, event in zip(own, batch, strict=True)
        ]
        latest = (numbers[past][numbers[past] > 0][-length:] for past in pasts)
        padded = torch.tensor(np.array([np.pad(row, (length - len(row), 0)) for row in latest]))
        queries = network.encode_sessions({"x": padded}, items)[:, -1]
        scores = np.where(numbers[pool] > 0, (queries @ items[numbers[pool]].T).numpy(), -1e3)
        for event, rows, past, row in zip(batch, own, pasts, scores, strict=True):
            is_false = ~np.isin(pool, dst[rows[time[rows] == time[event]]])
            for variant in row, row - 1e4 * np.isin(pool, past):
                true, false = variant[np.searchsorted(pool, dst[event])], variant[is_false]
                ranks.append(1 + ((false > true).sum() + (false >= true).sum()) / 2)
    return (1 / np.reshape(ranks, (-1, 2))).mean(0).tolist()


def quiet_trainer() -> Trainer:
    shown = dict.fromkeys(["logger", "enable_progress_bar", "enable_model_summary"], False)
    return Trainer(enable_checkpointing=False, **shown)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("events", type=Path, help="a file from ranking.py --export")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--epochs", type=int, default=60, help="the most")
    parser.add_argument("--length", type=int, default=50, help="events that a prediction reads")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    logging.disable(logging.INFO)
    seed_everything(arguments.seed)

    stored = np.load(arguments.events)
    events = pd.DataFrame({name: stored[name] for name in ("src", "dst", "time")})
    train_end, val_end = stored["cuts"]
    validated = np.unique(np.linspace(train_end, val_end - 1, VALIDATED_EVENTS).astype(int))
    training = sessions(events[:train_end], arguments.length)
    model = SASRecModel(
        n_factors=64,
        n_heads=2,
        session_max_len=arguments.length,
        batch_size=1600 // arguments.length,
        lr=0.002,
        get_trainer_func=quiet_trainer,
    )

    best, waited = 0.0, 0
    for epochs in range(EPOCHS_AT_ONCE, arguments.epochs + 1, EPOCHS_AT_ONCE):
        model.fit_partial(training, min_epochs=EPOCHS_AT_ONCE, max_epochs=EPOCHS_AT_ONCE)
        values, waited = mrr(model, events, validated), waited + 1
        print(f"epoch {epochs}: validation MRR {max(values):.4f}", flush=True)
        if max(values) > best:
            best, variant, waited = max(values), int(np.argmax(values)), 0
            weights = {name: w.clone() for name, w in model.torch_model.state_dict().items()}
        if waited == PATIENCE:
            break
        model.torch_model.train()
    model.torch_model.load_state_dict(weights)
    result = {
        "model": mrr(model, events, np.arange(val_end, len(events), stored["every"]))[variant]
    }
    name = f"{arguments.events.stem}-sasrec-{arguments.seed}.json"
    arguments.events.with_name(name).write_text(json.dumps(result))
    print(result)


if __name__ == "__main__":
    main()
