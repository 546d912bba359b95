import json
from dataclasses import dataclass

import pytest

from metatgn.cli.app import main


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("METATGN_HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@dataclass
class CommandLine:
    """Runs `metatgn` in this process."""

    capsys: pytest.CaptureFixture

    def run(self, *arguments):
        status = main([str(argument) for argument in arguments])
        return status, *self.capsys.readouterr()

    def json(self, *arguments):
        status, out, err = self.run(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    def error(self, *arguments):
        status, out, _ = self.run(*arguments, "--json")
        assert status == 2, out
        return json.loads(out)["error"]


@pytest.fixture
def cli(capsys):
    return CommandLine(capsys)
