from functools import partial
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from flexure.cli import main
from flexure.runner import Retries

pytest_plugins = ["tests.real"]

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, max_examples=60)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def shared_data():
    """Public data that is kept beside the checkout, not in it."""
    folder = Path(__file__).resolve().parents[2] / "shared" / "data"
    if not folder.is_dir():
        pytest.skip("the public data is not beside this checkout")
    return folder


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    """An empty working folder, with retries that do not keep a test waiting."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("flexure.runner.runner.Retries", partial(Retries, first_wait=0.002))
    return tmp_path


@pytest.fixture
def cli(workspace, capsys):
    """Runs the command in this process, and returns its exit status and both streams."""

    def run(*arguments):
        status = main([str(each) for each in arguments])
        return Finished(status, *capsys.readouterr())

    return run


class Finished(NamedTuple):
    status: int
    out: str
    err: str
