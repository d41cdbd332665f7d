"""The one place that reads the environment. Unset and blank mean the same: the default."""

import os
import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from cuebook.model.checks import MAX_COUNT, known_names, whole_number
from cuebook.model.errors import ConfigurationError
from cuebook.model.lanes import MAX_CONCURRENCY, Lane
from cuebook.model.policies import parse_rate

_ENVIRONMENTS = ("development", "test", "production")
_FLAGS = {"1": True, "true": True, "yes": True, "on": True}
_FLAGS |= {"0": False, "false": False, "no": False, "off": False}


class Variables:
    """A snapshot of the environment, with readers whose errors name the variable."""

    def __init__(self) -> None:
        self._values = dict(os.environ)

    def text(self, name: str) -> str | None:
        return self._values.get(name, "").strip() or None

    def integer(
        self, name: str, default: int, *, minimum: int = 1, maximum: int = MAX_COUNT
    ) -> int:
        text = self.text(name)
        if text is None:
            return default
        value = int(text) if re.fullmatch(r"[+-]?[0-9]{1,18}", text) else text
        return whole_number(name, value, minimum=minimum, maximum=maximum)

    def flag(self, name: str) -> bool:
        text = (self.text(name) or "false").lower()
        if text not in _FLAGS:
            raise ConfigurationError(f"{name} must be true or false, not {text!r}")
        return _FLAGS[text]


class Settings(Variables):
    """Arguments take precedence over the environment."""

    def __init__(self, database_url: str | URL | None = None, redis_url: str | None = None) -> None:
        super().__init__()
        self.environment = (self.text("CUEBOOK_ENV") or "development").lower()
        known_names("CUEBOOK_ENV", [self.environment], _ENVIRONMENTS, ConfigurationError)
        self.namespace = self.text("CUEBOOK_NAMESPACE") or "cuebook"
        self.database_url = self._database(database_url or self.text("CUEBOOK_DATABASE_URL"))
        given = self.text("CUEBOOK_REDIS_URL") if redis_url is None else redis_url.strip()
        self.redis_url = self._redis(given) if given else None

    def _database(self, given: str | URL | None) -> URL:
        if given is None:
            if self.environment == "production":
                raise ConfigurationError("CUEBOOK_DATABASE_URL must be set in production")
            given = "sqlite:///.cuebook/ledger.db"
        try:
            url = make_url(given)
        except (ArgumentError, ValueError):
            raise ConfigurationError(
                "CUEBOOK_DATABASE_URL is not a URL such as postgresql://user@host/name"
                " or sqlite:///jobs.db"
            ) from None
        if url.get_backend_name() in ("postgres", "postgresql"):
            return url.set(drivername="postgresql+psycopg")
        if url.get_backend_name() != "sqlite":
            raise ConfigurationError(
                f"CUEBOOK_DATABASE_URL must name PostgreSQL or SQLite, not {url.drivername!r}"
            )
        if not url.database or ":memory:" in url.database or url.query.get("mode") == "memory":
            raise ConfigurationError(
                "CUEBOOK_DATABASE_URL must name a file: threads cannot share in-memory SQLite"
            )
        return url.set(drivername="sqlite", database=str(Path(url.database).absolute()))

    def _redis(self, url: str) -> str:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in ("redis", "rediss", "unix") and parts.port != 0
        except ValueError:
            usable = False
        if not usable:
            raise ConfigurationError("CUEBOOK_REDIS_URL is not a URL such as rediss://host:6379/0")
        plain_allowed = self.flag("CUEBOOK_REDIS_ALLOW_PLAINTEXT")
        if self.environment == "production" and parts.scheme == "redis" and not plain_allowed:
            raise ConfigurationError(
                "CUEBOOK_REDIS_URL must use rediss:// in production,"
                " unless CUEBOOK_REDIS_ALLOW_PLAINTEXT=true"
            )
        return url


def tune_lane(variables: Variables, lane: Lane) -> Lane:
    """Apply `CUEBOOK_LANE_<NAME>_CONCURRENCY`, `_RATE` and `_ATTEMPTS`."""
    prefix = f"CUEBOOK_LANE_{re.sub(r'[.-]', '_', lane.name).upper()}_"
    if concurrency := variables.integer(f"{prefix}CONCURRENCY", 0, maximum=MAX_CONCURRENCY):
        lane = replace(lane, concurrency=concurrency)
    if rate := variables.text(f"{prefix}RATE"):
        lane = replace(lane, rate=parse_rate(f"{prefix}RATE", rate))
    if attempts := variables.integer(f"{prefix}ATTEMPTS", 0):
        retry = lane.rules.retry.with_attempts(attempts)
        lane = replace(lane, rules=replace(lane.rules, retry=retry))
    return lane
