"""Provides `credentials.batches`."""

import builtins
import hashlib
import json
import uuid
from collections.abc import Mapping, Sequence
from typing import Any

import sqlalchemy as sa

from cuebook import Cuebook, InvalidInput, WrongState
from cuebook.actors.common import checks
from cuebook.actors.common.sql import Row, Transaction, insert, newest_first, transaction
from cuebook.actors.credentials.issuance import resolution, states
from cuebook.actors.credentials.issuance.jobs import BatchJobs
from cuebook.actors.credentials.issuance.runner import Runner
from cuebook.actors.credentials.issuance.states import UNSETTLED, BatchState, ItemState
from cuebook.actors.credentials.issuance.status_numbers import take_at_random, take_in_order
from cuebook.actors.credentials.sealed import Sealed
from cuebook.actors.credentials.tables import batches, items
from cuebook.actors.credentials.verification.findings import Invalid
from cuebook.actors.credentials.verification.parsing import read_json

MAX_BYTES, MAX_ITEM_BYTES = 50 * 2**20, 5 * 2**20


class BatchExpired(WrongState):
    """The batch is past its retention, and its items are gone."""

    code, http_status = "BATCH_EXPIRED", 410


class NotCancellable(WrongState):
    """The batch has already settled."""

    code = "BATCH_NOT_CANCELLABLE"


class KeyReused(InvalidInput):
    """The key already names a batch with other items."""

    code = "IDEMPOTENCY_KEY_REUSED"


