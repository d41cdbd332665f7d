"""A job's own transaction, which commits only while its claim holds."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import sqlalchemy as sa

from cuebook.job.attempt import Attempt
from cuebook.model.checks import milliseconds
from cuebook.model.errors import ClaimLost, WrongState
from cuebook.persistence.claims import lock_claim


def refuse_inside_transaction(attempt: Attempt, what: str) -> None:
    if attempt.crew.ledger.database.lent is not None:
        raise WrongState(f"{what} cannot be used inside a transaction, because it commits its own")


@contextmanager
def fenced_transaction(
    attempt: Attempt, last: Callable[[sa.Connection], object] | None = None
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
                if not lock_claim(connection, attempt.claim, milliseconds(attempt.lane.lease)):
                    raise ClaimLost(f"job {attempt.claim.id} has passed to another attempt")
                if last is not None:
                    last(connection)
        finally:
            with attempt.lock:
                attempt.sever_transaction = None
                if attempt.ending is not None:  # so it may have been severed
                    connection.invalidate()
