"""Decides which lanes claim in each round, and how many jobs.

A lane is *ready* while it may have due jobs. One that has none *naps* until its source rings or
asks to be looked at. After a while it *sleeps*, and one query then watches all sleeping lanes.

A lane claims as many jobs as can start now, and one of quick jobs a few more, for its reserve.
"""

import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from functools import partial
from typing import Protocol

from cuebook.broker.broker import LedgerBroker
from cuebook.broker.hooks import Chain
from cuebook.middleware.metrics import Metrics
from cuebook.middleware.policy import Policy
from cuebook.model.checks import milliseconds
from cuebook.model.clock import Clock
from cuebook.model.errors import LedgerUnavailable
from cuebook.model.jobs import Claim
from cuebook.model.lanes import Lane
from cuebook.observability.logs import error_fields, log
from cuebook.persistence.connections.pool import Pool
from cuebook.persistence.jobs import claims
from cuebook.persistence.jobs.head import soonest
from cuebook.persistence.ledger import Ledger
from cuebook.runtime.helpers import Helpers, Queue
from cuebook.runtime.inbox import Inbox
from cuebook.runtime.lane_controls import LaneControls
from cuebook.runtime.lanes import LaneState, Order
from cuebook.runtime.maintenance.restores import RestoreWatch
from cuebook.runtime.reserve import outlasts_the_wait
from cuebook.runtime.slots import Slots
from cuebook.transport import Listener

_NAP = 0.25  # how soon a paused, throttled or failing lane looks again
_SLEEP_AFTER = 2.0
_SURVEY_SHARE = 20  # a survey is followed by a pause this many times as long, at least


class Worker(Protocol):
    """What the claimer needs of its worker."""

    name: str
    broker: LedgerBroker
    ledger: Ledger
    clock: Clock
    controls: LaneControls
    restores: RestoreWatch
    metrics: Metrics
    helpers: Helpers
    inbox: Inbox
    pool: Pool
    helper_pool: Pool


