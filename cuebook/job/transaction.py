"""A job's own transaction, which commits only while its claim holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from cuebook.job.attempt import Attempt
from cuebook.model.checks import milliseconds
from cuebook.model.endings import COMPLETED
from cuebook.model.errors import ClaimLost, WrongState
from cuebook.persistence.claims import lock_claim
from cuebook.persistence.progress import Kind, Write
from cuebook.persistence.settling import settle


def refuse_inside_transaction(attempt: Attempt, what: str) -> None:
    if attempt.crew.ledger.database.lent is not None:
        raise WrongState(f"{what} cannot be used inside a transaction, because it commits its own")


@contextmanager
def fenced_transaction(
    attempt: Attempt,
    last: Callable[[sa.Connection], object] | None = None,
    *,
    complete: bool = False,
) -> Iterator[sa.Connection]:
    """The job's row is locked only at the very end, so the body never delays a renewal."""
    database = attempt.crew.ledger.database
    with database.engine.connect() as connection:
        with attempt.lock:
            attempt.check()
            raw = connection.connection.driver_connection
            attempt.sever_transaction = partial(database.driver.sever, raw)
        try:
            with connection.begin():
                if database.is_sqlite:
                    connection.exec_driver_sql(database.driver.BEGIN)
                with database.lend(connection):
                    yield connection
                attempt.check()
                _seal(attempt, connection, complete)
                if last is not None:
                    last(connection)
        finally:
            with attempt.lock:
                attempt.sever_transaction = None
                if attempt.ending is not None:  # so it may have been severed
                    connection.invalidate()


def _seal(attempt: Attempt, connection: sa.Connection, complete: bool) -> None:
    """A plain completion is one statement with the fence check."""
    claim, ending = attempt.claim, attempt.in_full(COMPLETED) if complete else None
    lease_ms = milliseconds(attempt.lane.lease)
    if not lock_claim(connection, claim, lease_ms, complete=ending is COMPLETED):
        raise ClaimLost(f"job {claim.id} has passed to another attempt")
    if ending is not None and ending is not COMPLETED:
        settle(attempt.crew.ledger, connection, [Write(Kind.END, claim, ending=ending)])
