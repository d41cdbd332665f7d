"""Sends jobs, in the caller's transaction or in one of its own."""

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import nullcontext

import sqlalchemy as sa

from cuebook.model.errors import LedgerUnavailable
from cuebook.model.jobs import NewJob, Ticket
from cuebook.persistence.connections.atomic import in_transaction, savepoint
from cuebook.persistence.connections.failures import LedgerContended
from cuebook.persistence.jobs.groups import open_groups
from cuebook.persistence.jobs.inserting import (
    CHUNK_ROWS,
    Earlier,
    check_revivals,
    insert_jobs,
    revive,
)
from cuebook.persistence.jobs.transitions import change_jobs, save_jobs
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.sql import Statement, can_work_while_waiting
from cuebook.persistence.upkeep import restores

_TRIES = 3

_has_standbys = Statement(lambda sql: "SELECT current_setting('synchronous_standby_names') <> ''")
_write_to_log = Statement(lambda sql: "SELECT 1 FROM cuebook_ledger FOR KEY SHARE")


def send(
    ledger: Ledger,
    new: Sequence[NewJob],
    session: object,
    groups: Mapping[str, int] = {},
    is_simple: Callable[[], bool] = lambda: False,
) -> dict[str, Earlier]:
    """Store all of the jobs or none. Maps the ID of each duplicate to the job that stands.

    Reading `new` may raise. So it is read first, unless our transaction or savepoint would undo it.
    A savepoint needs `is_simple`: a host's encoder might use the connection, and lose its writes.
    """
    is_again = restores.sends_again.get()
    has_changed_a_job = expects_new = False

    def store(connection: sa.Connection) -> tuple[dict[str, Earlier], list[Ticket]]:
        nonlocal has_changed_a_job
        if len(new) > 1 and (isinstance(new, list) or len(new) <= CHUNK_ROWS):
            check_revivals(connection, new)  # in our transaction too, so that locks have one order
        open_groups(connection, groups)
        earlier, tickets = insert_jobs(connection, new, expects_new=expects_new)
        if earlier:
            save_jobs(ledger, connection, revive(connection, new, earlier, strict=True))
        if is_again:
            restores.pass_on_mark(connection, [ticket.number for ticket in tickets])
        if len(tickets) < len(new):
            _await_standbys(connection)
        has_changed_a_job = bool(earlier) and any(j.if_exists and j.id in earlier for j in new)
        return earlier, tickets

    def is_one_write() -> bool:
        return len(new) == 1 and not (new[0].revive or new[0].if_exists or groups or is_again)

    connection, pool = ledger.database.callers_connection(session), ledger.database.short_pool
    if connection is not None:
        is_lazy = len(new) > CHUNK_ROWS and can_work_while_waiting(connection) and is_simple()
        if not is_lazy:
            new = list(new)
        connection.info[restores.HAS_SENT] = True
        ledger.database.ambient.note(restores.HAS_SENT)  # which `session` may be another name for
        with (
            nullcontext() if is_one_write() else in_transaction(connection),
            savepoint(connection) if is_lazy else nullcontext(),
        ):
            earlier, tickets = store(connection)
        ledger.announce(connection, tickets)
        return earlier
    if pool.one_writer:  # whose lock would stop every other write
        new = list(new)
    alone = is_one_write()
    expects_new = len(new) > CHUNK_ROWS
    started, tries = time.monotonic(), 1
    while True:
        try:
            earlier, tickets = pool.write_often(store) if alone else change_jobs(pool, store)
            ledger.announce(None, tickets)
            return earlier
        except sa.exc.IntegrityError:
            if not expects_new:
                raise
            expects_new = False  # a message has been sent before, so try again and pass over it
        except LedgerUnavailable as error:
            # IDs make a repeat harmless. A quick failure is usually a stale pooled connection.
            # But a job changed in place keeps its own ID, and if it ran would get a successor.
            quick = time.monotonic() - started < 1 and not has_changed_a_job
            if tries == _TRIES or not (quick or isinstance(error, LedgerContended)):
                raise
            tries += 1


def _await_standbys(connection: sa.Connection) -> None:
    """Make the commit wait for synchronous standbys, as one that writes nothing would not.

    A job that is already there may be from a send that was cut off while it waited for them.
    """
    if connection.dialect.name == "postgresql" and _has_standbys(connection)[0][0]:
        _write_to_log(connection)
