import gzip
import hashlib
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from metatgn import data
from metatgn.data.downloads import BENCHMARKS

TEXT = b"1 2 10\n2 3 20\n3 1 30\n"
PACKED = gzip.compress(TEXT)


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.paths.append(self.path)
        self.server.user_agent = self.headers["User-Agent"]
        status, body, missing = self.server.reply
        self.send_response(status)
        self.send_header("Content-Length", str(len(body) + missing))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def mirror(monkeypatch):
    """A loopback server with a three-event stand-in for uci."""
    small = replace(BENCHMARKS["uci"], events=3, nodes=3, sha256=hashlib.sha256(TEXT).hexdigest())
    monkeypatch.setitem(BENCHMARKS, "uci", small)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.reply, server.paths = (200, PACKED, 0), []
        monkeypatch.setenv("METATGN_MIRROR", f"http://127.0.0.1:{server.server_port}/files/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_a_benchmark_is_downloaded_once_with_progress(mirror, home):
    reports = []
    assert len(data.prepare("uci", progress=lambda *report: reports.append(report))) == 3
    assert len(data.prepare("uci")) == 3
    assert mirror.paths == ["/files/CollegeMsg.txt.gz"]
    assert ("Downloading uci", len(PACKED), len(PACKED)) in reports
    assert not list(home.rglob("*.gz"))


def test_a_request_names_metatgn_as_its_user_agent(mirror):
    data.prepare("uci")
    assert mirror.user_agent.startswith("metatgn")


def test_the_flag_overrides_the_environments_mirror(mirror, cli):
    cli.json("prepare", "uci", "--mirror", f"http://127.0.0.1:{mirror.server_port}/other")
    assert mirror.paths == ["/other/CollegeMsg.txt.gz"]


@pytest.mark.parametrize(
    ("name", "reply", "message"),
    [
        ("uci", (404, b"", 0), "failed: 404"),
        ("uci", (200, PACKED[:20], 9), "failed"),
        ("uci", (200, PACKED[:20], 0), "is corrupt"),
        ("uci", (200, gzip.compress(TEXT.replace(b"30", b"31")), 0), "checksum"),
        ("mooc", (200, b"<html>Sign in</html>", 0), "is corrupt"),
        ("mooc", (200, TEXT, 0), "but mooc has 411,749"),
    ],
)
def test_a_bad_reply_is_refused_and_leaves_nothing(name, reply, message, mirror, cli, home):
    mirror.reply = reply
    error = cli.error("prepare", name)
    assert message in error and "--from FILE" in error
    assert not any((home / "datasets").iterdir())


def test_a_copy_on_disk_needs_the_published_counts(mirror, cli, write):
    assert "has 2 events" in cli.error("prepare", "uci", "--from", write(TEXT[:14]))
    assert cli.json("prepare", "uci", "--from", write(TEXT))["events"] == 3
    assert not mirror.paths
