import multiprocessing
import os
import re
import signal
import threading
import traceback
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from types import SimpleNamespace

import pytest
import redis

from cuebook import ConfigurationError, Cuebook
from cuebook.model.jobs import Ticket
from cuebook.operations.status import read_status
from cuebook.runtime.maintenance import reporting
from cuebook.transport import redis as transport
from cuebook.transport.redis_queue import RedisQueue
from cuebook.transport.redis_url import RedisUrl
from cuebook.worker import health
from tests.support.backends import only
from tests.support.proxy import Proxy
from tests.support.servers import Redis
from tests.support.waiting import eventually, reaches


def send_through(url, tmp_path, **options):
    with closing(Cuebook(f"sqlite:///{tmp_path}/ledger.db", url)) as book:
        book.actor(print).send_with_options(**options)
        return book.counts("default")["waiting"]


def test_redis_holds_job_numbers_only(tmp_path):
    with Redis() as server, server.client() as client:
        send_through(server.url, tmp_path, args=("a@example.com",), key="order-7")
        assert eventually(client.keys) == [b"cuebook:lane:default"]
        assert client.zrange("cuebook:lane:default", 0, -1) == [b"000000000000001"]


def test_the_ticket_that_ends_a_lull_is_taken_alone_and_the_rest_together(monkeypatch):
    monkeypatch.setattr(transport, "time", SimpleNamespace(monotonic=lambda: 100.0))
    rung, nothing_due = threading.Semaphore(0), SimpleNamespace(head=lambda *_: [])

    def spawn(name, run):
        threading.Thread(target=run).start()

    with (
        Redis() as server,
        closing(transport.RedisTransport(RedisUrl(server.url), "test")) as carrier,
        closing(carrier.listen(lambda lane: rung.release(), spawn)) as listener,
    ):
        source, taken = listener.open("lane", nothing_due), []
        assert source.take(8) == []
        monkeypatch.setattr(transport.time, "monotonic", lambda: 100.5)
        carrier.queue.add([Ticket(0, 0, number, "lane", 0) for number in range(1, 6)])
        for _ in range(2):
            source.watch()
            assert rung.acquire(timeout=30)
            taken.append([ticket.number for ticket in source.take(8)])
    assert taken == [[1], [2, 3, 4, 5]]


@only("postgres+redis")
def test_a_job_is_published_only_after_its_commit(book, backend, redis_server):
    actor, key = book.actor(print), f"{backend.environment['CUEBOOK_NAMESPACE']}:lane:default"
    with redis_server.client() as client, book.engine.connect() as connection:
        actor.send_with_options(session=connection)
        connection.rollback()
        actor.send_with_options(session=connection)
        with book.engine.begin() as later:  # whose job is published after any earlier one
            actor.send_with_options(session=later)
        assert eventually(lambda: client.zrange(key, 0, -1)) == [b"000000000000003"]
        client.delete(key)
        connection.commit()
        assert eventually(lambda: client.zrange(key, 0, -1)) == [b"000000000000002"]


@pytest.mark.parametrize("tls", [False, True])
def test_valkey_is_another_name_for_redis(tmp_path, tls):
    with Redis(tls=tls) as server, server.client() as client:
        send_through(server.url.replace("redis", "valkey", 1), tmp_path)
        assert client.keys() == [b"cuebook:lane:default"]


@pytest.mark.parametrize(
    ("versions", "trusted", "used"),
    [("TLSv1.3", True, True), ("TLSv1.2", True, False), ("TLSv1.3", False, False)],
)
def test_rediss_means_tls_1_3_with_a_verified_certificate(tmp_path, versions, trusted, used):
    with Redis(tls=versions) as server, server.client() as client:
        assert send_through(server.url if trusted else server.bare_url, tmp_path) == 1
        eventually(lambda: bool(client.keys()) == used)


@pytest.mark.parametrize(
    "query", ["ssl_min_version=771", "ssl_cert_reqs=none", "ssl_check_hostname=false", "typo=1"]
)
@pytest.mark.parametrize(
    "url", ["rediss://h/0", "REDISS://h", "valkeys://h/0", "rediss+sentinel://h/jobs"]
)
def test_the_url_cannot_weaken_tls(url, query):
    with pytest.raises(ConfigurationError, match=query.split("=")[0]):
        Cuebook(redis_url=f"{url}?{query}")


@pytest.mark.parametrize("scheme", ["redis{}", "valkey{}", "redis{}+sentinel", "valkey{}+sentinel"])
def test_production_wants_tls_unless_told_otherwise(monkeypatch, tmp_path, scheme):
    def build(scheme):
        Cuebook(f"sqlite:///{tmp_path}/ledger.db", f"{scheme}://h/0").close()

    monkeypatch.setenv("CUEBOOK_ENV", "production")
    build(scheme.format("s"))
    with pytest.raises(ConfigurationError, match=re.escape(f"must use {scheme.format('s')}://")):
        build(scheme.format(""))
    monkeypatch.setenv("CUEBOOK_REDIS_ALLOW_PLAINTEXT", "true")
    build(scheme.format(""))


