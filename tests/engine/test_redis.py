import multiprocessing
import os
import signal
import time
from contextlib import closing

import pytest

from cuebook import ConfigurationError, Cuebook
from cuebook.operations.status import read_status
from cuebook.transport.redis_queue import RedisQueue
from cuebook.worker import health, reporting
from tests.support.backends import only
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


@only("postgres+redis")
def test_a_job_is_published_only_after_its_commit(book, backend, redis_server):
    actor, key = book.actor(print), f"{backend.environment['CUEBOOK_NAMESPACE']}:lane:default"
    with redis_server.client() as client, book.engine.connect() as connection:
        actor.send_with_options(session=connection)
        connection.rollback()
        actor.send_with_options(session=connection)
        time.sleep(0.1)
        assert client.zcard(key) == 0
        connection.commit()
        assert eventually(lambda: client.zrange(key, 0, -1)) == [b"000000000000002"]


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
def test_the_url_cannot_weaken_tls(query):
    with pytest.raises(ConfigurationError, match=query.split("=")[0]):
        Cuebook(redis_url=f"rediss://127.0.0.1:1/0?{query}")


@pytest.mark.parametrize("fault", ["frozen", "full", "replica"])
def test_jobs_flow_while_redis_fails_and_it_is_used_again_after(tmp_path, monkeypatch, fault):
    monkeypatch.setattr(reporting, "PERIOD", 0.2)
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
    with closing(RedisQueue(redis_server.url, "forked")) as queue, queue._line._lock:
        child = multiprocessing.get_context("fork").Process(target=queue.close, daemon=True)
        child.start()
        child.join(30)
    assert child.exitcode == 0
