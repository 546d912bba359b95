"""The HTTP service: in this process for its rules, and as a real server for its life and death."""

import json
import os
import resource
import shutil
import socket
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx2
import numpy as np
import pandas as pd
import pytest
from fastapi.testclient import TestClient
from manual import blocks
from pandas.testing import assert_frame_equal
from streams import SMALL, shop

import metatgn
from metatgn.data.demo import simulate
from metatgn.errors import InputError, StorageError
from metatgn.runs.folder import RunFolder
from metatgn.server import bodies
from metatgn.server.app import make_app
from metatgn.server.service import Service

EVENTS = shop(3000).assign(id=range(3000))
EVENTS.loc[603::50, "user"] = 900
ROWS = EVENTS.to_dict("records")
COLUMNS = {"features": "amount,coupon", "id": "id"}
TOKEN = "0123456789abcdef"
PROGRAM = Path(sys.executable).with_name("metatgn")


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("METATGN_HOME", str(tmp_path_factory.mktemp("home")))
        patch.setattr("metatgn.classification.trees._MOST_TREES", 20)
        path = metatgn.train(metatgn.prepare(EVENTS[:600], "shop", **COLUMNS), **SMALL).path
        metatgn.classify(path, label_delay=1200)
        return path


@pytest.fixture(autouse=True)
def run(original, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("metatgn.classification.trees._MOST_TREES", 20)
    monkeypatch.setattr("metatgn.server.service._SECONDS_BETWEEN_CHECKS", 0.02)
    return Path(shutil.copytree(original, "run"))


@contextmanager
def in_process(path, token=None):
    with Service(Path(path)) as service:
        client = TestClient(make_app(service, "127.0.0.1", token), "http://127.0.0.1")
        client.service = service
        yield client


@pytest.fixture
def client(run):
    with in_process(run) as client:
        yield client


@contextmanager
def real_server(path):
    command = [PROGRAM, "serve", path, "--port", "0", "--json"]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            with httpx2.Client(base_url=json.loads(process.stdout.readline())["url"]) as client:
                yield process, client
        finally:
            process.kill()


def post(client, path, **body):
    reply = client.post(path, json=body)
    assert reply.status_code == 200, reply.text
    return reply.json()


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def held_ids(path):
    return sorted(map(int, metatgn.export(path).to_pandas().id))


def test_each_route_answers_as_a_stream_does(client, original):
    stream, rows = metatgn.Stream.open(original), ROWS[600:620]
    intake = stream.observe(rows)
    assert post(client, "/events", rows=rows) == {
        "events": 20,
        "new_nodes": intake.new_nodes,
        "duplicates": 0,
        "late": 0,
        "notes": [],
    }
    assert post(client, "/events", rows=rows)["duplicates"] == 20
    labels = [{"id": 3, "label": 1 - EVENTS.label[3]}]
    assert post(client, "/labels", rows=labels)["corrections"] == 1
    stream.observe_labels(labels)
    assert client.get("/health").json()["events"] == 620

    pairs = [{"src": 3, "dst": "nothing", "time": ROWS[700]["time"]}]
    asked = [
        (post(client, "/score", rows=ROWS[620:625]), stream.label(ROWS[620:625])),
        (post(client, "/score", rows=pairs), stream.score(pairs)),
        (post(client, "/recommend", sources=[3, "x"], top=4), stream.recommend([3, "x"], top=4)),
        (post(client, "/similar", to=101, top=3), stream.similar(101, top=3)),
    ]
    for reply, answer in asked:
        assert_frame_equal(pd.DataFrame(reply["rows"]), answer.to_pandas(), atol=1e-6)
        assert reply["unknown"] == answer.unknown
    metrics = client.get("/metrics").text
    assert "metatgn_taken_events_total 20.0" in metrics
    assert 'metatgn_request_seconds_count{path="/score",status="200"} 2.0' in metrics


@pytest.mark.parametrize("odd", [None, "repeat", "mistake", "commas"])
def test_requests_that_wait_together_get_the_replies_that_they_would_get_alone(run, odd):
    batches = [ROWS[602:605], ROWS[600:602], ROWS[650:660], ROWS[605:606]]
    extra = {
        "repeat": [ROWS[601:602]],
        "mistake": [[ROWS[607] | {"time": 10**15}]],
        "commas": [[ROWS[670] | {"amount": "1,234"}], [ROWS[671] | {"amount": "12,50"}]],
    }
    batches += extra.get(odd, [])
    requests = [kind(rows=rows) for kind in (bodies.Pairs, bodies.Events) for rows in batches]

    def outcome(reply):
        try:
            return reply.result().model_dump()
        except InputError as error:
            return str(error)

    with Service(Path(shutil.copytree(run, "other"))) as service:
        expected = [outcome(service.submit(request)) for request in requests]
    service = Service(run)
    replies = [service.submit(request) for request in requests]
    with service:
        found = [outcome(reply) for reply in replies]
    for one, other in zip(found, expected, strict=True):
        if isinstance(one, dict) and "rows" in one:
            assert_frame_equal(*(pd.DataFrame(r.pop("rows")) for r in (one, other)), atol=1e-6)
        assert one == other
    assert_frame_equal(*(metatgn.export(path).to_pandas() for path in (run, "other")))


@pytest.mark.parametrize(
    ("path", "body", "status", "cause"),
    [
        ("/events", {"rows": [ROWS[600], ROWS[601] | {"time": "soon"}]}, 400, "soon"),
        ("/events", {"rows": [{"user": 1, "item": 101}]}, 400, "time"),
        ("/events", {"rows": "events.csv"}, 422, "list"),
        ("/events", {"rows": [{"user": 1}] * 10_001}, 422, "10000"),
        ("/events", {"rows": [{"user": "u" * 9000}] * 1000}, 413, "bytes"),
        ("/labels", {"rows": [{"id": 3, "label": 2}]}, 400, "0, 1 or blank"),
        ("/recommend", {"sources": [3], "top": 1001}, 422, "1000"),
        ("/recommend", {"sources": [3], "exclude": "ids.csv"}, 422, "list"),
        ("/score", {"rows": [{}]}, 422, "at least 1"),
        ("/score", {"rows": [ROWS[600] | {"more": {"a": 1}}]}, 422, "rows.0.more: a cell"),
        ("/nowhere", {}, 404, "Not Found"),
    ],
    ids=range(11),
)
def test_a_mistake_names_its_cause_and_changes_nothing(client, path, body, status, cause):
    reply = client.post(path, json=body)
    assert reply.status_code == status
    assert cause in reply.json()["error"]
    assert client.get("/health").json()["events"] == 600


def test_no_odd_cell_gives_a_5xx_or_spoils_the_run(client, run):
    odd = [None, True, "", " ", "\ud800", "\0", "é" * 300, "1e999", "nan", "2024-01-01", "-", 0.5]
    odd += [-1, 2**63, -(2**63), 10**400, 1e308, -1e308, 1e-320, [], [1.5], ["a"]]
    rng = np.random.default_rng(0)
    for row in ROWS[600:800]:
        cell, name = odd[rng.integers(len(odd))], rng.choice([*row, "known_at", "", "\ud800"])
        rows = [row | {name: cell}, *ROWS[5 : rng.integers(5, 7)]]
        path, body = [
            ("/events", {"rows": rows, "allow_jump": rng.random() < 0.2}),
            ("/score", {"rows": rows, "allow_jump": rng.random() < 0.5, "explain": True}),
            ("/labels", {"rows": [ROWS[5] | {name: cell}]}),
            (
                "/recommend",
                {"sources": [3], rng.choice(["sources", "candidates", "exclude"]): [cell]},
            ),
            ("/similar", {"to": cell}),
        ][rng.integers(5)]
        reply = client.post(
            path, content=json.dumps(body), headers={"content-type": "application/json"}
        )
        assert reply.status_code < 500, (path, body, reply.text)
    assert client.get("/health").json()["events"] == len(metatgn.export(run).to_arrow())
    served = pd.DataFrame(post(client, "/recommend", sources=[3])["rows"])
    assert_frame_equal(served, metatgn.recommend(run, 3).to_pandas(), atol=1e-6)


def test_only_loopback_is_served_without_a_token(cli, run):
    assert "needs a token" in cli.error("serve", run, "--host", "0.0.0.0")
    assert "16 characters" in cli.error("serve", run, "--token", "short")
    with in_process(run) as client:
        assert client.get("/health", headers={"host": "example.test"}).status_code == 400
        as_a_form = client.post("/events", content=json.dumps({"rows": ROWS[600:601]}))
        assert as_a_form.status_code == 422
    with in_process(run, TOKEN) as client:
        for token, status in ("wrong", 401), (TOKEN, 200):
            headers = {"authorization": f"Bearer {token}", "host": "example.test"}
            assert client.get("/health", headers=headers).status_code == status
        assert client.post("/events", json={"rows": ROWS[600:601]}).status_code == 401


def test_overload_gives_503_and_not_a_longer_queue(client, monkeypatch):
    monkeypatch.setattr("metatgn.server.service.MOST_WAITING_REQUESTS", 3)
    service, waiting = client.service, []
    with service._renewal.no_switch:
        waiting.append(service.submit(bodies.Request()))
        wait_until(lambda: not service._waiting)
        with pytest.raises(StorageError):
            for row in ROWS[600:610]:
                waiting.append(service.submit(bodies.Events(rows=[row])))
        assert client.post("/events", json={"rows": ROWS[620:621]}).status_code == 503
    assert [reply.result().events for reply in waiting] == [600, 1, 1, 1]


@pytest.mark.parametrize("out", ["run", "new"], ids=["in place", "by a link"])
def test_a_switch_to_a_retrained_run_drops_no_request_and_no_event(run, out):
    link, sent, stop = Path("current"), [], threading.Event()
    link.symlink_to(run)

    def send(client):
        for row in ROWS[600:]:
            sent.append(post(client, "/events", rows=[row])["events"])
            if stop.wait(0.01):
                break

    with in_process(link) as client, ThreadPoolExecutor(1) as pool:
        old, sending = client.service._stream, pool.submit(send, client)
        data = metatgn.prepare(EVENTS[:700], "newer", **COLUMNS)
        wait_until(lambda: len(sent) > 100)
        metatgn.train(data, init=link, out=out, force=True, epochs=1)
        Path("next").symlink_to(out)
        Path("next").replace(link)
        wait_until(lambda: client.service._stream is not old)
        stop.set()
        sending.result()
        served = post(client, "/score", rows=ROWS[-1:])["rows"][0]
    assert set(sent) == {1}
    assert held_ids(out) == [*range(600 + len(sent))]
    assert served == pytest.approx(
        metatgn.Stream.open(out).label(ROWS[-1:]).to_pandas().iloc[0].to_dict()
    )


def test_a_restart_on_a_retrained_run_takes_over_but_a_stranger_is_not_switched_to(run):
    data = metatgn.prepare(EVENTS[:610], "newer", **COLUMNS)
    metatgn.train(data, init=run, out="new", epochs=1)
    metatgn.train(data, out="stranger", **SMALL)
    metatgn.update(run, EVENTS[600:630])
    Path("current").symlink_to("new")
    with in_process("current") as client, pytest.warns(match="Still serving"):
        Path("next").symlink_to("stranger")
        Path("next").replace("current")
        wait_until(lambda: "--init" in (client.get("/health").json()["warning"] or ""))
        assert client.get("/health").json()["events"] == 630


def test_a_batch_update_runs_beside_the_server_which_renews_its_snapshot(client, run, monkeypatch):
    metatgn.update(run, EVENTS[600:700])
    assert post(client, "/events", rows=ROWS[690:710])["duplicates"] == 10
    for module in "server.renewal", "runs.open_run":
        monkeypatch.setattr(f"metatgn.{module}.LONGEST_TAIL", 50)
    wait_until(lambda: client.service._stream.holdings.tail == 0)
    assert RunFolder(run).read(lambda stored: stored.position) == 2
    assert client.get("/health").json()["events"] == 710


def test_a_killed_server_has_lost_nothing_and_a_full_disk_is_an_error(run):
    acknowledged = []

    def send(client, rows):
        with suppress(httpx2.TransportError):
            for row in rows:
                post(client, "/events", rows=[row])
                acknowledged.append(row["id"])

    with real_server(run) as (process, client), ThreadPoolExecutor(4) as pool:
        sending = [pool.submit(send, client, ROWS[600 + first : 2000 : 4]) for first in range(4)]
        wait_until(lambda: len(acknowledged) > 100)
        process.kill()
        for sender in sending:
            sender.result()
    held = held_ids(run)
    assert {*acknowledged} <= {*held} and len(held) <= 604 + len(acknowledged)

    with real_server(run) as (process, client):
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        refused = client.post("/events", json={"rows": ROWS[2000:2010]})
        assert refused.status_code == 503 and "Cannot write" in refused.json()["error"]
        assert client.get("/health").json()["events"] == len(held)
        resource.prlimit(process.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        assert post(client, "/events", rows=ROWS[2000:2010])["events"] == 10
        process.terminate()
        assert process.wait() == 0
    assert held_ids(run) == [*held, *range(2000, 2010)]


def test_the_manual_runs_against_a_real_server():
    events = pd.DataFrame(simulate())[["user", "item", "time", "amount"]]
    metatgn.train(
        metatgn.prepare(events[-3000:], "shop", features="amount"), out="shop-run", **SMALL
    )
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])
    script = [
        "trap 'kill %1; wait' EXIT",
        *(code for _, code in blocks("serving.md")),
        "until curl -sf localhost:8000/health | grep shop-run-3; do sleep 0.2; done",
    ]
    environment = os.environ | {"PATH": f"{PROGRAM.parent}:{os.environ['PATH']}"}
    shell = ["bash", "-ec", "\n".join(script).replace("8000", port)]
    output = subprocess.check_output(shell, env=environment, text=True, timeout=200)
    assert '"error"' not in output
    assert output.count('"rank":3') == 2
    assert json.loads(output.splitlines()[-1])["events"] == 3001
