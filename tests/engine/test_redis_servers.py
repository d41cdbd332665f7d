"""Failovers, Sentinel, and the servers that a worker refuses."""

import logging
import signal
import subprocess
from contextlib import ExitStack, closing
from urllib.parse import quote

import pytest

from cuebook import ConfigurationError, Cuebook
from cuebook.transport import redis as transport
from tests.support.programs import program
from tests.support.proxy import Proxy
from tests.support.servers import Redis, Sentinel, free_port
from tests.support.waiting import eventually, reaches

AT_ONCE = "--repl-diskless-sync-delay", "0"
NO_HELLO = "--rename-command", "HELLO", ""
NO_INFO = "--user", "default", "on", "nopass", "~*", "+@all", "-@dangerous"


def cluster(*arguments):
    is_old = b"v=6." in subprocess.check_output([program("redis-server"), "--version"])
    bus = [] if is_old else ["--cluster-port", str(free_port())]  # else its port plus 10,000
    return Redis("--cluster-enabled", "yes", *bus, *arguments)


@pytest.fixture
def book_on(tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_PROBE_PERIOD", 0.1)
    with ExitStack() as books:

        def book_on(url):
            book = books.enter_context(closing(Cuebook(f"sqlite:///{tmp_path}/ledger.db", url)))
            book.actor(lambda: None, actor_name="idle")
            book.actor(lambda: None, actor_name="unserved", queue_name="unserved")
            return book

        yield book_on


def run_a_job(book):
    reaches(book, book.broker.get_actor("idle").send(), "completed")


def comes_to_use(server, producer, db=0):
    """Waits until the producer publishes to this server, and a worker waits there for jobs."""
    unserved, key = producer.broker.get_actor("unserved"), "cuebook:lane:unserved"
    with server.client(single_connection_client=True) as client:
        client.execute_command("SELECT", db)
        client.unlink(key)
        eventually(lambda: unserved.send() and client.exists(key))
        eventually(lambda: any(each["cmd"] == "bzpopmin" for each in client.client_list()))


def test_an_address_that_moves_to_a_new_primary_is_followed(book_on):
    with Redis() as old, Redis() as new, Proxy(old.url) as address, old.client() as client:
        book, producer = book_on(address.url), book_on(address.url)
        with book.worker(["default"]):
            comes_to_use(old, producer)
            address._target = "127.0.0.1", new.port  # open connections stay with the old one
            client.replicaof("127.0.0.1", new.port)
            comes_to_use(new, producer)
            run_a_job(book)


@pytest.mark.parametrize("secured", [False, True])
def test_sentinel_is_followed_through_a_failover(book_on, secured):
    with (
        Redis(*AT_ONCE, tls=secured, password="p@ss/word" * secured) as old,
        old.replica() as new,
        new.client() as replica,
    ):
        eventually(lambda: replica.info("replication")["master_link_status"] == "up")
        with Sentinel(old, password="other&word" * secured) as sentinel:
            hosts = f"127.0.0.1:{free_port()},127.0.0.1:{sentinel.port}"  # the first is down
            url = f"redis+sentinel://{hosts}/jobs/3"
            if secured:
                url = f"rediss+sentinel://:p%40ss%2Fword@{hosts}/jobs/3"
                url += f"?sentinel_password=other%26word&ssl_ca_certs={quote(str(old.ca_file))}"
            book, producer = book_on(url), book_on(url)
            with book.worker(["default"]), sentinel.client() as client:
                comes_to_use(old, producer, db=3)
                eventually(lambda: "slave" in {r["flags"] for r in client.sentinel_slaves("jobs")})
                old.stop(signal.SIGKILL)
                # Only now, or a stall could have passed for its death.
                client.sentinel_set("jobs", "down-after-milliseconds", 1000)
                run_a_job(book)
                eventually(lambda: "+switch-master" in sentinel.log, timeout=90)
                comes_to_use(new, producer, db=3)
                run_a_job(book)


@pytest.mark.parametrize(
    ("service", "password", "reason"),
    [("jobs", "not-hunter2", "invalid username-password"), ("typo", "hunter2", "No such master")],
)
def test_sentinels_that_give_no_primary_are_only_a_warning(
    book_on, caplog, service, password, reason
):
    with Redis() as primary, Sentinel(primary, password="hunter2") as sentinel:
        hosts = f"127.0.0.1:{sentinel.port}"
        book = book_on(f"redis+sentinel://{hosts}/{service}?sentinel_password={password}")
        with book.worker():
            run_a_job(book)
    assert f"{hosts}: {reason}" in caplog.text
    assert "hunter2" not in caplog.text


@pytest.mark.parametrize(
    ("arguments", "db"),
    [((), 0), ((), 1), (NO_HELLO, 0), (NO_INFO, 0)],
)
def test_a_worker_refuses_a_cluster(book_on, arguments, db):
    with cluster(*arguments) as server:
        book = book_on(f"{server.url.removesuffix('0')}{db}")
        with pytest.raises(ConfigurationError, match="Redis Cluster, which is not supported"):
            book.worker().start()


def test_a_worker_refuses_a_sentinel_that_is_named_as_a_server(book_on):
    with (
        Redis() as primary,
        Sentinel(primary) as sentinel,
        pytest.raises(ConfigurationError, match=r"write it as redis\+sentinel://"),
    ):
        book_on(sentinel.url).worker().start()


@pytest.mark.parametrize("arguments", [(), NO_HELLO])
def test_a_worker_refuses_a_server_that_is_too_old(book_on, monkeypatch, arguments):
    monkeypatch.setattr("cuebook.transport.redis_queue.OLDEST_SERVER", 100)
    with (
        Redis(*arguments) as server,
        pytest.raises(ConfigurationError, match=r"Redis \d+\.\d+\.\d+, and 100.0 or later"),
    ):
        book_on(server.url).worker().start()


def test_a_server_that_will_not_say_what_it_is_is_used(book_on):
    with Redis(*NO_HELLO, "--rename-command", "INFO", "") as server:
        book = book_on(server.url)
        with book.worker(["default"]):
            comes_to_use(server, book)


def test_a_cluster_that_appears_after_boot_is_named_once_and_left_alone(book_on, caplog):
    def probes(client):
        return client.info("commandstats").get("cmdstat_hello", {}).get("calls", 0)

    with closing(cluster()) as server:
        book = book_on(server.url)
        with book.worker():
            server.start()
            with server.client() as client:
                client.config_resetstat()
                eventually(lambda: probes(client) >= 3)
            run_a_job(book)
            assert book._transport.falling_back
    (error,) = [each for each in caplog.records if each.levelno == logging.ERROR]
    assert "Redis Cluster" in error.getMessage()
