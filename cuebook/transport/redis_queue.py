"""A sorted set of job numbers for each lane. That is all that Redis ever holds."""

import ssl
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry

from cuebook.model.errors import ConfigurationError
from cuebook.model.jobs import Ticket
from cuebook.transport.redis_line import Line

LONGEST_BLOCK = 1.0
_TIMEOUT = 0.5
_PUBLISH_CHUNK = 5000
_TIME_SPAN = 2**43  # milliseconds until the year 2248; with the priority, still exact in a score
_TLS = {"ssl_min_version": ssl.TLSVersion.TLSv1_3, "ssl_cert_reqs": "required"}
_TLS |= {"ssl_check_hostname": True}


class RedisQueue:
    """Its methods raise `redis.RedisError`."""

    def __init__(self, url: str, namespace: str) -> None:
        self._namespace = namespace
        self._client = _client(url, _TIMEOUT)
        self._blocking = _client(url, LONGEST_BLOCK + _TIMEOUT)
        self._line = Line(self._client.connection_pool)

    def add(self, tickets: Sequence[Ticket]) -> None:
        for command in self._additions(tickets):
            self._client.execute_command(*command)  # type: ignore[no-untyped-call]

    def add_without_waiting(self, tickets: Sequence[Ticket]) -> None:
        for command in self._additions(tickets):
            self._line.send(*command)

    def _additions(self, tickets: Sequence[Ticket]) -> Iterator[tuple[bytes | str, ...]]:
        for start in range(0, len(tickets), _PUBLISH_CHUNK):
            members: dict[str, list[bytes]] = defaultdict(list)
            for priority, run_at, number, lane, _ in tickets[start : start + _PUBLISH_CHUNK]:
                score = priority * _TIME_SPAN + min(run_at, _TIME_SPAN - 1)
                # Equal scores sort by member, so the padding keeps them in send order.
                members[lane] += b"%d" % score, b"%015d" % number
            for lane, pairs in members.items():
                yield "ZADD", self._key(lane), *pairs

    def pop(self, lane: str, count: int) -> list[Ticket]:
        return _tickets(lane, self._client.zpopmin(self._key(lane), count))

    def pop_blocking(self, lane: str, timeout: float) -> list[Ticket]:
        popped = self._blocking.bzpopmin([self._key(lane)], min(max(timeout, 0.01), LONGEST_BLOCK))
        return _tickets(lane, [popped[1:]] if popped else [])

    def clear(self, lane: str) -> None:
        self._client.unlink(self._key(lane))

    def probe(self) -> None:
        """A write, since a replica or a full server answers reads and pings."""
        self._client.set(f"{self._namespace}:probe", 1, px=1000)

    def close(self) -> None:
        self._line.close()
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


def _client(url: str, timeout: float) -> redis.Redis:
    try:
        options = parse_url(url)  # type: ignore[no-untyped-call]
    except ValueError:
        raise ConfigurationError("CUEBOOK_REDIS_URL has an option with a bad value") from None
    if url.startswith("rediss:"):
        for name, required in _TLS.items():
            if options.setdefault(name, required) != required:
                raise ConfigurationError(
                    f"CUEBOOK_REDIS_URL may not change {name}: rediss:// means TLS 1.3 with a"
                    " verified certificate; name a private authority with ?ssl_ca_certs=FILE"
                )
    fixed = {"socket_timeout": timeout, "socket_connect_timeout": 2 * _TIMEOUT, "protocol": 2}
    fixed |= {"decode_responses": False, "max_connections": 10_000}
    pool = redis.ConnectionPool(**{**options, **fixed, "retry": Retry(NoBackoff(), 0)})
    try:
        pool.connection_class(**pool.connection_kwargs)  # checks the options; connects to nothing
    except (TypeError, redis.RedisError) as error:
        raise ConfigurationError(f"CUEBOOK_REDIS_URL has a bad option: {error}") from None
    return redis.Redis(connection_pool=pool)
