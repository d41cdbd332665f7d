"""The Redis transport, which falls back to the ledger for as long as Redis fails."""

import logging
import secrets
import threading
import time
from collections import deque
from collections.abc import Collection, Sequence
from contextlib import suppress

from redis import RedisError

from cuebook.model.errors import ConfigurationError
from cuebook.model.jobs import Ticket
from cuebook.observability.logs import log
from cuebook.transport import LaneReader, Ring, Spawn
from cuebook.transport.ledger import LedgerSource, LedgerTransport
from cuebook.transport.redis_queue import LONGEST_BLOCK, RedisQueue
from cuebook.transport.redis_url import RedisUrl

RELAY_PERIOD = 1.0
_RELAY_SIZE = 500
_SHORTEST_RELAY_PERIOD = 0.05
_PROBE_PERIOD = 1.0
_IDLE_PROBE_PERIOD = 5.0  # while no lane pops, as when all are paused

# A lane that is racing through large batches pops a few at once, which saves most of its
# round trips. Spare tickets go back unless they are used at once, so an urgent job is not held up.
_LARGE_BATCH = 8
_BATCHES_AHEAD = 4
_MOST_AHEAD = 128
_SPARES_KEEP = 0.06
_LULL = 0.02

# Tickets outlive jobs that were cancelled, expired, withdrawn or lost in a restore. Once claims
# keep missing, such stale tickets are swept out, few enough at a time that Redis never stalls.
_MISSES_BEFORE_SWEEP = 8
_SWEEP_SIZE = 2000
_CLOGGED = 1500  # stale ones in a sweep, from which many more are taken to follow
_SWEEP_PERIOD = 0.1


class RedisTransport:
    """Carries tickets through Redis."""

    def __init__(self, url: RedisUrl, namespace: str) -> None:
        self.queue = RedisQueue(url, namespace)
        self.fallback = LedgerTransport()
        self.falling_back = False
        self._prober: threading.Thread | None = None
        self._next_probe = 0.0
        self._refusal = ""

    def publish(self, tickets: Sequence[Ticket]) -> None:
        if self.is_up():
            try:
                return self.queue.add_without_waiting(tickets)
            except RedisError as error:
                self.fall_back(error)
        return self.fallback.publish(tickets)

    def listen(self, ring: Ring, spawn: Spawn) -> "RedisListener":
        return RedisListener(self, ring, spawn)

    def is_up(self) -> bool:
        """Once Redis has failed, only a background probe touches it, so that no caller waits."""
        if self.falling_back and time.monotonic() >= self._next_probe:
            self.probe_in_background()
        return not self.falling_back

    def probe_in_background(self) -> None:
        """Start a probe, unless one is under way."""
        self._next_probe = time.monotonic() + _PROBE_PERIOD
        if not (self._prober and self._prober.is_alive()):
            prober = threading.Thread(target=self._retry, name="cuebook-probe", daemon=True)
            with suppress(RuntimeError):  # no thread is to be had, so a later call tries again
                prober.start()
                self._prober = prober

    def probe(self) -> None:
        try:
            self.queue.probe()
        except RedisError as error:
            self.fall_back(error)
        else:
            if self.falling_back:
                log(logging.INFO, "Redis is back")
            self.falling_back = False

    def _retry(self) -> None:
        """Probes after boot, when a server that cannot work is worth a log line and no more."""
        try:
            self.probe()
        except ConfigurationError as error:
            if str(error) != self._refusal:
                log(logging.ERROR, "Redis cannot be used; the ledger carries on", reason=error)
            self._refusal = str(error)

    def fall_back(self, error: RedisError) -> None:
        """Leaves Redis alone until a probe succeeds, and that on a new connection.

        A demoted primary keeps its clients connected, and refuses their writes for ever.
        """
        if not self.falling_back:
            log(logging.WARNING, "Redis is unavailable; the ledger carries on", reason=error)
        self.falling_back, self._next_probe = True, time.monotonic() + _PROBE_PERIOD
        self.queue.disconnect()

    def close(self) -> None:
        if self._prober:
            self._prober.join(3)
        try:
            self.queue.close()
        except RedisError as error:
            self.fall_back(error)


