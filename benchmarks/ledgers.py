"""PostgreSQL ledgers of any size, loaded in SQL to look as if their jobs had been sent and run."""

from contextlib import closing, contextmanager

from benchmarks.processes import produce
from benchmarks.stores import Store
from benchmarks.workloads import DELIVERY, create_tables
from cuebook.model.jobs import Ticket
from cuebook.transport.redis_queue import RedisQueue
from cuebook.transport.redis_url import RedisUrl

_JOBS = """
INSERT INTO cuebook_jobs (id, lane, actor, priority, watched, payload, run_at, created_at,
                          changed_at, state, fence, attempts, starts, started_at, worker)
SELECT overlay(gen_random_uuid()::text
               PLACING lpad(to_hex(mod(at / 1000, 4096)), %(timed)s, '0') FROM 1),
       'default', 'job', 5, false,
       '{"args":[' || n || '],"kwargs":{},"options":{},"sent":' || at || '}', at, at, at,
       CASE ran WHEN 1 THEN 'completed' ELSE 'waiting' END, ran, ran, ran,
       CASE ran WHEN 1 THEN at END, CASE ran WHEN 1 THEN 'earlier' END
FROM generate_series(1, %(all)s::int) AS n,
     LATERAL (SELECT (extract(epoch FROM now()) * 1000)::bigint - %(all)s + n - 1 AS at,
                     (n <= %(retained)s)::int AS ran) AS each
"""
_DISPATCHES = """
INSERT INTO cuebook_dispatches (job, fence, ordinal, marked_at, settle_ms, returned, name,
                                reference, if_unknown, fate, result)
SELECT number, 0, 1, started_at, 330000, true, 'send', gen_random_uuid(), 'hold',
       'happened', number
FROM cuebook_jobs WHERE state = 'completed'
"""
_INDEXES = """
SELECT indexrelid::regclass::text, pg_get_indexdef(indexrelid) FROM pg_index
WHERE indrelid = 'cuebook_jobs'::regclass AND NOT indisprimary
"""
_TICKETS = """
COPY (SELECT priority, run_at, number, lane FROM cuebook_jobs WHERE state = 'waiting') TO STDOUT
"""


def loaded(bench, system, waiting, retained=0):
    store = bench.servers.enter_context(Store(bench.servers, system))
    produce(store, "fill", jobs=0)
    with _indexes_put_off(store.sql):
        timed = 0 if system.variant == "release" else 3  # the digits of an ID that count seconds
        store.sql.execute(_JOBS, {"all": waiting + retained, "retained": retained, "timed": timed})
    with store.sql.transaction():
        store.sql.execute("SET LOCAL session_replication_role = replica")  # checks no foreign key
        store.sql.execute(_DISPATCHES)
    if DELIVERY in bench.options.workloads:
        create_tables(store, waiting + retained)
    if system.uses_redis:
        _publish(store)
    store.sql.execute("VACUUM ANALYZE")
    store.sql.execute("CHECKPOINT")
    return store


def huge(bench, system):
    """Loaded once. What is drained from it stays drained."""
    size = bench.options.huge
    return bench.keep((system, "huge"), lambda: loaded(bench, system, size, retained=size))


def completions(store):
    """A function that counts the jobs completed from now on, and reads none of the others."""
    [(now,)] = store.sql.execute("SELECT (extract(epoch FROM now()) * 1000)::bigint")
    since = f"cuebook_jobs WHERE lane = 'default' AND state = 'completed' AND changed_at >= {now}"
    return lambda: store.count(since)


def waiting(store):
    return store.count("cuebook_jobs WHERE state = 'waiting'")


@contextmanager
def _indexes_put_off(sql):
    indexes = sql.execute(_INDEXES).fetchall()
    for name, _ in indexes:
        sql.execute(f"DROP INDEX {name}")
    yield
    sql.execute("SET maintenance_work_mem = '512MB'")
    for _, definition in indexes:
        sql.execute(definition)


def _publish(store):
    with closing(RedisQueue(RedisUrl(store.redis_url), "cuebook")) as queue:
        with store.sql.cursor().copy(_TICKETS) as rows:
            rows.set_types(["int4", "int8", "int8", "text"])
            tickets = [Ticket(*row) for row in rows.rows()]
        queue.add(tickets)
