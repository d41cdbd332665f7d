import os
import re
import signal
import subprocess
import sys
import time

import pytest

from tests.support.backends import only
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

QUICK_BEATS = "from cuebook.worker import health; health.PERIOD = 0.2"
NOTE_TURNS = """
turn = health.Health.{0}
health.Health.{0} = lambda *arguments: turn(*arguments) or note("turn")
"""


@pytest.fixture
def beat(tmp_path):
    return tmp_path / "heartbeat"


def health(*options, **environment):
    command = [sys.executable, "-X", "importtime", "-m", "cuebook", "health", *options]
    environment = {**os.environ, "CUEBOOK_APP": "absent", **environment}
    return subprocess.run(command, env=environment, capture_output=True, text=True)


def beats_again(beat):
    written = eventually(lambda: beat.exists() and beat.stat().st_mtime, timeout=60)
    eventually(lambda: beat.stat().st_mtime > written, timeout=60)


def set_age(path, seconds):
    os.utime(path, (time.time() - seconds,) * 2)


def await_turn(site):
    """Wait for a whole turn of the task that `NOTE_TURNS` watches. One may be under way."""
    before = len(site.notes())
    eventually(lambda: len(site.notes()) >= before + 2, timeout=60)


@pytest.mark.parametrize(
    ("age", "limit", "problem"),
    [
        (0, " ", None),
        (100, "300.5", None),
        (None, "", "no heartbeat"),
        (31, "", "old"),
        (-100, "", "future"),
        (0, "soon", "WORKER_HEARTBEAT_MAX_AGE_SECONDS"),
        (0, "nan", "WORKER_HEARTBEAT_MAX_AGE_SECONDS"),
    ],
)
def test_the_command_judges_the_file_and_loads_nothing_else(beat, age, limit, problem):
    if age is not None:
        beat.touch()
        set_age(beat, age)
    result = health(WORKER_HEARTBEAT_MAX_AGE_SECONDS=limit)
    assert result.returncode == bool(problem)
    assert (problem or "") in result.stderr.splitlines()[-1]
    assert not re.search("sqlalchemy|dramatiq", result.stderr)


@only("sqlite")
@pytest.mark.parametrize("command", ["cuebook", "dramatiq"])
@pytest.mark.slow
def test_an_idle_worker_beats_and_leaves_its_last_beat(site, beat, command):
    site.extend(QUICK_BEATS)
    worker = site.worker(command=command)
    beats_again(beat)
    site.send_signal(worker)
    assert worker.wait(40) == 0
    assert health().returncode == 0
    assert sorted(site.folder.glob("heartbeat*")) == [beat, beat.with_name("heartbeat-live")]


@only("postgres")
@pytest.mark.parametrize("outage", ["cut", "stall"])
def test_a_dead_or_silent_database_stops_the_beat_and_not_the_worker(site, backend, beat, outage):
    site.extend(QUICK_BEATS)
    site.extend("from cuebook.persistence.connections import libpq; libpq.REPLY_TIMEOUT = 5")
    with Proxy(backend.database_url) as proxy:
        site.worker(CUEBOOK_DATABASE_URL=proxy.url)
        beats_again(beat)
        getattr(proxy, outage)()
        site.logs("unhealthy")
        beat.unlink()
        (live := beat.with_name("heartbeat-live")).unlink()
        beats_again(live)
        assert (health().returncode, health("--live").returncode) == (1, 0)
        proxy.restore()
        beats_again(beat)
        site.tasks.record.send(1)
        site.completes(1)


@only("sqlite")
def test_a_worker_with_a_fault_of_its_own_is_not_live(site, beat):
    site.extend(QUICK_BEATS)
    site.extend(NOTE_TURNS.format("_show_life"))
    site.extend("book.actor(lambda: setattr(health, 'FETCH_PATIENCE', -1), actor_name='wedge')")
    site.worker()
    beats_again(live := beat.with_name("heartbeat-live"))
    site.book.actor(lambda: None, actor_name="wedge").send()
    site.logs("stopped fetching")
    await_turn(site)
    set_age(live, 31)
    await_turn(site)
    result = health("--live")
    assert result.returncode == 1
    assert "not live" in result.stderr


@only("postgres")
def test_one_frozen_child_stops_the_beat_of_all(site, beat):
    site.extend(QUICK_BEATS)
    site.extend(NOTE_TURNS.format("_probe"))
    site.worker("--processes", "2", command="cuebook")
    site.logs("worker started", 2)
    eventually(lambda: len(list(site.folder.glob("heartbeat.*-*"))) == 2)
    child = int(re.search(r"worker=\S+:(\d+):", site.log())[1])
    os.kill(child, signal.SIGSTOP)
    await_turn(site)
    (frozen,) = site.folder.glob(f"heartbeat.*-{child}")
    set_age(frozen, 21)
    await_turn(site)
    beat.unlink()
    await_turn(site)
    assert not beat.exists()
    os.kill(child, signal.SIGKILL)
    beats_again(beat)


@only("sqlite")
def test_an_unusable_path_is_logged_and_jobs_still_run(site):
    site.tasks.record.send("ran")
    result = site.run("worker", "--burst", WORKER_HEARTBEAT_PATH="no/such/folder")
    assert (result.returncode, site.notes()) == (0, ["ran"])
    assert "cannot write the heartbeat" in result.stderr
