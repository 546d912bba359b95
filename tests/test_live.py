"""Events that come late, twice or by mistake, with restarts between, against one clean replay."""

import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal
from streams import SMALL, shop

import metatgn
from metatgn import Stream
from metatgn.errors import InputError, StorageError
from metatgn.memory import Replay
from metatgn.memory.counting import Counter
from metatgn.runs.folder import RunFolder

EVENTS = shop(1000).assign(id=range(1000))
EVENTS.loc[650::40, "user"] = range(900, 909)
EVENTS.loc[800::7, "coupon"] = "c"
KNOWN, LATER = EVENTS[:600], EVENTS[600:]
SETUPS = {
    "default": ({"id": "id"}, {}),
    "no ids": ({}, {"model": "tgn"}),
    "batched": ({"id": "id"}, {"model": "dyrep", "updates": "batched", "protocol": "published"}),
}


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr("metatgn.classification.trees._MOST_TREES", 20)
        paths = {}
        for number, (name, (columns, options)) in enumerate(SETUPS.items()):
            known = KNOWN if columns else KNOWN.drop(columns="id")
            dataset = metatgn.prepare(known, f"shop-{number}", features="amount,coupon", **columns)
            paths[name] = metatgn.train(dataset, **SMALL | options).path
            metatgn.classify(paths[name], label_delay=1200)
        return paths


@pytest.fixture(autouse=True)
def run(originals, tmp_path, monkeypatch):
    """With short reaches, so that small streams go beyond each of them."""
    monkeypatch.chdir(tmp_path)
    for module in "clean_replay", "timeline":
        monkeypatch.setattr(f"metatgn.scoring.{module}.RECENT", 64)
    monkeypatch.setattr("metatgn.scoring.clean_replay.BETWEEN_MARKS", 8)
    monkeypatch.setattr("metatgn.runs.open_run.LONGEST_TAIL", 150)
    return shutil.copytree(originals["default"], "run")


def assert_same_answers(stream, clean, probes):
    found, expected = (some.label(probes, allow_jump=True).to_pandas() for some in (stream, clean))
    assert_frame_equal(found, expected, atol=1e-5, rtol=0)
    found, expected = (
        some.recommend([3, 4], top=99).to_pandas().set_index(["src", "dst"]).score.sort_index()
        for some in (stream, clean)
    )
    assert found.index.equals(expected.index)
    assert_allclose(found, expected, atol=1e-5)


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("setup", SETUPS)
def test_any_mix_of_changes_queries_and_restarts_equals_one_clean_replay(originals, setup, seed):
    rng, path = np.random.default_rng(seed), shutil.copytree(originals[setup], "mixed")
    events = LATER if SETUPS[setup][0] else LATER.drop(columns="id")
    events = events.drop_duplicates(["user", "item", "time"])
    lateness = rng.choice([0, 5, 30, 200], len(events), p=[0.8, 0.1, 0.07, 0.03])
    coming = [*events.index[np.argsort(np.arange(len(events)) + lateness, stable=True)]]
    held, labels, streams = [], {}, [Stream.open(path, live=True) for _ in range(2)]
    naming = ["id"] if "id" in events else ["user", "item", "time"]

    def label_table(rows):
        known_at = events.time[rows] + 3000
        return events.loc[rows, naming].assign(label=[labels[r] for r in rows], known_at=known_at)

    while coming:
        which, action = rng.integers(2), rng.random()
        stream, some = streams[which], rng.choice(held[-80:]) if held else None
        if action < 0.5 or some is None:
            count = rng.integers(1, 12)
            batch, coming = coming[:count], coming[count:]
            assert stream.observe(events.loc[batch]).events == len(batch)
            held += batch
        elif action < 0.56:
            assert stream.observe(events.loc[[some]], skip_retry=True).duplicates == 1
        elif action < 0.64:
            assert stream.remove(events.loc[[some], naming]).removed == 1
            held.remove(some)
            labels.pop(some, None)
            coming += [some] * int(rng.random() < 0.3)
        elif action < 0.72:
            labels.setdefault(some, rng.integers(2))
            stream.observe_labels(label_table([some]))
        elif action < 0.8:
            stream.save()
            streams[which] = Stream.open(path, live=True)
        else:
            clean = Stream.open(originals[setup])
            clean.observe(events.loc[held].sort_values("time", kind="stable"))
            if labels:
                clean.observe_labels(label_table([*labels]))
            start = rng.integers(max(len(held) - rng.choice([5, 50, 500]), 0), len(held))
            assert_same_answers(stream, clean, events.loc[held[start : start + 6]])
    assert RunFolder(Path(path)).read(lambda stored: stored.position) > 0
    exported = metatgn.export(path).to_pandas()
    assert sorted(exported.amount[600:]) == pytest.approx(sorted(events.amount[held]))


