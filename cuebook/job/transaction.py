"""A job's own transaction, which commits only while its claim holds."""

import random
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, nullcontext
from functools import partial
from typing import TYPE_CHECKING

import sqlalchemy as sa

from cuebook.job.attempt import Attempt
from cuebook.model.checks import milliseconds
from cuebook.model.endings import COMPLETED, describe
from cuebook.model.errors import WrongState
from cuebook.model.snooze import TooEarly
from cuebook.persistence.connections.callers import lender_of
from cuebook.persistence.connections.failures import is_conflict
from cuebook.persistence.jobs.batched_writes import Kind, Write
from cuebook.persistence.jobs.claims import last_check, lock_claim
from cuebook.persistence.jobs.settling import save
from cuebook.persistence.upkeep import restores

if TYPE_CHECKING:
    from sqlalchemy.ext.asyncio import AsyncConnection

_CONFLICT_SPREAD = 0.25
_MAY_BE_RESTORED = "the ledger may have gone back in time"

Last = Callable[[sa.Connection], object] | None


def refuse_inside_transaction(attempt: Attempt, what: str) -> None:
    """Raise if this code is inside a transaction."""
    if attempt.owner.ledger.database.is_in_transaction():
        raise WrongState(f"{what} cannot be used inside a transaction, because it commits its own")


@contextmanager
def fenced_transaction(
    attempt: Attempt, last: Last = None, *, complete: bool = False
) -> Iterator[sa.Connection]:
    """Run a block in a transaction that commits only while the attempt has its claim.

    `last` runs once the fence has been checked. With `complete`, the commit completes the job.
    """
    database = attempt.owner.ledger.database
    database.ambient.refuse_to_block()
    with database.for_job(attempt.rules.isolation, partial(_held, attempt)) as connection:
        _begin(attempt, connection)
        with database.ambient.enter(connection):
            yield connection
        _seal(attempt, connection, complete, last)
    if complete:
        attempt.conclude(COMPLETED, kind=Kind.SAVED, frees=False)


@asynccontextmanager
async def fenced_atransaction(
    attempt: Attempt, last: Last = None, *, complete: bool = False
) -> AsyncIterator["AsyncConnection"]:
    """Do as `fenced_transaction` does, without blocking the event loop."""
    ambient = attempt.owner.ledger.database.ambient
    async with attempt.owner.async_pool.connect(attempt.rules.isolation) as connection:
        plain = connection.sync_connection
        assert plain is not None
        try:
            with _guarded(attempt, plain):
                async with connection.begin():
                    await connection.run_sync(lambda plain: _begin(attempt, plain))
                    with ambient.enter(plain, connection):
                        yield connection
                    await connection.run_sync(lambda plain: _seal(attempt, plain, complete, last))
        finally:
            if attempt.let_go(plain):
                await connection.invalidate()
    if complete:
        attempt.conclude(COMPLETED, kind=Kind.SAVED, frees=False)


@contextmanager
def _held(attempt: Attempt, connection: sa.Connection) -> Iterator[None]:
    """Guard a transaction, and drop its connection if that may have been cut off."""
    try:
        with _guarded(attempt, connection):
            yield
    finally:
        if attempt.let_go(connection):
            connection.invalidate()


@contextmanager
def _guarded(attempt: Attempt, connection: sa.Connection) -> Iterator[None]:
    """Let others know of the transaction, and make a conflict cost the job no attempt."""
    database = attempt.owner.ledger.database
    attempt.hold(connection)
    try:
        with (
            database.ambient.holding_write_lock(connection) if database.is_sqlite else nullcontext()
        ):
            yield
    except Exception as error:
        if is_conflict(error) and database.is_strict(connection):  # expected at those levels
            raise TooEarly(random.uniform(0, _CONFLICT_SPREAD), describe(error)) from error
        raise


def _begin(attempt: Attempt, connection: sa.Connection) -> None:
    """Take the locks that cannot wait.

    The job's row is otherwise locked at the very end, so that the block delays no renewal. But a
    renewal would abort a transaction that reads from one snapshot.
    """
    database = attempt.owner.ledger.database
    connection.info.pop(restores.HAS_SENT, None)
    if database.is_sqlite:
        if lender_of(connection):  # it has begun already, and takes the lock at its first write
            _lock(attempt, connection)
        else:
            connection.exec_driver_sql(database.driver.BEGIN)
        attempt.check()  # it may have ended while it waited
    elif database.is_strict(connection):
        _lock(attempt, connection, idle=attempt.remaining)


def _seal(attempt: Attempt, connection: sa.Connection, complete: bool, last: Last) -> None:
    """Check the fence. A plain completion is one statement with that check.

    If nothing has to come after it, the check goes with the commit. Jobs that it has sent commit
    only if the attempt knows of any mark that binds it, so that they are marked too.
    """
    attempt.check()
    has_sent = restores.HAS_SENT in connection.info
    if has_sent and restores.marked_since(connection, [attempt.claim]) != set():
        raise TooEarly(0, _MAY_BE_RESTORED)
    ending = attempt.with_follow_ups(COMPLETED) if complete else None
    if last is None and (ending is None or ending is COMPLETED):
        check = last_check(attempt.claim, milliseconds(attempt.lane.lease), complete=complete)
        if attempt.owner.ledger.database.check_at_commit(connection, check, attempt.lost_error()):
            return
    _lock(attempt, connection, complete=ending is COMPLETED)
    if ending is not None and ending is not COMPLETED:
        save_or_start_over(attempt, connection, Write(Kind.END, attempt.claim, ending=ending))
    if last is not None:
        last(connection)


def save_or_start_over(
    attempt: Attempt, connection: sa.Connection, write: Write, *, is_plain: bool = False
) -> None:
    """Make a write in a transaction that has checked the fence. Only a restore can refuse it."""
    [receipt] = save(attempt.owner.ledger, connection, [write], [write] if is_plain else ())
    if not (receipt and receipt.accepted):
        raise TooEarly(0, _MAY_BE_RESTORED)


def _lock(
    attempt: Attempt, connection: sa.Connection, *, idle: float = 0, complete: bool = False
) -> None:
    lease = attempt.lane.lease
    limits = milliseconds(lease), milliseconds(min(lease + idle, 2**31 / 1000))
    if not lock_claim(connection, attempt.claim, *limits, complete=complete):
        raise attempt.lost_error()
