"""The database's clock is five minutes from that of the workers, and ten from the producer's.

It is PostgreSQL and the producer that run under faketime. Workers cannot: its version 0.9.10 breaks
`time.sleep` (https://github.com/wolfcw/libfaketime/issues/426).
"""

import subprocess
import sys
from datetime import UTC, datetime, timedelta

import pytest

from tests.support.backends import only
from tests.support.clock import SharedClock
from tests.support.programs import program
from tests.support.recovery import QUICK_RECOVERY, skip_to_renewal
from tests.support.servers import Postgres
from tests.support.waiting import eventually, outcomes

APPLICATION = """
from cuebook import Rate

book.lane("limited", rate=Rate(2, per=1))
limited = book.actor(lambda: None, actor_name="limited", queue_name="limited")
tick = book.actor(lambda: None, actor_name="tick", queue_name="ticks", cron=os.environ["CRON"])
"""
PRODUCER = """
from tasks import limited, record

record.send("now")
record.send_with_options(args=("delayed",), delay=3000)
record.send_many(record.message("long", "go") for _ in range(5))
limited.send_many(limited.message() for _ in range(6))
"""


def faketime(minutes):
    return [program("faketime"), "-m", "--exclude-monotonic", "-f", f"{minutes:+}m"]


@pytest.fixture(params=[-5, 5])
def skew(request, backend, monkeypatch):
    minutes = request.param
    library = subprocess.check_output([*faketime(minutes), "printenv", "LD_PRELOAD"], text=True)
    clock = {"LD_PRELOAD": library.strip(), "FAKETIME": f"{minutes:+}m"}
    with Postgres(environment=clock | {"FAKETIME_DONT_FAKE_MONOTONIC": "1"}) as server:
        monkeypatch.setenv("CUEBOOK_DATABASE_URL", server.url)
        monkeypatch.setenv("PGTZ", "Asia/Kathmandu")
        yield minutes


@only("postgres+redis")
@pytest.mark.extra
def test_only_the_databases_clock_counts(skew, site, monkeypatch):
    def now():
        return datetime.now(UTC) + timedelta(minutes=skew)

    began = now()
    first_tick = (began + timedelta(minutes=4)).replace(second=0, microsecond=0)
    monkeypatch.setenv("CRON", f"{first_tick.minute} {first_tick.hour} * * *")
    site.extend(APPLICATION + SharedClock.INSTALL + "\n" + QUICK_RECOVERY)
    site.book.migrate()
    for _ in range(2):
        site.worker(LEASE="30")
    site.scheduler()
    site.logs("worker started", 2)
    site.logs("scheduler started")
    subprocess.run([*faketime(-skew), sys.executable, "-c", PRODUCER], cwd=site.folder, check=True)

    # One worker cannot hold five long jobs, so each has claims for the other to misjudge.
    eventually(lambda: {"now", "delayed"} <= set(site.notes()))
    eventually(lambda: site.book.counts("limited")["completed"] == 6)
    eventually(lambda: site.book.counts("default").items() >= {("completed", 2), ("active", 5)})
    skip_to_renewal(site.book, SharedClock(site.folder), lease=30)
    with site.book.engine.connect() as connection:
        leases = "SELECT lease_until FROM cuebook_jobs WHERE lease_until IS NOT NULL"
        ends = connection.exec_driver_sql(leases).scalars().all()
    assert max(abs(end / 1000 - now().timestamp()) for end in ends) < 60
    site.open_gate("go")
    site.completes(7)
    jobs = site.book.jobs.list()
    assert [outcomes(job) for job in jobs] == [["completed"]] * 13
    for job in jobs:
        assert began <= job.created_at <= job.run_at <= job.history[0].started_at < now()
        assert (job.run_at - job.created_at).seconds == 3 * (job.args == ["delayed"])
    starts = sorted(job.history[0].started_at for job in jobs if job.lane == "limited")
    assert all(b - a >= timedelta(seconds=1) for a, b in zip(starts, starts[2:], strict=False))

    with site.book.engine.begin() as connection:
        due = connection.exec_driver_sql("SELECT next_at FROM cuebook_schedules").scalar_one()
        assert due == first_tick.timestamp() * 1000
        connection.exec_driver_sql("UPDATE cuebook_schedules SET next_at = next_at - 240000")
    eventually(lambda: site.book.counts("ticks")["completed"])
    with site.book.engine.connect() as connection:
        due = connection.exec_driver_sql("SELECT next_at FROM cuebook_schedules").scalar_one()
    assert due == first_tick.timestamp() * 1000  # and not the tick that has just fired
    assert len(site.book.jobs.list(actor="tick")) == 1