class Batches:
    """Stores, reads, cancels and resolves batches of credentials to issue."""

    def __init__(self, book: Cuebook, runner: Runner, jobs: BatchJobs, sealed: Sealed) -> None:
        self._book, self._jobs, self._sealed = book, jobs, sealed
        self._vault, self._settings = runner.vault, runner.settings

    def submit(
        self, requests: Sequence[Mapping[str, Any]], *, key: str, session: Transaction | None = None
    ) -> dict[str, Any]:
        """Store a batch with its job, and return it.

        Args:
            requests: Each has a `credential`, and perhaps a `reference` of your own. Only their
                shape is checked here.
            key: Names the batch. The same requests again return it, and issue nothing more.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            InvalidInput: The batch is empty, too large or misshapen, or the key names another.
            WrongState: The key's batch has expired.
            ConfigurationError: `DATA_ENCRYPTION_KEY` is missing or wrong.
        """
        key, checked = checks.text("the key", key, 255), self._checked(requests)
        if not key.strip():
            raise InvalidInput("a batch needs an idempotency key")
        whole = json.dumps(
            [[reference, hashlib.sha256(data).hexdigest()] for reference, data in checked]
        )
        id, digest = str(uuid.uuid4()), hashlib.sha256(whole.encode()).hexdigest()
        rows = [
            {
                "batch_id": id,
                "position": n,
                "reference": reference,
                "request": self._vault.seal(data, f"{id}/{n}"),
            }
            for n, (reference, data) in enumerate(checked)
        ]
        with transaction(self._book, session) as connection:
            self._sealed.check_key(connection)
            new = {"id": id, "key": key, "digest": digest, "state": BatchState.QUEUED, "version": 1}
            once = (
                insert(connection, batches)
                .values(size=len(rows), first_status_number=0, **new)
                .on_conflict_do_nothing()
            )
            connection.execute(once)
            batch = connection.execute(batches.select().filter_by(key=key)).one()
            if batch.digest != digest:
                raise KeyReused("this key was used for a batch with other items")
            if batch.id == id:
                for row, number in zip(rows, take_at_random(connection, len(rows)), strict=True):
                    row["status_number"] = number
                first = take_in_order(connection, len(rows))
                connection.execute(items.insert().values(state=ItemState.QUEUED), rows)
                states.change(connection, id, first_status_number=first)
                self._jobs.add(id)
            return self.get(_unexpired(batch).id)

    def get(self, batch_id: str) -> dict[str, Any]:
        """Return a batch, with its counts and its items.

        Args:
            batch_id: The batch's ID.

        Raises:
            NotFound: There is no such batch.
        """
        shown = items.c["position", "reference", "state", "credential_id", "error"]
        names = "index", "reference", "state", "credentialId", "error"
        with transaction(self._book) as connection:
            # Locked, so that its state, its counts and its items agree.
            batch = states.find(connection, batch_id, lock=True)
            if batch.state == BatchState.NEEDS_ATTENTION:  # the Held page may have had news
                self._jobs.agree(batch.id)
                batch = states.find(connection, batch.id)
            rows = connection.execute(
                sa.select(*shown).filter_by(batch_id=batch.id).order_by("position")
            )
            listed = [dict(zip(names, row, strict=True)) for row in rows]
            counts = batch.counts or states.count_items(connection, batch.id)
        return {**_shown(batch, counts), "items": listed}

    def list(
        self, *, state: str | None = None, limit: int = 100, before: str | None = None
    ) -> builtins.list[dict[str, Any]]:
        """Return batches with their counts and without their items, newest first.

        Args:
            state: Keeps only those in this state.
            limit: The most to return, up to 10,000.
            before: The ID of the last batch of the page before.

        Raises:
            NotFound: `before` is no batch's ID.
        """
        query = batches.select().limit(checks.count("limit", limit))
        if state is not None:
            state = checks.choice("state", state, list(BatchState), any_case=True)
            query = query.where(batches.c.state == state)
        with transaction(self._book) as connection:
            found = connection.execute(newest_first(connection, query, batches, before)).all()
            counts = states.count_each(connection, [batch.id for batch in found])
        return [_shown(batch, batch.counts or counts[batch.id]) for batch in found]

    def needing_attention(self) -> builtins.list[str]:
        """Return the IDs of the batches that have an unknown item, oldest first."""
        query = sa.select(batches.c.id).filter_by(state=BatchState.NEEDS_ATTENTION)
        with transaction(self._book) as connection:
            return list(connection.scalars(query.order_by(batches.c.settled_at)))

    def cancel(
        self,
        batch_id: str,
        *,
        by: str | None = None,
        reason: str | None = None,
        session: Transaction | None = None,
    ) -> dict[str, Any]:
        """Cancel the items that have not begun, and return the batch.

        The item in flight finishes, and nothing is revoked.

        Args:
            batch_id: The batch's ID.
            by: Who cancels it, for the record in `book.actions`.
            reason: Why, for the record.
            session: A connection or ORM session, whose transaction the write joins.

        Raises:
            NotFound: There is no such batch.
            WrongState: It has settled or expired.
        """
        with transaction(self._book, session) as connection:
            batch = _unexpired(states.find(connection, batch_id, lock=True))
            if batch.cancel_requested_at is None:
                if batch.state not in UNSETTLED:
                    raise NotCancellable(f"batch {batch.id} is already {batch.state}")
                states.change(connection, batch.id, cancel_requested_at=sa.func.now())
                self._book.actions.record(
                    subject_of_batch(batch.id), "cancel", by=by, reason=reason
                )
                queued = items.update().filter_by(batch_id=batch.id, state=ItemState.QUEUED)
                connection.execute(queued.values(state=ItemState.CANCELLED))
                states.settle_if_done(connection, batch.id, self._settings.retention_days)
            return self.get(batch.id)

    def inspect(self, batch_id: str, index: int, *, reveal_to: str | None = None) -> dict[str, Any]:
        """Return what is known of one item, with the `version` that `resolve` asks for.

        Args:
            batch_id: The batch's ID.
            index: The item's position, from 0.
            reveal_to: Who is looking. If it is given, the request is shown too, and that is logged.

        Raises:
            NotFound: There is no such batch or item.
        """
        with transaction(self._book) as connection:
            self._jobs.agree(batch_id)
            return resolution.inspect(connection, self._vault, batch_id, index, reveal_to)

    def resolve(
        self,
        batch_id: str,
        index: int,
        *,
        version: int,
        by: str,
        reason: str,
        credential_id: str | None = None,
        evidence: str | None = None,
        dry_run: bool = False,
    ) -> dict[str, Any]:
        """Say what became of an unknown item, and return the batch. It never issues.

        Args:
            batch_id: The batch's ID.
            index: The item's position, from 0.
            version: The batch's version, as `inspect` gave it.
            by: Who says so.
            reason: Why, for the record.
            credential_id: The library's record of the credential, if it was issued.
            evidence: What shows that it was not issued. Its place in the status list is revoked.
            dry_run: Whether only to check all this.

        Raises:
            NotFound: There is no such batch or item.
            InvalidInput: Both or neither of `credential_id` and `evidence` are given.
            WrongState: The batch is running or has changed, the item is not unknown, or the record
                is not this item's.
        """
        with transaction(self._book) as connection:
            self._jobs.agree(batch_id)
            said = {"by": by, "reason": reason, "evidence": evidence}
            resolution.resolve(
                connection, self._vault, batch_id, index, version, credential_id, said, dry_run
            )
            if not dry_run:
                states.settle_if_done(connection, batch_id, self._settings.retention_days)
                self._jobs.agree(batch_id)
            return self.get(batch_id)

    def _checked(
        self, requests: Sequence[Mapping[str, Any]]
    ) -> builtins.list[tuple[str | None, bytes]]:
        if not requests:
            raise InvalidInput("the batch is empty: it needs at least one credential")
        if len(requests) > (most := self._settings.max_items):
            raise InvalidInput(
                f"a batch has 1 to {most} items (MAX_BATCH_ITEMS), not {len(requests)}"
            )
        checked, references, size = [], set(), 0
        for n, request in enumerate(requests):
            shaped = isinstance(request, Mapping) and request.keys() <= {"credential", "reference"}
            if not (shaped and isinstance(request.get("credential"), dict)):
                raise InvalidInput(
                    f'item {n} must be {{"credential": {{…}}}}, with perhaps a reference'
                )
            if (reference := request.get("reference")) is not None:
                if checks.name(f"item {n}'s reference", reference) in references:
                    raise InvalidInput(f"item {n} has the reference of an earlier one")
                references.add(reference)
            try:
                text = json.dumps(
                    request["credential"], sort_keys=True, ensure_ascii=False, allow_nan=False
                )
                read_json(data := text.encode())
            except (Invalid, TypeError, ValueError, RecursionError) as error:
                why = error if isinstance(error, Invalid) else "it is not plain JSON"
                raise InvalidInput(f"item {n}: {why}") from None
            if len(data) > MAX_ITEM_BYTES or (size := size + len(data)) > MAX_BYTES:
                raise InvalidInput(f"item {n} is over 5 MiB, or takes the batch over 50 MiB")
            checked.append((reference, data))
        return checked


def _shown(batch: Row, counts: dict[str, int]) -> dict[str, Any]:
    return {
        "id": batch.id,
        "state": batch.state,
        "version": batch.version,
        "counts": counts,
        "createdAt": batch.created_at,
        "cancelRequestedAt": batch.cancel_requested_at,
        "settledAt": batch.settled_at,
        "expiresAt": batch.expires_at,
    }


def subject_of_batch(batch_id: str) -> str:
    """Return the name under which `book.actions` has what was done to a batch."""
    return f"issuance batch {batch_id}"


def _unexpired(batch: Row) -> Row:
    if batch.state == BatchState.EXPIRED:
        raise BatchExpired(f"batch {batch.id} has expired")
    return batch
