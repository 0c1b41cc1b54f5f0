import json
import os
from pathlib import Path
from types import SimpleNamespace

import pytest
from hypothesis import settings

from blastwise.cli import run
from blastwise.diagnostics import Diagnostic, Message

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")

SLOWEST_DIRECTORIES = ("web", "studies", "site")


def pytest_collection_modifyitems(items):
    """Run the slowest files first, so that no parallel worker is left alone with one at the end."""
    items.sort(key=lambda item: item.path.parent.name not in SLOWEST_DIRECTORIES)


@pytest.fixture(scope="session")
def real_data():
    """The folder of public blast records, which CI requires."""
    default = Path(__file__).parents[2] / "shared" / "data"
    folder = Path(os.environ.get("BLASTWISE_DATA", default))
    if not folder.is_dir():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop("the real records are absent: set BLASTWISE_DATA to their folder")
    return folder


@pytest.fixture
def cli(capsys, monkeypatch):
    """Return a function that runs a command.

    Its result has ``status``, ``out``, ``err``, the parsed JSON as ``answer``, and the ``codes`` of
    the diagnostics that were printed.
    """
    codes = []

    def record_code(diagnostic, *arguments):
        codes.append(diagnostic.code)
        return Message.render_text(diagnostic, *arguments)

    monkeypatch.setattr(Diagnostic, "render_text", record_code)

    def call(*arguments):
        capsys.readouterr()
        codes.clear()
        status = run([str(argument) for argument in arguments])
        out, err = capsys.readouterr()
        answer = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=status, out=out, err=err, answer=answer, codes=list(codes))

    return call
