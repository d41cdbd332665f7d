import signal
from contextlib import closing

import pytest

from cuebook import Cuebook
from cuebook.transport import redis_queue
from tests.support.recovery import let_pass
from tests.support.servers import Redis
from tests.support.waiting import eventually, outcomes, reaches


@pytest.mark.parametrize("persistence", ["yes", "no"])
def test_delayed_jobs_outlast_a_restart_of_redis(tmp_path, persistence):
    with (
        Redis("--appendonly", persistence, "--appendfsync", "always") as server,
        closing(Cuebook(f"sqlite:///{tmp_path}/ledger.db", server.url)) as book,
    ):
        ran = []
        note = book.actor(lambda n: ran.append(n), actor_name="note")
        with book.worker():
            reaches(book, note.send(-1), "completed")
            delayed = [note.send_with_options(args=(n,), delay=3_600_000) for n in range(20)]
            server.stop(signal.SIGKILL)
            reaches(book, note.send(-2), "completed")
            server.start()
            assert ran == [-1, -2]
            let_pass(book, 3600)
            records = [reaches(book, message, "completed") for message in delayed]
    assert sorted(ran) == list(range(-2, 20))
    assert all(outcomes(record) == ["completed"] for record in records)
    assert all(record.history[0].started_at >= record.run_at for record in records)


@pytest.mark.parametrize("policy", ["allkeys-lru", "noeviction"])
def test_a_redis_that_runs_out_of_memory_loses_no_job_and_fails_no_send(
    monkeypatch, tmp_path, policy
):
    monkeypatch.setattr(redis_queue, "_TIMEOUT", 30)  # no worker makes up for a slow publication
    with (
        Redis("--maxmemory", "5mb", "--maxmemory-policy", policy) as server,
        server.client() as client,
        closing(Cuebook(f"sqlite:///{tmp_path}/ledger.db", server.url)) as book,
    ):
        idle, queue = book.actor(lambda: None, actor_name="idle"), "cuebook:lane:default"
        idle.send_many(idle.message() for _ in range(500))
        eventually(lambda: client.zcard(queue) == 500)

        def queue_is_gone_or_full():
            filler = client.pipeline(transaction=False)
            for _ in range(10):
                filler.set(f"filler:{next(numbers)}", bytes(50_000))
            refused = set(filler.execute(raise_on_error=False)) != {True}
            return refused if policy == "noeviction" else not client.keys(queue)

        numbers = iter(range(10**6))
        eventually(queue_is_gone_or_full)
        client.config_set("maxmemory", "4mb")  # so that no freed buffer leaves room
        idle.send_many(idle.message() for _ in range(500))
        assert client.zcard(queue) < 1000
        with book.worker():
            eventually(lambda: book.counts("default")["completed"] == 1000)