class Claimer:
    """Is used only on the coordinator's thread.

    It calls `start` with the claims that have a slot, and `give_back` with those that get none.
    It calls `wake` when a lane runs dry, so that its last jobs need not wait for the round's end.
    """

    def __init__(
        self,
        worker: Worker,
        listener: Listener,
        slots: Slots,
        start: Callable[[LaneState, list[Claim], float], None],
        give_back: Callable[[LaneState, Claim, float], None],
        wake: Callable[[], None],
    ) -> None:
        self.lanes: dict[str, LaneState] = {}
        self.is_open = False
        self.loop_is_blocked = False
        self._worker, self._listener, self._start = worker, listener, start
        self._slots, self._give_back, self._wake = slots, give_back, wake
        self._reserving: set[LaneState] = set()  # those that may have claims in reserve
        self._ready: dict[str, LaneState] = {}  # in the order of their turns
        self._napping: dict[LaneState, float] = {}
        self._sleeping: dict[str, LaneState] = {}
        self._next_survey = self._not_before = 0.0
        self._survey_fails = False
        self._policies: Sequence[Policy] = ()
        self._ours, self._hosts = Queue(worker.helpers, 3), Queue(worker.helpers, 2)

    def serve(
        self,
        lanes: Sequence[Lane],
        actors: Callable[[Lane], Sequence[str]],
        on_loop: Collection[str],
        chain: Chain,
    ) -> None:
        """Take in the lanes and middleware as now declared. Those `on_loop` need no threads."""
        self._policies, rules = chain.policies, self._worker.ledger.catalog.rules
        tried_once = {  # a crash would fail such a job in reserve, although it had never run
            actor.queue_name
            for actor in list(self._worker.broker.actors.values())
            if rules(actor.queue_name, actor.actor_name).retry.attempts == 1
        }
        for lane in lanes:
            if (state := self.lanes.get(lane.name)) is None:
                state = LaneState(lane, self._worker.ledger, self._worker.pool, self._listener)
                self.lanes[lane.name] = self._sleeping[lane.name] = state
                state.source.watch()
            state.actors = actors(lane)
            state.can_wait = lane.name not in tried_once and outlasts_the_wait(lane)
            kept = state.order.slots if state.order else 0
            self._slots.keep(state, -kept)  # since that room may now take threads, or take none
            state.needs_threads = lane.name not in on_loop
            self._slots.keep(state, kept)
            if state.order is None:
                state.configure(lane, self._policies)
        self._next_survey = 0

    def ring(self, name: str) -> None:
        """Hear that a lane may have a due job."""
        if (state := self.lanes.get(name)) is not None:
            state.was_rung = True
            if name not in self._ready:
                self._napping.pop(state, None)
                self._sleeping.pop(name, None)
                self._ready[name] = state

    def plan(self, now: float) -> list[Order]:
        """Return the claims for this round. Those that need a lane's lock go to a helper."""
        for state in list(self._reserving):
            self._use_reserve(state, now)
        if not self.is_open or now < self._not_before:
            return []
        if self._worker.restores.quiet_until > time.monotonic():
            self._not_before = now + _NAP / 2
            return []
        for state in [state for state, until in self._napping.items() if until <= now]:
            self.ring(state.name)
        if self._sleeping and now >= self._next_survey:
            self._survey(now)
        orders = []
        for state in list(self._ready.values()):
            if state.order is None and now >= self._not_before:
                if (order := self._order(state, now)) is None:
                    continue
                if state.policies or state.lane.flow:
                    state.pool = self._worker.helper_pool
                    queue = self._hosts if state.has_hosts_policy else self._ours
                    queue.submit(partial(self._on_a_helper, self._claim_alone, order))
                elif self._prepare_here(order):
                    orders.append(order)
        return orders

    def wakes_at(self) -> float:
        """Return when `plan` next has something to do, unless an event comes first."""
        if not self.is_open:
            return 0 if self._reserving else math.inf
        times = [*self._napping.values(), self._next_survey if self._sleeping else math.inf]
        if any(
            state.order is None and any(self._slots.room(state)) for state in self._ready.values()
        ):
            times.append(0)
        expiries = [state.reserve.expires_at for state in self._reserving]
        return min([max(min(times), self._not_before), *expiries])

    def claimed(self, order: Order, claimed: list[Claim]) -> None:
        """Take in what an order got, and start those jobs."""
        state, worker, now = order.lane, self._worker, self._worker.clock.now()
        state.claimed += len(claimed)  # first, or `join` could find the lane empty
        self._end_order(order)
        state.is_failing = False
        if claimed and order.request:
            worker.restores.confirm(order.request.last._replace(token=order.request.token))
            state.active_at = now
            self._start(state, claimed[: order.slots], order.began)
            if len(claimed) > order.slots:
                state.reserve.add(claimed[order.slots :], order.began)
                self._reserving.add(state)
                self._use_reserve(state, now)
            self._ready[state.name] = self._ready.pop(state.name)  # the others have the next turn
        if order.rest:
            state.throttled = state.lane.rate, now + order.rest
            taken = {claim.number for claim in claimed}
            state.source.put_back([t for t in order.tickets if t.number not in taken])
            return
        if len(claimed) < min(order.room, len(order.tickets)):
            state.source.missed()
        if order.tickets and not claimed:
            self._try(state, partial(worker.controls.refresh_if_stale, worker.pool))  # slowed?
        is_dry = len(order.tickets) < order.room or not claimed
        if is_dry and not state.was_rung:
            if claimed:
                self._wake()  # first, or the listener's thread would have its turn before theirs
            self._nap(state, now, state.source.watch(), may_sleep=not state.source.is_clogged)

    def failed(self, order: Order, error: Exception) -> None:
        """Take in that a claim failed. It may have committed although its reply never came."""
        state, now = order.lane, self._worker.clock.now()
        self._note_failure(state, error)
        if order.request is not None and isinstance(error, LedgerUnavailable):
            self._ours.submit(partial(self._on_a_helper, self._recover, order))
            return
        self._end_order(order)
        self._nap(state, now, _NAP)

    def count_ending(self, state: LaneState, at: float) -> None:
        """Count a job that has stopped, and whose ending has been saved."""
        state.claimed -= 1
        state.finished_at = at
        if state.lane.flow is not None:  # which may let one start that a limit held back
            self.ring(state.name)

    def claim_now(self, state: LaneState, actors: Sequence[str]) -> list[Claim]:
        """Claim a lane's next job at once and on this thread, for a caller that runs it itself."""
        state.actors, now = actors, self._worker.clock.now()
        state.start_over()
        state.configure(self._worker.controls.lane(state.name), self._policies)
        if self._rest(state, now):
            return []
        claimed = self._claim_alone(Order(state, 1, now))
        state.claimed += len(claimed)
        return claimed

    def close(self) -> None:
        """Leave the tickets that are in hand to other workers."""
        self._listener.close()
        for state in self.lanes.values():
            if state.order is None:
                state.source.put_back()

    def _use_reserve(self, state: LaneState, now: float) -> None:
        """Start the reserved jobs that have a slot, or give all back if they are not to start."""
        reserve, controls = state.reserve, self._worker.controls
        is_resting = controls.is_paused(state.name) or controls.slowed_until(state.name) > now
        if is_resting or not self.is_open or reserve.expires_at <= now:
            for unstarted in reserve.take_all():
                self._give_back(state, *unstarted)
        while self._slots.free(state) > 0 and (reserved := reserve.take(now)):
            self._start(state, [reserved.claim], reserved.began)
        if not reserve:
            self._reserving.discard(state)

    def _end_order(self, order: Order) -> None:
        """Give up the room that was kept for an order, unless that has been done."""
        if (state := order.lane).order is order:
            self._slots.keep(state, -order.slots)
            state.claimed -= order.ahead
            state.order = None

    def _order(self, state: LaneState, now: float) -> Order | None:
        """Keep room for a lane's claim, unless it has none or must rest."""
        state.reserve.measure(now)
        if not any(self._slots.room(state)):
            return None
        lane = self._worker.controls.lane(state.name)
        if state.offered is not self._policies or (lane is not state.lane and lane != state.lane):
            state.configure(lane, self._policies)
        if rest := self._rest(state, now):
            state.source.put_back()
            self._nap(state, now, rest)
            return None
        if state.reserve.wanted and not self._slots.may_reserve(state, self._ready.values()):
            state.reserve.wanted = 0
        slots, ahead = self._slots.room(state)
        if not (slots or ahead):
            return None
        if state.policies and state.needs_threads and state.has_hosts_policy:
            slots = min(slots, max(self._slots.free_threads // 2, 1))  # a hook may take its time
        self._slots.keep(state, slots)
        state.claimed += ahead
        state.order, state.was_rung = Order(state, slots, now, ahead), False
        return state.order

    def _rest(self, state: LaneState, now: float) -> float:
        controls = self._worker.controls
        if controls.is_paused(state.name) or (self.loop_is_blocked and not state.needs_threads):
            return _NAP
        rate, until = state.throttled
        until = max(until if rate == state.lane.rate else 0, controls.slowed_until(state.name))
        if (rest := min(until - now, _NAP)) <= 0:
            return 0
        self._worker.metrics.count_throttle(state.name, rest)
        return rest

    def _nap(
        self, state: LaneState, now: float, seconds: float, *, may_sleep: bool = False
    ) -> None:
        del self._ready[state.name]
        if may_sleep and seconds and now - state.active_at > _SLEEP_AFTER:
            self._sleeping[state.name] = state
            self._next_survey = min(self._next_survey, now + seconds)
        else:
            self._napping[state] = now + seconds

    def _prepare(self, order: Order) -> bool:
        """Take tickets for an order, and say whether there were any."""
        state, worker = order.lane, self._worker
        order.tickets = state.source.take(order.room)
        if order.tickets:
            numbers = [ticket.number for ticket in order.tickets]
            lease_ms, restores = milliseconds(state.lane.lease), worker.restores
            order.request = claims.ClaimRequest(
                state.name,
                numbers,
                state.actors,
                worker.name,
                lease_ms,
                restores.next_token(),
                restores.last,
            )
        return bool(order.tickets)

    def _prepare_here(self, order: Order) -> bool:
        order.lane.pool = self._worker.pool
        try:
            if self._prepare(order):
                return True
            self.claimed(order, [])
        except Exception as error:
            self.failed(order, error)
        return False

    def _claim_alone(self, order: Order) -> list[Claim]:
        return (
            order.lane.claim_under_lock(order, self._worker.helpers) if self._prepare(order) else []
        )

    def _recover(self, order: Order) -> list[Claim]:
        assert order.request is not None
        worker = self._worker
        try:
            order.began = worker.clock.now()
            with worker.helper_pool.transaction() as connection:
                return claims.recover(connection, order.request)
        except LedgerUnavailable:
            time.sleep(_NAP)
            raise

    def _on_a_helper(self, claim: Callable[[Order], list[Claim]], order: Order) -> None:
        try:
            self._worker.inbox.call(self.claimed, order, claim(order))
        except Exception as error:
            self._worker.inbox.call(self.failed, order, error)

    def _survey(self, now: float) -> None:
        """Wake the sleeping lanes whose next job is due before the next survey."""
        clock, catalog, period = (
            self._worker.clock,
            self._worker.ledger.catalog,
            self._listener.patience,
        )
        self._next_survey = now + _NAP
        try:
            with self._worker.pool.read() as connection:
                began = clock.now()
                found = soonest(connection, self._sleeping)
        except Exception as error:
            if not self._survey_fails:
                log(logging.ERROR, "cannot claim jobs", **error_fields(error))
            self._survey_fails = True
            return
        self._survey_fails = False
        self._next_survey = began + min(max(period, (clock.now() - began) * _SURVEY_SHARE), 2)
        for name, actor, wait_ms in found:
            if catalog.knows(actor) and (due := began + wait_ms / 1000) < self._next_survey:
                state = self.lanes[name]
                state.source.distrust()
                if due <= now:
                    self.ring(name)
                elif name not in self._ready:
                    self._sleeping.pop(name, None)
                    self._napping[state] = min(self._napping.get(state, due), due)

    def _try(self, state: LaneState, read: Callable[[], object]) -> None:
        try:
            read()
        except Exception as error:
            self._note_failure(state, error)

    def _note_failure(self, state: LaneState, error: Exception) -> None:
        if not state.is_failing:
            log(logging.ERROR, "cannot claim jobs", lane=state.name, **error_fields(error))
        state.is_failing = True
        if type(error) is LedgerUnavailable and state.pool is self._worker.pool:
            self._not_before = self._worker.clock.now() + _NAP  # the other lanes would fail too
