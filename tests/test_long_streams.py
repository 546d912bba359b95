"""Streams of many blocks, with the blocks made small."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from streams import SMALL, awkward, clean_feed, communities, fitted, uniform
from torch.testing import assert_close

import metatgn
from metatgn.augmentation import augmented_feed
from metatgn.data import Dataset
from metatgn.evaluation import Evaluator

DATA = communities(1000)


@pytest.fixture
def shrink(monkeypatch):
    def to(block):
        monkeypatch.setattr("metatgn.feed.BLOCK", block)
        monkeypatch.setattr("metatgn.memory.replay.BLOCK", block)
        monkeypatch.setattr("metatgn.memory.replay.MAX_COPIES", 16)

    return to


def test_blocks_cover_a_feed_and_split_no_tie(shrink):
    shrink(7)
    feed, _ = clean_feed(awkward(200))
    pieces = [feed[block] for block in feed.blocks()]
    assert np.array_equal(np.concatenate([piece.event for piece in pieces]), feed.event)
    assert sum(len(set(piece.release)) for piece in pieces) == len(set(feed.release))


@pytest.mark.parametrize("options", [{}, {"model": "dyrep"}, {"updates": "batched"}], ids=str)
def test_scores_do_not_depend_on_the_size_of_blocks(shrink, options):
    run = metatgn.train(DATA, **SMALL, **options)

    def scores():
        past = metatgn.recommend(run.path, 0, at=DATA.time[600]).to_pandas().score
        return np.concatenate([metatgn.evaluate(run.path).scores["model"].positive, past])

    expected = scores()
    shrink(13)
    assert_allclose(scores(), expected, atol=1e-6)


def test_training_block_by_block_sees_no_future(shrink):
    shrink(300)
    fit = fitted(uniform(6000, 50, 100, repeat=2), epochs=2, lr=0.01)
    assert fit.log[-1]["loss"] > 1.37
    assert Evaluator(fit.model, fit.task).evaluate().test["auc"] == pytest.approx(0.5, abs=0.04)


def test_training_block_by_block_learns_what_one_block_does(shrink):
    """With no augmentation, and blocks of whole batches, the steps are the very same."""
    data = Dataset.from_arrays(DATA.src, DATA.dst, np.arange(len(DATA)), DATA.features)
    options = {"epochs": 4, "lr": 0.01, "augment": False, "hard_negatives": 0}
    whole = fitted(data, **options)
    shrink(200)
    blocks = fitted(data, **options)
    assert len([*blocks.task.feed(blocks.task.training).blocks()]) == 4
    assert_close(blocks.model.state_dict(), whole.model.state_dict())
    assert blocks.log[-1]["loss"] < blocks.log[0]["loss"] - 0.05


def test_default_training_block_by_block_finds_planted_communities(shrink):
    shrink(300)
    fit = fitted(communities(), dim=32, epochs=6, lr=0.003)
    assert Evaluator(fit.model, fit.task).evaluate().test["auc"] > 0.7


def test_augment_writes_what_each_block_is_fed(shrink):
    shrink(100)
    written = metatgn.augment(DATA)
    clean = written.task.feed(written.task.training)
    feeds = [augmented_feed(clean[block], metatgn.Augmentation()) for block in clean.blocks()]
    for number, level in enumerate(written.levels):
        fed = np.concatenate([feed.event[feed.level == number] for feed in feeds])
        assert np.array_equal(np.sort(level.copies.original), np.sort(fed))


def test_features_too_large_for_memory_are_mapped_and_train_the_same_weights(monkeypatch):
    held = fitted(communities(600))
    monkeypatch.setattr("metatgn.task.task.IN_MEMORY_BYTES", 0)
    mapped = fitted(communities(600))
    assert [isinstance(fit.task.features, np.memmap) for fit in (held, mapped)] == [False, True]
    assert_close(mapped.model.state_dict(), held.model.state_dict(), rtol=0, atol=0)
