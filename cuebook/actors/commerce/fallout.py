"""Provides `commerce.fallout`: what needs an officer, and the two things that one can do."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import get_args

import sqlalchemy as sa

from cuebook import InvalidInput, State, WrongState
from cuebook.actors.commerce import actions, rows, tables
from cuebook.actors.commerce.activation import claims, sims
from cuebook.actors.commerce.activation.completion import ACTIVATE
from cuebook.actors.commerce.activation.service import Activations
from cuebook.actors.commerce.activation.steps import STEPS, Steps
from cuebook.actors.commerce.cases import close_case
from cuebook.actors.commerce.context import Context, reopen
from cuebook.actors.commerce.payments.service import Payments
from cuebook.actors.commerce.payments.verdicts import SETTLE
from cuebook.actors.commerce.store.fulfilment import Fulfilment
from cuebook.actors.commerce.tables import activations, cases, payments
from cuebook.actors.commerce.values import (
    UNPAID,
    Action,
    ActivationStatus,
    Case,
    CaseKind,
    Identity,
    OrderStatus,
    PaymentStatus,
    Replay,
    Resolution,
)
from cuebook.actors.common import checks
from cuebook.actors.common.checks import NotFound
from cuebook.actors.common.jobs import LIVE
from cuebook.actors.common.sql import Row, as_value, transaction


@dataclass(frozen=True, repr=False)
class Fallout:
    """Lists, retries and resolves the cases that need an officer."""

    _context: Context
    _payments: Payments
    _activations: Activations
    _steps: Steps
    _fulfilment: Fulfilment

    def list(self, *, resolved: bool = False, offset: int = 0, limit: int = 100) -> list[Case]:
        """Return the open cases, oldest first.

        Args:
            resolved: Whether to return the resolved ones instead.
            offset: How many to pass over.
            limit: The most to return, up to 10,000.
        """
        query = cases.select().where(
            cases.c.resolution.is_not(None) if resolved else cases.c.resolution.is_(None)
        )
        query = query.order_by("since", "kind", "id").offset(checks.offset(offset))
        with transaction(self._context.book) as connection:
            found = connection.execute(query.limit(checks.count("limit", limit)))
            return [as_value(Case, row) for row in found]

    def history(
        self, order_id: str | None = None, *, offset: int = 0, limit: int = 100
    ) -> Sequence[Action]:
        """Return what officers have done, newest first.

        Args:
            order_id: Keeps only what was done about this order.
            offset: How many to pass over.
            limit: The most to return, up to 10,000.
        """
        query = tables.actions.select().order_by(tables.actions.c.number.desc())
        if order_id is not None:
            query = query.filter_by(order_id=checks.name("the order's ID", order_id))
        query = query.offset(checks.offset(offset)).limit(checks.count("limit", limit))
        with transaction(self._context.book) as connection:
            return [as_value(Action, row) for row in connection.execute(query)]

    def retry(
        self,
        kind: CaseKind,
        id: str,
        *,
        iccid: str | None = None,
        msisdn: str | None = None,
        repeat_safe: bool = False,
        by: str | None = None,
        note: str | None = None,
    ) -> Replay:
        """Try a case again, and record who did.

        Args:
            kind: The case's kind.
            id: The ID of the thing of that kind.
            iccid: Another SIM, for an activation.
            msisdn: Another number, for an activation.
            repeat_safe: Whether an activation may repeat a request that may have arrived.
            by: Who retries it. By default, the account that runs this process.
            note: Why, for the record.

        Returns:
            `replayed`, `in_flight` if a job is working on it, or `not_eligible`.

        Raises:
            InvalidInput: An argument was refused, or is only for an activation.
            NotFound: There is no such case that is open or dismissed.
            WrongState: The SIM or number cannot change, since a request may have arrived.
        """
        changes = {"another SIM": iccid, "another number": msisdn, "leave to repeat": repeat_safe}
        given = " and ".join(name for name, value in changes.items() if value)
        if given and kind != "activation":
            raise InvalidInput("iccid, msisdn and repeat_safe are for an activation")
        who = actions.signed(by, note)
        with transaction(self._context.book) as connection:
            case = _lock_case(connection, kind, id)
            result: Replay = "not_eligible"
            match kind:
                case "activation":
                    result = self._retry_activation(connection, id, iccid, msisdn, repeat_safe)
                case "order":
                    result = self._retry_order(connection, id)
                case "payment":
                    self._payments.check(id)
                    result = "replayed"
                case "job" if self._context.book.jobs.get(id):
                    self._context.book.jobs.retry(id, by=who["by"], reason=who["note"])
                    result = "replayed"
            if result == "replayed":
                # If it fails again in the same way, an earlier dismissal must not hide that.
                connection.execute(cases.delete().filter_by(kind=kind, id=id, resolution="dismiss"))
                done = f"retry with {given}" if given else "retry"
                actions.record(connection, kind, id, case.order_id, done, who)
        return result

    def resolve(
        self,
        kind: CaseKind,
        id: str,
        resolution: Resolution,
        *,
        by: str,
        note: str | None = None,
        msisdn: str | None = None,
        activation_code: str | None = None,
    ) -> Case:
        """Record an officer's word on a case, act on it, and return the case.

        Args:
            kind: The case's kind.
            id: The ID of the thing of that kind.
            resolution: `happened` for an activation or an order, `not_happened` for an activation,
                `accept` for a payment, or `dismiss` for any case.
            by: The officer.
            note: Why, for the record.
            msisdn: The line's number, for an activation that happened.
            activation_code: The eSIM's code, for an activation that happened.

        Raises:
            NotFound: There is no such case that is open or dismissed.
            InvalidInput: The resolution does not suit this kind of case.
            WrongState: What is on record contradicts it, or a job will find out by itself.
        """
        checks.choice("resolution", resolution, get_args(Resolution))
        who = actions.signed(checks.name("by", by), note)
        record = {
            "resolution": resolution,
            "resolved_by": by,
            "resolved_at": sa.func.now(),
            "note": note or "",
        }
        line = {"msisdn": sims.check_msisdn(msisdn)} if msisdn else {}
        if activation_code:
            line["activation_code"] = sims.check_activation_code(activation_code)
        if line and (kind, resolution) != ("activation", "happened"):
            raise InvalidInput("msisdn and activation_code are for an activation that happened")
        with transaction(self._context.book) as connection:
            order_id = _lock_case(connection, kind, id).order_id
            mark = cases.update().filter_by(kind=kind, id=id).values(record).returning(cases)
            match kind, resolution:
                case _, "dismiss":
                    act = None
                case "payment", "accept":
                    act = self._accept
                case "activation", "happened" | "not_happened":
                    act = self._conclude
                case "order", "happened":
                    act = self._shipped
                case _:
                    raise InvalidInput(
                        f"a case of the kind {kind} cannot be resolved as {resolution}"
                    )
            case = as_value(Case, connection.execute(mark).one())
            if line:
                rows.change(connection, activations, id, **line)
            if act:
                act(connection, case)
            actions.record(connection, kind, id, order_id, resolution, who)
            return case

    def _retry_order(self, connection: sa.Connection, id: str) -> Replay:
        order = rows.lock_order(connection, id)
        if not order.items or order.status in (OrderStatus.FULFILLED, OrderStatus.REFUNDED):
            return "not_eligible"
        if self._fulfilment.add(id, even_cancelled=True) is None:
            return "in_flight"  # its stock is being put back
        reopen(connection, order)
        close_case(connection, "order", id)
        return "replayed"

    def _retry_activation(
        self,
        connection: sa.Connection,
        id: str,
        iccid: str | None,
        msisdn: str | None,
        repeat_safe: bool,
    ) -> Replay:
        activation, order = rows.lock_with_order(connection, activations, id)
        if any((job := self._steps.job(id, step)) and job.state in LIVE for step in STEPS):
            return "in_flight"
        if claims.may_have_left(activation) and (iccid or msisdn):
            what = "SIM" if iccid else "number"
            raise WrongState(f"its {what} cannot change: a request may have reached the operator")
        if activation.completion_attempted_at and not activation.operator_order_id:
            declared = getattr(self._steps.operators.get(activation.operator), "repeat_safe", False)
            return self._activations.retry_completion(id, repeat_safe=repeat_safe or declared)
        if not reopen(connection, order):
            return "not_eligible"
        if iccid:
            claims.free_serial(connection, activation)
            rows.change(
                connection, activations, id, iccid=sims.check_sim(activation.sim_type, iccid)
            )
        if msisdn:
            rows.change(connection, activations, id, msisdn=sims.check_msisdn(msisdn))
        if activation.status is ActivationStatus.FAILED:
            rejected = activation.identity is Identity.REJECTED
            anew = {"identity": Identity.PENDING if rejected else activation.identity}
            anew |= {"status": ActivationStatus.IN_PROGRESS, "operator_order_id": None}
            rows.change(connection, activations, id, **anew)
        close_case(connection, "activation", id)
        return "replayed" if self._steps.advance(connection, id, True) else "not_eligible"

    def _accept(self, connection: sa.Connection, case: Case) -> None:
        payment, order = rows.lock_with_order(connection, payments, case.id)
        if payment.status is not PaymentStatus.MISMATCHED or order.status not in UNPAID:
            raise WrongState(f"the payment is {payment.status}, and its order is {order.status}")
        due = {"status": PaymentStatus.VERIFIED, "next_check_at": sa.func.now()}
        rows.change(connection, payments, case.id, **due)
        self._payments.add_job(SETTLE, case.id)

    def _conclude(self, connection: sa.Connection, case: Case) -> None:
        activation, order = rows.lock_with_order(connection, activations, case.id)
        jobs, job = self._context.book.jobs, self._steps.job(case.id, "complete")
        happened = case.resolution == "happened"
        why = {"by": case.resolved_by, "reason": case.note or None}
        if job and job.state is State.HELD:
            jobs.resolve(job.id, ACTIVATE, happened=happened, **why)
            rows.change(connection, activations, case.id, in_doubt=False)
        elif activation.operator_order_id and not happened:
            raise WrongState(f"the operator has it, as order {activation.operator_order_id}")
        elif not claims.may_have_left(activation):
            raise WrongState("no request for this activation can have reached the operator")
        elif job and job.state in LIVE and not (happened and activation.operator_order_id):
            raise WrongState(f"its job is {job.state}, and will find out by itself")
        elif happened:
            claims.succeed(self._context, connection, activation, order)
        else:
            if job:
                jobs.remove(job.id, **why)
            rows.change(connection, activations, case.id, in_doubt=False, **claims.UNCLAIMED)
            self._steps.advance(connection, case.id)

    def _shipped(self, connection: sa.Connection, case: Case) -> None:
        if not (order := rows.lock_order(connection, case.id)).items:
            raise WrongState(f"order {order.id} has no items to ship")
        self._fulfilment.shipped_by_hand(connection, order)


def _lock_case(connection: sa.Connection, kind: str, id: str) -> Row:
    """Return a case that is open or dismissed, once its order is locked against other officers."""
    checks.choice("kind", kind, get_args(CaseKind))
    query = cases.select().filter_by(kind=kind, id=checks.name("the ID", id))
    if (row := connection.execute(query).first()) and row.order_id:
        rows.lock_order(connection, row.order_id)
        row = connection.execute(query).first()
    if row is None or row.resolution not in (None, "dismiss"):
        raise NotFound(f"there is no open case for the {kind} {id!r}")
    return row