@pytest.fixture
def work(monkeypatch):
    """How many events the memory is fed, and how many are counted."""
    done, feed, come_near = {"fed": 0, "counted": 0}, Replay.feed, Counter._come_near

    def count_fed(replay, events, *only):
        done["fed"] += len(events) * ("memory" in only)
        feed(replay, events, *only)

    def count_counted(counter, position):
        come_near(counter, position)
        done["counted"] += position - counter._counted

    monkeypatch.setattr(Replay, "feed", count_fed)
    monkeypatch.setattr(Counter, "_come_near", count_counted)

    def since_last_asked():
        found = max(done.values())
        done.update(fed=0, counted=0)
        return found

    return since_last_asked


def test_opening_and_lateness_cost_only_the_events_that_they_reach_back_over(run, work):
    metatgn.update(run, LATER[:300].drop(890))
    metatgn.update(run, LATER[300:310])
    stream = Stream.open(run)
    work()
    stream.recommend(3)
    assert 10 < work() < 50
    stream.observe(LATER.loc[[890]])
    stream.recommend(3)
    assert 15 < work() < 35
    stream.score(LATER[305:306])
    assert work() < 10
    stream.score(KNOWN[500:501])
    assert work() > 490


def test_a_removed_event_leaves_no_trace_and_stays_out_of_retraining(cli, run, originals):
    typo = LATER[:1].assign(user=77, item=999, time=LATER.time.max() + 10**5)
    typo.to_csv("typo.csv", index=False)
    Path("ids.txt").write_text("600\n5\n123456\n")
    cli.json("update", run, "typo.csv")
    assert cli.json("update", run, "--remove", "typo.csv")["removed"] == 1
    for ask in metatgn.embed, metatgn.recommend, metatgn.export:
        assert_frame_equal(ask(run).to_pandas(), ask(originals["default"]).to_pandas())
    assert metatgn.recommend(run, 77, candidates=[999, 101]).unknown == ["77", "999"]
    assert metatgn.update(run, LATER[:50]).late == 0

    taken = cli.json("update", run, "--remove", "ids.txt")
    assert (taken["removed"], taken["unmatched"]) == (2, 1)
    metatgn.prepare(EVENTS[:620], "newer", features="amount,coupon", id="id")
    for start in {"init": run}, {"init": run}, SMALL:
        metatgn.train("newer", out=run, force=True, **start | {"epochs": 1})
        assert [*metatgn.export(run).to_pandas().id] == [
            str(number) for number in range(650) if number not in (5, 600)
        ]
    with pytest.raises(InputError, match="every event"):
        metatgn.update(run, remove=EVENTS)


def test_without_ids_a_row_takes_back_the_one_event_that_it_describes(originals):
    path, event = shutil.copytree(originals["no ids"], "plain"), LATER[:1].drop(columns="id")
    metatgn.update(path, pd.concat([event.assign(amount=amount) for amount in (1, 2, 2, 3)]))
    corrected = metatgn.update(path, event.assign(amount=5), remove=event.assign(amount=2))
    assert (corrected.removed, corrected.events) == (1, 1)
    assert [*metatgn.export(path).to_pandas().amount[600:]] == [1, 2, 3, 5]
    metatgn.update(path, remove=event[["user", "item", "time"]])
    assert [*metatgn.export(path).to_pandas().amount[600:]] == [1, 2, 3]


def test_what_comes_during_retraining_reaches_the_new_run_once(run):
    stream = Stream.open(run, live=True)
    stream.observe(LATER[:20])
    metatgn.prepare(EVENTS[:630], "newer", features="coupon,amount", id="id")

    def meanwhile(*_):
        stream.observe(LATER[20:60])
        stream.observe_labels({"id": [625, 655], "label": [1, 1]})
        stream.remove([610])

    metatgn.train("newer", out=run, force=True, on_start=meanwhile, **SMALL)
    old, new = stream.export().to_pandas(), metatgn.export(run).to_pandas()
    assert len(new) == 659
    assert_frame_equal(new[old.columns], old)


def test_a_failed_transaction_leaves_neither_the_disk_nor_the_stream_changed(run, originals):
    stream = Stream.open(run, live=True)
    stream.observe(LATER[:10])
    with pytest.raises(InputError), stream.transaction():
        stream.observe(LATER[10:30])
        stream.observe_labels({"id": [615], "label": [7]})
    clean = Stream.open(originals["default"])
    clean.observe(LATER[:10])
    for other in stream, Stream.open(run):
        assert_same_answers(other, clean, LATER[30:40])


def test_a_damaged_journal_is_refused(run):
    metatgn.update(run, LATER[:10])
    with closing(sqlite3.connect("run/journal.sqlite", autocommit=True)) as journal:
        journal.execute("UPDATE entries SET crc32 = 1")
    with pytest.raises(StorageError, match="entry 1 does not match"):
        Stream.open(run)
