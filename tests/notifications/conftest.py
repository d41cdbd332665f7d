import pytest

from cuebook.actors.notifications import channels
from cuebook.sandbox import Sandbox


@pytest.fixture
def sandbox():
    with Sandbox() as sandbox:
        yield sandbox


@pytest.fixture
def quick_retries(monkeypatch):
    monkeypatch.setattr(channels, "BACKOFF", 0.01)
