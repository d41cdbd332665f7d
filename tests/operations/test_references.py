"""A job is found by the reference of its call, through an index that goes by ranges of jobs."""

import pytest
import sqlalchemy as sa

from cuebook import current_job
from cuebook.operations.browsing import look_up
from cuebook.persistence import tables
from cuebook.persistence.reads import queries
from tests.support.backends import only
from tests.support.waiting import eventually

NUMBERS = [16_383, 16_384, 40_000, 2**40]


@pytest.fixture
def ids(book):
    """Runs a job at each of the numbers, with a reference of its own and one that they share."""

    @book.actor
    def pay(n):
        for reference in f"own {n}", "shared":
            current_job().effect(reference, str, reference=reference)

    ids = [pay.send(n).message_id for n in range(len(NUMBERS))]
    with book.transaction() as connection:
        for id, number in zip(ids, NUMBERS, strict=True):
            connection.execute(
                tables.jobs.update().where(tables.jobs.c.id == id), {"number": number}
            )
    with book.worker():
        eventually(lambda: book.counts("default")["completed"] == len(ids))
    return ids


@only("sqlite", "postgres")
def test_a_reference_is_found_in_any_range(book, ids):
    def find(text, most=9):
        return sorted(job.id for job in look_up(book.broker.ledger, text, most))

    assert [find(f"own {n}") for n in range(len(ids))] == [[id] for id in ids]
    assert find("shared") == sorted(ids)
    assert len(find("shared", most=2)) == 2
    assert find("absent") == []


@only("postgres")
@pytest.mark.parametrize("has_statistics", [False, True])
def test_a_search_reads_few_of_the_other_calls(book, ids, has_statistics):
    read = sa.text("""
        SELECT sum(pg_stat_get_xact_tuples_returned(oid)) FROM pg_class
        WHERE relname LIKE 'cuebook_dispatches%'
    """)
    with book.transaction() as connection:
        connection.exec_driver_sql("""
            INSERT INTO cuebook_dispatches (job, fence, ordinal, marked_at, settle_ms, returned,
                name, reference, if_unknown, fate)
            SELECT number, 0, n, 0, 0, true, '', md5(id || n), 'hold', 'happened'
            FROM cuebook_jobs, generate_series(1, 2000) AS n
        """)
        if has_statistics:
            connection.exec_driver_sql("ANALYZE cuebook_dispatches")
        before = connection.scalar(read)
        assert queries.named_by(connection, "own 0", 9) == NUMBERS[:1]
        assert 0 < connection.scalar(read) - before < 50