@pytest.mark.parametrize(
    ("url", "reason"),
    [
        ("http://:secret@h", "such as rediss://"),
        ("unix+sentinel://:secret@h/jobs", "such as rediss://"),
        ("redis://:secret@h1:1,h2:2/0", "such as rediss://"),
        ("redis://h?sentinel_password=secret", "sentinel_password"),
        ("redis+cluster://:secret@h", "Redis Cluster"),
        ("redis+sentinel://:secret@h", "/service/"),
        ("redis+sentinel://:secret@h,/jobs", "/service/"),
        ("redis+sentinel://:secret@h:port/jobs", "/service/"),
        ("redis+sentinel://u:1/secret@h/jobs", "/service/"),
        ("redis+sentinel://:secret@h/jobs?ssl_ca_certs=ca.pem", "ssl_ca_certs"),
    ],
)
def test_a_bad_url_is_explained_without_its_password(url, reason):
    with pytest.raises(ConfigurationError, match=reason) as raised:
        Cuebook(redis_url=url)
    assert "secret" not in "".join(traceback.format_exception(raised.value, limit=0))


@pytest.mark.parametrize("fault", ["frozen", "full", "replica"])
def test_jobs_flow_while_redis_fails_and_it_is_used_again_after(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(reporting, "PERIOD", 0.2)
    monkeypatch.setattr(transport, "_PROBE_PERIOD", 0.1)
    monkeypatch.setattr("cuebook.transport.redis_queue._TIMEOUT", 0.5)
    with (
        Redis() as server,
        Redis() as primary,
        server.client() as client,
        closing(Cuebook(f"sqlite:///{tmp_path}/ledger.db", server.url)) as book,
    ):
        start, end = {
            "frozen": [
                lambda s=s: os.kill(server.pid, s) for s in (signal.SIGSTOP, signal.SIGCONT)
            ],
            "full": [lambda size=size: client.config_set("maxmemory", size) for size in (1, 0)],
            "replica": [
                lambda: client.replicaof("127.0.0.1", primary.port),
                lambda: client.replicaof("NO", "ONE"),
            ],
        }[fault]
        idle = book.actor(lambda: None, actor_name="idle")
        unserved = book.actor(lambda: None, actor_name="unserved", queue_name="unserved")

        def shows_fallback():
            return read_status(book.broker.ledger)["workers"][0]["falling_back"]

        with book.worker(["default"]) as worker:
            reaches(book, idle.send(), "completed")
            start()
            for _ in range(50):
                idle.send()
            eventually(lambda: book.counts("default")["completed"] == 51)
            eventually(shows_fallback)
            assert health.ailment(worker._running[1]) is None
            end()
            eventually(lambda: not shows_fallback())
            eventually(lambda: unserved.send() and client.exists("cuebook:lane:unserved"))


def test_a_forked_child_does_not_share_the_line_that_a_thread_of_its_parent_holds(redis_server):
    with closing(RedisQueue(RedisUrl(redis_server.url), "forked")) as queue, queue._publisher._lock:
        child = multiprocessing.get_context("fork").Process(target=queue.close, daemon=True)
        child.start()
        child.join(30)
    assert child.exitcode == 0


TICKETS = [Ticket(5, 0, 1, "default")]


def test_a_send_whose_connection_broke_before_its_reply_fails_the_next(redis_server):
    with Proxy(redis_server.url) as proxy, closing(RedisQueue(RedisUrl(proxy.url), "cut")) as queue:
        proxy.lose_reply(b"ZADD")
        queue.add_without_waiting(TICKETS)
        with pytest.raises(redis.ConnectionError):
            queue.add_without_waiting(TICKETS)


@pytest.mark.parametrize("sends", [1, 2])
@pytest.mark.parametrize(
    ("refusal", "reason"),
    [
        (("CONFIG", "SET", "maxmemory", 1), "maxmemory"),
        (("SET", "cuebook:lane:default", 1), "kind"),
    ],
)
def test_a_refused_send_is_reported_by_the_next_or_by_the_close(
    tmp_path, caplog, refusal, reason, sends
):
    with Redis() as server, server.client() as client:
        client.execute_command(*refusal)
        with closing(Cuebook(f"sqlite:///{tmp_path}/ledger.db", server.url)) as book:
            actor = book.actor(print)
            for _ in range(sends):
                actor.send()
            assert (reason in caplog.text) == (sends == 2)
    assert caplog.text.count(reason) == 1


def test_a_server_that_hung_up_on_an_idle_sender_is_no_failure():
    with (
        Redis() as server,
        server.client() as client,
        closing(RedisQueue(RedisUrl(server.url), "idle")) as queue,
    ):
        queue.add_without_waiting(TICKETS)
        eventually(client.keys)
        assert client.client_kill_filter(_type="normal", skipme=True) == 1
        queue.add_without_waiting([Ticket(5, 0, 2, "default")])
        eventually(lambda: client.zcard("idle:lane:default") == 2)


def test_senders_that_queued_behind_a_timeout_do_not_each_wait_for_their_own(
    redis_server, monkeypatch
):
    monkeypatch.setattr("cuebook.transport.redis_queue._TIMEOUT", 0.5)
    with Proxy(redis_server.url) as proxy, closing(RedisQueue(RedisUrl(proxy.url), "x")) as queue:
        proxy.stall()
        with ThreadPoolExecutor(20) as threads:
            sends = [threads.submit(queue.add_without_waiting, TICKETS) for _ in range(20)]
    errors = [type(send.exception()) for send in sends]
    assert set(errors) == {redis.TimeoutError, redis.ConnectionError}
    assert errors.count(redis.TimeoutError) < 10
