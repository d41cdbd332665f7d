"""The commands by which Redis keeps each lane's tickets, in a sorted set."""

import os
import threading
import weakref
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any, cast

import hiredis
import redis

from cuebook.model.errors import ConfigurationError
from cuebook.model.jobs import Ticket
from cuebook.transport.redis_url import RedisUrl, unsupported_cluster

LONGEST_BLOCK = 1.0
OLDEST_SERVER = 6  # the first whose blocking pops wait for a fraction of a second
_TIMEOUT = 0.5
_PUBLISH_CHUNK = 5000
_TIME_SPAN = 2**43  # milliseconds until the year 2248; with the priority, still exact in a score
_MEMBER = b"%015d"  # equal scores sort by member, so the padding keeps them in send order


class RedisQueue:
    """Keeps a sorted set of job numbers for each lane, which is all that Redis ever holds.

    Its methods raise `redis.RedisError`.
    """

    def __init__(self, url: RedisUrl, namespace: str) -> None:
        self._url = url
        self._namespace = namespace
        self._client = redis.Redis(connection_pool=url.pool(_TIMEOUT))
        self._blocking = redis.Redis(connection_pool=url.pool(LONGEST_BLOCK + _TIMEOUT))
        self._publisher = RedisPublisher(self._client.connection_pool)

    def add(self, tickets: Sequence[Ticket]) -> None:
        for command in self._additions(tickets):
            self._client.execute_command(*command)  # type: ignore[no-untyped-call]

    def add_without_waiting(self, tickets: Sequence[Ticket]) -> None:
        for command in self._additions(tickets):
            self._publisher.send(*command)

    def _additions(self, tickets: Sequence[Ticket]) -> Iterator[tuple[bytes | str, ...]]:
        for start in range(0, len(tickets), _PUBLISH_CHUNK):
            members: dict[str, list[bytes]] = defaultdict(list)
            for priority, run_at, number, lane, _ in tickets[start : start + _PUBLISH_CHUNK]:
                score = priority * _TIME_SPAN + min(run_at, _TIME_SPAN - 1)
                members[lane] += b"%d" % score, _MEMBER % number
            for lane, pairs in members.items():
                yield "ZADD", self._key(lane), *pairs

    def pop(self, lane: str, count: int) -> list[Ticket]:
        return _tickets(lane, self._client.zpopmin(self._key(lane), count))

    def pop_blocking(self, lanes: Sequence[str]) -> list[Ticket]:
        """Wait a while for a ticket in any of the lanes."""
        if not (popped := self._blocking.bzpopmin(list(map(self._key, lanes)), LONGEST_BLOCK)):
            return []
        key, *ticket = cast(Any, popped)
        return _tickets(key.decode().removeprefix(self._key("")), [ticket])

    def ring(self, bell: str) -> None:
        """End a blocking pop that has this made-up lane among its own."""
        with self._client.pipeline(transaction=False) as both:
            both.zadd(self._key(bell), {"0": 0})
            both.pexpire(self._key(bell), 2000)
            both.execute()

    def peek(self, lane: str, count: int) -> list[Ticket]:
        """Gives the tickets that `pop` would, and leaves them there."""
        return _tickets(lane, self._client.zrange(self._key(lane), 0, count - 1, withscores=True))

    def remove(self, lane: str, tickets: Sequence[Ticket]) -> None:
        """Takes these tickets out, wherever they stand."""
        if tickets:
            self._client.zrem(self._key(lane), *[_MEMBER % ticket.number for ticket in tickets])

    def clear(self, lane: str) -> None:
        self._client.unlink(self._key(lane))

    def probe(self) -> None:
        """Tries the server, and raises `ConfigurationError` if it is of a kind that cannot work."""
        # A cluster or a sentinel would refuse to select another database, before saying what it is.
        with redis.Redis.from_pool(self._url.pool(_TIMEOUT, db=0)) as client:
            _check_server(*_identify(client))
        # It is a write, since a replica or a full server answers reads and pings.
        self._client.set(f"{self._namespace}:probe", 1, px=1000)

    def disconnect(self) -> None:
        """Drops every idle connection, since the address may now lead to another server.

        One that is in use belongs to its thread, which comes here if it fails too.
        """
        self._publisher.disconnect()
        for client in self._client, self._blocking:
            client.connection_pool.disconnect(inuse_connections=False)

    def close(self) -> None:
        """Disconnects, and raises the failure of the last addition that nobody waited for."""
        try:
            self._publisher.finish()
        finally:
            self._client.connection_pool.disconnect()
            self._blocking.connection_pool.disconnect()

    def _key(self, lane: str) -> str:
        return f"{self._namespace}:lane:{lane}"