class RedisListener:
    """Waits for all of a worker's hungry lanes in one blocking pop, on one thread."""

    def __init__(self, transport: RedisTransport, ring: Ring, spawn: Spawn) -> None:
        self.transport = transport
        self._ring = ring
        self._fallback = transport.fallback.listen(ring, spawn)
        self._has_polled = False
        self._hungry: dict[str, RedisSource] = {}
        self._popping: Collection[str] = ()  # the lanes of the pop that is under way
        self._bell = f"(bell {secrets.token_hex(8)})"  # a ticket in this lane ends that pop
        self._changed = threading.Condition()
        self._closed, self._ended = False, threading.Event()
        spawn("redis", self._run)

    @property
    def patience(self) -> float:
        polls = self._has_polled or self.transport.falling_back
        return self._fallback.patience if polls else RELAY_PERIOD

    def open(self, lane: str, reader: LaneReader, *, polled: bool = False) -> "RedisSource":
        self._has_polled |= polled
        return (PolledSource if polled else RedisSource)(self, lane, reader)

    def watch(self, lane: str, source: "RedisSource") -> None:
        """Give the source the lane's next ticket, and ring."""
        with self._changed:
            self._hungry[lane] = source
            self._changed.notify()
            if interrupts := bool(self._popping) and lane not in self._popping:
                self._popping = ()
        if interrupts:
            self._interrupt()

    def close(self) -> None:
        self._fallback.close()
        with self._changed:
            self._closed, is_popping = True, bool(self._popping)
            self._changed.notify()
        if is_popping:
            self._interrupt()
        self._ended.wait(2 * LONGEST_BLOCK)

    def _interrupt(self) -> None:
        if not self.transport.falling_back:
            try:
                self.transport.queue.ring(self._bell)
            except RedisError as error:
                self.transport.fall_back(error)

    def _run(self) -> None:
        while lanes := self._next_lanes():
            try:
                tickets = self.transport.queue.pop_blocking([self._bell, *lanes])
            except RedisError as error:
                self.transport.fall_back(error)
                tickets = []
            with self._changed:
                self._popping = ()
                source = self._hungry.pop(tickets[0].lane, None) if tickets else None
            if source is not None:
                source.delivered.extend(tickets)
                self._ring(tickets[0].lane)
        self._ended.set()

    def _next_lanes(self) -> Collection[str]:
        with self._changed:
            while not (self._closed or (self._hungry and self.transport.is_up())):
                if self._hungry:
                    self._changed.wait(_PROBE_PERIOD / 4)
                elif not self._changed.wait(_IDLE_PROBE_PERIOD):
                    self.transport.probe_in_background()
            self._popping = () if self._closed else set(self._hungry)
            return self._popping


