import signal

import httpx
from prometheus_client.parser import text_string_to_metric_families

from tests.support.backends import only
from tests.support.ports import free_port
from tests.support.proxy import Proxy
from tests.support.waiting import eventually

TICKER = """
@book.actor(cron="* * * * * *")
def tick():
    pass
"""


def scrape(url):
    families = text_string_to_metric_families(httpx.get(url, timeout=30).text)
    return {
        (sample.name, *(sample.labels[name] for name in sorted(sample.labels))): sample.value
        for family in families
        for sample in family.samples
    }


@only("postgres+redis")
def test_three_schedulers_fire_each_tick_once_through_a_freeze_and_a_kill(site):
    site.extend(TICKER)
    site.worker()
    (frozen, _), (killed, _), (last, _) = (site.scheduler() for _ in range(3))

    def more_ticks():
        wanted = site.book.counts("default")["completed"] + 2
        eventually(lambda: site.book.counts("default")["completed"] >= wanted, timeout=60)

    more_ticks()
    frozen.send_signal(signal.SIGSTOP)
    killed.kill()
    more_ticks()
    frozen.send_signal(signal.SIGCONT)
    more_ticks()
    for process in frozen, last:
        process.terminate()
        assert process.wait(40) == 0
    # A tick that fired twice would have to share its second with the first, or replace a later one.
    jobs = site.book.jobs.list(limit=1000)
    span = jobs[0].created_at.timestamp() // 1 - jobs[-1].created_at.timestamp() // 1
    assert 6 <= len(jobs) <= span + 2


@only("sqlite")
def test_up_runs_every_role_and_stops_cleanly(site):
    site.extend(TICKER)
    web, metrics = free_port(), free_port()
    up = site.start("cuebook", "up", "tasks", "--port", str(web), "--metrics-port", str(metrics))
    eventually(lambda: site.book.counts("default")["completed"], timeout=60)
    assert httpx.get(f"http://127.0.0.1:{web}/healthz").status_code == 200
    assert scrape(f"http://127.0.0.1:{metrics}/metrics")["cuebook_workers",] == 1
    assert list(site.report("status")["schedules"]) == ["tick"]

    second = site.run("scheduler", "--port", str(metrics))
    assert (second.returncode, "Scheduler boot failed: cannot listen" in second.stderr) == (1, True)
    up.terminate()
    assert up.wait(40) == 0


@only("sqlite", "postgres")
def test_counters_add_up_over_workers_and_outlast_them_and_their_jobs(site):
    _, url = site.scheduler()
    for _ in range(2):
        site.tasks.record.send_many([site.tasks.record.message(n) for n in range(10)])
        site.tasks.leak.send("secret")
        assert scrape(url)["cuebook_jobs", "default", "waiting"] == 11
        assert scrape(url)["cuebook_oldest_due_seconds", "default"] > 0
        assert site.run("worker", "--burst").returncode == 0
    assert site.report("jobs", "remove", "--lane", "default")["changed"] == 22

    found = scrape(url)
    assert found["cuebook_attempts_total", "record", "default", "completed"] == 20
    assert found["cuebook_attempts_total", "leak", "default", "error"] == 2
    assert found["cuebook_attempts_total", "crash", "default", "lost"] == 0
    assert found["cuebook_run_seconds_count", "record", "default"] == 20
    assert found["cuebook_wait_seconds_bucket", "record", "default", "+Inf"] == 20
    assert found["cuebook_wait_seconds_sum", "record", "default"] > 0
    assert found["cuebook_jobs", "default", "completed"] == found["cuebook_workers",] == 0


@only("postgres")
def test_throttling_fallback_and_a_fenced_write_show(site):
    _, url = site.scheduler()
    site.tasks.gated_call.send("return")
    frozen = site.worker(LEASE="1")
    eventually(site.notes, timeout=60)
    frozen.send_signal(signal.SIGSTOP)
    site.open_gate("gate-2")
    site.worker(LEASE="1", CUEBOOK_REDIS_URL=f"redis://127.0.0.1:{free_port()}")
    site.completes(1)
    site.open_gate("gate-1")
    frozen.send_signal(signal.SIGCONT)
    assert site.run("lanes", "set", "default", "--rate", "1/1000").returncode == 0
    site.tasks.record.send_many([site.tasks.record.message(n, None, 1) for n in range(40)])

    eventually(lambda: scrape(url)["cuebook_fenced_writes_total", "gated_call", "default"] == 1)
    eventually(lambda: scrape(url).get(("cuebook_throttled_seconds_total", "default"), 0) > 0)
    eventually(lambda: scrape(url)["cuebook_attempts_total", "gated_call", "default", "lost"] == 1)
    assert scrape(url)["cuebook_transport_fallback",] == 1


@only("postgres")
def test_the_sidecar_says_that_the_ledger_is_down_and_outlives_it(site, backend):
    with Proxy(backend.database_url) as proxy:
        _, url = site.scheduler(CUEBOOK_DATABASE_URL=proxy.url)
        proxy.cut()
        assert scrape(url) == {("cuebook_ledger_up",): 0}
        proxy.restore()
        site.book.schedule("late", site.tasks.record, every=1000, args=(1,), run_now=True)
        eventually(site.book.jobs.list)
        eventually(lambda: scrape(url).get(("cuebook_schedule_lag_seconds", "late")) == 0)