def _tickets(lane: str, popped: Any) -> list[Ticket]:
    return [
        Ticket(int(score // _TIME_SPAN), int(score % _TIME_SPAN), int(member), lane)
        for member, score in popped
        if member.isdigit() and len(member) < 19 and 0 <= score < 2**53
    ]


def _identify(client: redis.Redis) -> tuple[str, str]:
    """Gives the server's mode and version, which are blank behind a proxy that tells neither.

    Access lists often forbid INFO, and never HELLO, but HELLO came only with Redis 6.
    """
    with suppress(redis.ResponseError):
        reply = client.execute_command("HELLO", 2)  # type: ignore[no-untyped-call]
        hello = dict(zip(reply[::2], reply[1::2], strict=False))
        return hello.get(b"mode", b"").decode(), hello.get(b"version", b"").decode()
    with suppress(redis.ResponseError):
        info: Any = client.info("server")
        mode = info.get("redis_mode") or info.get("server_mode", "")  # the second is Valkey's
        return mode, str(info.get("redis_version", ""))
    return "", ""


def _check_server(mode: str, version: str) -> None:
    if mode == "cluster":
        raise unsupported_cluster()
    if mode == "sentinel":
        raise ConfigurationError(
            "CUEBOOK_REDIS_URL names a sentinel: write it as redis+sentinel://host:port/service"
        )
    if (major := version.partition(".")[0]).isdecimal() and int(major) < OLDEST_SERVER:
        raise ConfigurationError(
            f"CUEBOOK_REDIS_URL names Redis {version}, and {OLDEST_SERVER}.0 or later is needed"
        )


class RedisPublisher:
    """One connection, on which a command's failure is raised by the next `send` or `finish`.

    That suits tickets, since the relay makes up for lost ones.
    """

    def __init__(self, pool: redis.ConnectionPool) -> None:
        self._pool = pool
        self._failures = 0
        self._reset()
        _publishers.add(self)

    def _reset(self) -> None:
        self._lock = threading.Lock()
        self._connection: Any = self._pool.connection_class(**self._pool.connection_kwargs)
        self._unanswered = False

    def send(self, *command: Any) -> None:
        """Sends the command, unless the one before it failed."""
        with self._turn():
            self._read_reply()
            self._connection.connect()  # only this call asks the sentinels where to
            self._connection.send_packed_command([hiredis.pack_command(command)])
            self._unanswered = True

    def finish(self) -> None:
        """Waits for the last command's reply, and disconnects."""
        with self._turn():
            self._read_reply()
            self._disconnect()

    def disconnect(self) -> None:
        """Gives up the connection and any reply that it owes. The next send connects again."""
        with self._lock:
            self._disconnect()

    @contextmanager
    def _turn(self) -> Iterator[None]:
        """Threads that queued behind a failure share it, or each would wait out a timeout."""
        failures = self._failures
        with self._lock:
            if self._failures != failures:
                raise redis.ConnectionError("the connection has just failed")
            try:
                yield
            except BaseException:  # even an interruption, which would put replies out of step
                self._failures += 1
                self._disconnect()
                raise

    def _read_reply(self) -> None:
        if self._unanswered:
            self._connection.read_response()
            self._unanswered = False
            # A server that has hung up since it answered, as on an idle client, lost nothing.
            with suppress(redis.ConnectionError):
                if not self._connection.can_read():
                    return
            self._disconnect()

    def _disconnect(self) -> None:
        self._unanswered = False
        self._connection.disconnect()


_publishers: weakref.WeakSet[RedisPublisher] = weakref.WeakSet()


def _forget_parents_connections() -> None:
    for publisher in _publishers:
        publisher._reset()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_parents_connections)
