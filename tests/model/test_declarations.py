import itertools
import json
import os
from datetime import timedelta

import pytest

from cuebook import ConfigurationError, Cuebook, Keep, Rate, Retry, State, WrongState
from cuebook.model.locked_job import LockedJob
from cuebook.model.states import MOVES
from cuebook.operations.status import read_status


@pytest.mark.parametrize(
    ("retry", "delays"),
    [
        (Retry(backoff=5), [5, 10, 20, 40]),
        (Retry(backoff=timedelta(seconds=30), cap=100), [30, 60, 100, 100]),
        (Retry(backoff=[1, 5, 30]), [1, 5, 30, 30]),
    ],
)
def test_backoff(retry, delays):
    assert [retry.delay(failed) for failed in (1, 2, 3, 4)] == delays
    assert retry.delay(100_000) <= 7 * 86400


def test_jitter_only_lengthens_a_delay():
    delays = {Retry(backoff=10, jitter=0.5).delay(1) for _ in range(100)}
    assert len(delays) > 1
    assert 10 <= min(delays) <= max(delays) <= 15


@pytest.mark.parametrize(("start", "end"), list(itertools.permutations(MOVES, 2)))
def test_a_job_makes_only_the_declared_moves_and_each_raises_its_fence(start, end):
    job = LockedJob(1, "id", "lane", "actor", start, 7, 5, 0, 0, 0, False, False, *[None] * 4, 0, 0)
    if end in MOVES[start]:
        job.move(end)
        assert (job.state, job.fence) == (end, 8)
    else:
        with pytest.raises(WrongState):
            job.move(end)
    assert not MOVES[State.COMPLETED]


@pytest.mark.parametrize(
    ("declare", "reason"),
    [
        (lambda book: Retry(attempts=0), "attempts"),
        (lambda book: Retry(backoff=[]), "backoff"),
        (lambda book: Retry(backoff="5"), "backoff"),
        (lambda book: Rate(0, per=60), "limit"),
        (lambda book: Keep(age=float("nan")), "age"),
        (lambda book: book.lane("two words"), "not a lane name"),
        (lambda book: book.lane("a", retry=3), r"retry must be a Retry"),
        (lambda book: book.lane("a", lease=0.1), "lease"),
        (lambda book: [book.lane("a", concurrency=n) for n in (1, 2)], "already declared"),
        (lambda book: book.actor(print, dedline=1), "did you mean 'deadline'"),
        (lambda book: [book.actor(print), book.actor(print)], "exists already"),
        (lambda book: [book.lane("email"), book.worker(["emial"])], "did you mean 'email'"),
    ],
)
def test_a_bad_declaration_names_its_cause(sqlite_book, declare, reason):
    with pytest.raises(ConfigurationError, match=reason):
        declare(sqlite_book)


@pytest.mark.parametrize(
    ("variables", "reason"),
    [
        ({"CUEBOOK_ENV": "prod"}, "CUEBOOK_ENV"),
        ({"CUEBOOK_ENV": "production"}, "must be set in production"),
        ({"CUEBOOK_DATABASE_URL": "secret"}, "not a URL"),
        ({"CUEBOOK_DATABASE_URL": "mysql://u:secret@h/d"}, "PostgreSQL or SQLite"),
        ({"CUEBOOK_DATABASE_URL": "sqlite://"}, "must name a file"),
        ({"CUEBOOK_REDIS_URL": "redis://:secret@h:port"}, "CUEBOOK_REDIS_URL"),
        (
            {
                "CUEBOOK_ENV": "production",
                "CUEBOOK_DATABASE_URL": "postgres://h/d",
                "CUEBOOK_REDIS_URL": "redis://:secret@h",
            },
            "rediss://",
        ),
        ({"CUEBOOK_LANE_SMS_OUT_RATE": "fast"}, "CUEBOOK_LANE_SMS_OUT_RATE"),
        ({"CUEBOOK_LANE_SMS_OUT_CONCURRENCY": "1.5"}, "CUEBOOK_LANE_SMS_OUT_CONCURRENCY"),
    ],
)
def test_a_bad_setting_is_named_without_its_secret(monkeypatch, variables, reason):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(ConfigurationError, match=reason) as raised:
        Cuebook().lane("sms-out")
    assert "secret" not in str(raised.value)


def test_the_environment_tunes_lanes_and_blank_means_unset(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    tuning = {"A_B_CONCURRENCY": " 3 ", "A_B_RATE": "off", "A_B_ATTEMPTS": "9", "C_RATE": "7/2"}
    for name, value in {**tuning, "C_ATTEMPTS": " "}.items():
        monkeypatch.setenv(f"CUEBOOK_LANE_{name}", value)
    book = Cuebook()
    book.lane("a.b", concurrency=5, rate=Rate(1))
    book.actor(print, queue_name="c")
    assert os.listdir() == []
    lanes = json.loads(json.dumps(read_status(book.broker.ledger)))["lanes"]
    book.close()
    limits = [(lane["concurrency"], lane["rate"], lane["attempts"]) for lane in lanes.values()]
    assert limits == [(3, None, 9), (8, "7/2", 5)]
    assert (tmp_path / ".cuebook" / "ledger.db").exists()