class RedisSource:
    """Pops tickets, and relays the lane's head from the ledger to make up for lost ones."""

    def __init__(self, listener: RedisListener, lane: str, reader: LaneReader) -> None:
        self.delivered: deque[Ticket] = deque()  # by the listener's thread
        self._listener, self._transport = listener, listener.transport
        self._queue = self._transport.queue
        self._fallback = LedgerSource(reader)
        self._lane = lane
        self._reader = reader
        self._in_hand: list[Ticket] = []
        self._popped_at = self._full_batch_at = self._next_relay = 0.0
        self._more_in_ledger = False
        self._misses = self._largest_batch = 0
        self._next_sweep = 0.0
        self.is_clogged = False  # the ledger is read until the sweeps have caught up

    def take(self, wanted: int) -> list[Ticket]:
        if self._transport.is_up():
            try:
                if self._misses >= _MISSES_BEFORE_SWEEP and time.monotonic() >= self._next_sweep:
                    self._sweep()
                if not self.is_clogged:
                    return self._take_from_redis(wanted)
            except RedisError as error:
                self._transport.fall_back(error)
        self._in_hand, self._next_relay = [], 0
        self.delivered.clear()
        return self._fallback.take(wanted)

    def _take_from_redis(self, wanted: int) -> list[Ticket]:
        self._fill_hand(wanted)
        tickets, self._in_hand = self._in_hand[:wanted], self._in_hand[wanted:]
        if len(tickets) == wanted:
            self._full_batch_at = time.monotonic()
        return tickets

    def _fill_hand(self, wanted: int) -> None:
        now = time.monotonic()
        racing = now - self._full_batch_at < _SPARES_KEEP
        self._largest_batch = max(wanted, self._largest_batch if racing else 0)
        if self._in_hand and now - self._popped_at >= _SPARES_KEEP:
            self._queue.add(self._in_hand)
            self._in_hand = []
        # The ticket that ends a lull is seldom followed by another, so it does not wait for a pop.
        ends_a_lull = bool(self.delivered) and now - self._popped_at >= _LULL
        self._collect()
        head = self._relay() if now >= self._next_relay else []
        if len(self._in_hand) < wanted and (head or not ends_a_lull):
            is_ahead = racing and self._largest_batch >= _LARGE_BATCH
            most = max(min(wanted * _BATCHES_AHEAD, _MOST_AHEAD), self._largest_batch)
            self._pop(most if is_ahead else wanted)
        if len(self._in_hand) < wanted and self._more_in_ledger:
            head = self._relay()
            self._pop(wanted)
        if len(self._in_hand) < wanted and head:
            # A waiting worker that lacks their actor may have popped them, and will every time.
            self._in_hand = sorted({t.number: t for t in head[:wanted] + self._in_hand}.values())

    def put_back(self, tickets: Sequence[Ticket] = ()) -> None:
        self._collect()
        tickets, self._in_hand = [*tickets, *self._in_hand], []
        if tickets and not (self._transport.falling_back or self.is_clogged):
            self._transport.publish(tickets)

    def missed(self) -> None:
        self._misses += 1

    def distrust(self) -> None:
        self._next_relay = 0

    def watch(self) -> float:
        if self._in_hand or self.delivered:
            return 0
        if not self.is_clogged:
            self._listener.watch(self._lane, self)
        if self._transport.falling_back or self.is_clogged:
            return self._fallback.watch()
        return max(self._next_relay - time.monotonic(), 0)

    def _collect(self) -> None:
        while self.delivered:
            self._in_hand.append(self.delivered.popleft())
            self._popped_at = time.monotonic()

    def _pop(self, count: int) -> None:
        popped = self._queue.pop(self._lane, count - len(self._in_hand))
        self._in_hand, self._popped_at = sorted(self._in_hand + popped), time.monotonic()

    def _relay(self) -> list[Ticket]:
        head = self._reader.head(_RELAY_SIZE, int(RELAY_PERIOD * 1000))
        due = [ticket for ticket in head if ticket.wait_ms <= 0]
        soonest = min((t.wait_ms / 1000 for t in head if t.wait_ms > 0), default=RELAY_PERIOD)
        self._next_relay = time.monotonic() + max(soonest, _SHORTEST_RELAY_PERIOD)
        self._more_in_ledger = len(due) == _RELAY_SIZE
        taken = {ticket.number for ticket in self._in_hand}
        self._queue.add([ticket for ticket in due if ticket.number not in taken])
        return due

    def _sweep(self) -> None:
        """Remove the stale tickets from the front of the queue."""
        front = self._queue.peek(self._lane, _SWEEP_SIZE)
        live = self._reader.waiting([ticket.number for ticket in front])
        stale = [ticket for ticket in front if ticket.number not in live]
        self._queue.remove(self._lane, stale)
        self._next_sweep = time.monotonic() + _SWEEP_PERIOD
        self.is_clogged = len(stale) >= _CLOGGED
        if not self.is_clogged:
            self._misses = 0


class PolledSource(RedisSource):
    """Reads the ledger alone, and throws away the tickets that senders publish regardless."""

    def take(self, wanted: int) -> list[Ticket]:
        if time.monotonic() >= self._next_relay and self._transport.is_up():
            self._next_relay = time.monotonic() + RELAY_PERIOD
            try:
                self._queue.clear(self._lane)
            except RedisError as error:
                self._transport.fall_back(error)
        return self._fallback.take(wanted)

    def put_back(self, tickets: Sequence[Ticket] = ()) -> None:
        """Do nothing, since reading took nothing out of the ledger."""

    def watch(self) -> float:
        return self._fallback.watch()
