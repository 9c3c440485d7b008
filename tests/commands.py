"""Running the `trtcy` command in this process."""

import json
import shlex

import pytest

from trtcy.cli import main


class Command:
    def __init__(self, capfd):
        self._capfd = capfd

    def __call__(self, line, *more):
        """The exit status, stdout and stderr."""
        self._capfd.readouterr()
        try:
            status = main([*shlex.split(line), *more])
        except SystemExit as stop:
            status = stop.code
        return status, *self._capfd.readouterr()

    def text(self, line, *more):
        status, out, err = self(line, *more)
        assert (status, err) == (0, "")
        return out

    def json(self, line, *more):
        return json.loads(self.text(line, *more, "--json"))

    def refusal(self, line, *more):
        """The one message of a command that fails."""
        status, _, err = self(line, *more)
        assert status in (1, 2)
        assert err.startswith("trtcy: ")
        assert err.count("trtcy: ") == 1 and "Traceback" not in err
        return err


@pytest.fixture
def command(capfd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Command(capfd)
