import shutil
from contextlib import closing

import pytest

from cuebook import Cuebook
from cuebook.actors.notifications import channels
from cuebook.sandbox import Sandbox


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def sqlite_url(migrated, tmp_path):
    """A copy of a migrated ledger, which is quicker than migrating one."""
    shutil.copy(migrated(None, True).removeprefix("sqlite:///"), tmp_path / "ledger.db")
    return f"sqlite:///{tmp_path}/ledger.db"


@pytest.fixture
def sqlite_book(sqlite_url):
    with closing(Cuebook(sqlite_url)) as book:
        yield book


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(channels, "BACKOFF", 0.01)
