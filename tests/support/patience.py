"""The engine gives up on some things within a few seconds, which a busy machine can outlast."""

import pytest

from cuebook.job import steps
from cuebook.persistence.connections import postgres
from cuebook.runtime.maintenance import reporting, restores, running_jobs
from cuebook.transport import redis_queue


@pytest.fixture(autouse=True)
def _patience(monkeypatch):
    """Lengthen those limits. A test that waits for one to pass sets it again."""
    monkeypatch.setitem(postgres._DEFAULTS, "connect_timeout", 10)
    monkeypatch.setattr(redis_queue, "_TIMEOUT", 10)
    monkeypatch.setattr(reporting, "PATIENCE", 10)
    monkeypatch.setattr(restores, "PATIENCE", 10)
    monkeypatch.setattr(running_jobs, "_HEEDING", 10)
    monkeypatch.setattr(steps, "BUSY_TASK", 10)
