from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from streams import awkward, clean_feed

import metatgn
from metatgn.augmentation import STRATEGIES, augmented_feed, draw_level
from metatgn.config import Augmentation, Config
from metatgn.data import Dataset
from metatgn.errors import InputError

EVENTS = 20_000


@pytest.fixture(scope="module")
def poisson():
    rng = np.random.default_rng(0)
    ends = rng.integers(0, 50, (2, EVENTS))
    return clean_feed(Dataset.from_arrays(*ends, np.cumsum(rng.exponential(7, EVENTS))))[0]


def test_remove_drops_each_event_with_probability_p(poisson):
    copies = draw_level(poisson, 0.3, ["remove"], [0]).copies
    assert len(copies) == pytest.approx(0.7 * EVENTS, rel=0.02)
    assert np.array_equal(copies.stamp, poisson.stamp[copies.original])


def test_perturb_adds_noise_of_10_p_mean_gaps_and_stays_within_training(poisson):
    copies = draw_level(poisson, 0.8, ["perturb"], [0]).copies
    assert np.std(copies.stamp - poisson.stamp) == pytest.approx(8, rel=0.02)
    assert copies.stamp.min() >= 0 and copies.stamp.max() <= EVENTS - 1
    assert 0 < np.sum(copies.stamp == poisson.stamp) < 30


def test_add_draws_p_e_perturbed_events_from_all_events_even_with_perturb_off(poisson):
    level = draw_level(poisson, 1.0, ["add", "remove"], [0])
    assert (level.removed, level.added, len(level.copies)) == (EVENTS, EVENTS, EVENTS)
    assert len(np.unique(level.copies.original)) == pytest.approx(EVENTS * (1 - 1 / np.e), rel=0.02)
    noise = level.copies.stamp - poisson.stamp[level.copies.original]
    assert np.std(noise) == pytest.approx(10, rel=0.02)


@pytest.mark.parametrize("magnitude", [0.1, 0.8])
def test_proposition_3_and_theorem_1_a_level_keeps_its_size_and_uniform_stamps(poisson, magnitude):
    stamps = augmented_feed(poisson, Augmentation((magnitude,))).stamp
    assert len(stamps) == pytest.approx(EVENTS, rel=0.01)
    # Repeated draws of one event are not independent, so the usual p-value does not apply.
    assert stats.kstest(stamps / (EVENTS - 1), "uniform").statistic < 3 / np.sqrt(EVENTS)


def test_copies_are_ordered_by_release_then_position_then_level():
    data = awkward(500)
    clean, _ = clean_feed(data)
    feed = augmented_feed(clean, Augmentation())
    release = np.maximum(feed.stamp, clean.stamp[feed.event])
    keys = [*zip(release, feed.event, feed.level, strict=True)]
    assert keys == sorted(keys)
    assert np.array_equal(feed.release[:, None] < data.time, release[:, None] < clean.stamp)


def test_each_epoch_and_seed_draws_afresh_and_repeats(poisson):
    def stamps(seed, epoch):
        return augmented_feed(poisson, Augmentation(), seed, epoch).stamp[:100].tolist()

    assert stamps(0, 1) == stamps(0, 1)
    assert stamps(0, 2) != stamps(0, 1) != stamps(1, 1)


def test_the_release_rule_binds_a_strategy_that_moves_every_stamp_to_the_start(poisson):
    STRATEGIES.register("rewind")(lambda copies, _: replace(copies, stamp=copies.stamp * 0))
    feed = augmented_feed(poisson, Augmentation(strategies=("rewind",)))
    assert not feed.stamp.any()
    assert np.array_equal(feed.release, poisson.release[feed.event])


@pytest.mark.parametrize(
    "strategy",
    [
        lambda copies, _: None,
        lambda copies, _: replace(copies, original=copies.original - 1),
        lambda copies, _: replace(copies, dst=copies.dst + 50),
        lambda copies, _: replace(copies, stamp=copies.stamp + np.nan),
    ],
)
def test_a_faulty_strategy_is_named(poisson, strategy):
    STRATEGIES.register("faulty")(strategy)
    with pytest.raises(InputError, match="'faulty'"):
        draw_level(poisson, 0.5, ["faulty"], [0])


def test_default_magnitudes_are_evenly_spaced():
    magnitudes = [Config(levels=levels).augmentation.magnitudes for levels in (1, 2, 3)]
    assert magnitudes == [(0.1,), (0.1, 0.8), (0.1, 0.45, 0.8)]


def test_augment_writes_training_events_in_the_users_terms(cli, tmp_path):
    times = pd.date_range("2024-01-01", periods=400, freq="h")
    ids = [f"00{i % 7}" for i in range(400)]
    metatgn.prepare(pd.DataFrame({"src": ids, "dst": ids[::-1], "time": times}), "hours")
    levels = cli.json("augment", "hours", "--out", tmp_path / "a.parquet", "--magnitudes", "0,0.5")[
        "levels"
    ]
    rows = pd.read_parquet(tmp_path / "a.parquet")

    assert levels[0] == {"level": 1, "events": 280, "removed": 0, "added": 0}
    assert levels[1]["added"] == 140
    assert levels[1]["events"] == (rows.level == 2).sum() == 280 - levels[1]["removed"] + 140
    assert rows.event.max() < 280
    assert rows.src.tolist() == [ids[event] for event in rows.event]
    assert rows.time.tolist() == times[rows.event].tolist()
    assert (rows.release == rows[["time", "stamp"]].max(axis=1)).all()
    hours = (rows.stamp - rows.time).dt.total_seconds() / 3600
    assert hours[rows.level == 2].std() == pytest.approx(5, rel=0.15)
    assert not hours[rows.level == 1].any()
