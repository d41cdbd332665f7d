"""The engine's settings, checked when a book is built."""

import re
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from sqlalchemy import URL, make_url
from sqlalchemy.exc import ArgumentError

from cuebook.keyring import KeyRing
from cuebook.model.checks import known_names
from cuebook.model.errors import ConfigurationError
from cuebook.model.lanes import MAX_CONCURRENCY, Lane
from cuebook.model.policies import parse_rate
from cuebook.variables import Variables

_ENVIRONMENTS = ("development", "test", "production")
_SEVERAL_HOSTS = re.compile(
    r"(?P<start>postgres[\w+]*://(?:[^@/]*@)?)(?P<hosts>[^@/?]*,[^@/?]*)"
    r"(?P<path>/[^?@]*)?(?:\?(?P<query>.*))?"
)


class Settings(Variables):
    """Holds the engine's settings. Arguments take precedence over the environment."""

    def __init__(
        self,
        database_url: str | URL | None = None,
        redis_url: str | None = None,
        schema: str | None = None,
    ) -> None:
        super().__init__()
        self.environment = (self.text("CUEBOOK_ENV") or "development").lower()
        known_names("CUEBOOK_ENV", [self.environment], _ENVIRONMENTS, ConfigurationError)
        self.namespace = self.text("CUEBOOK_NAMESPACE") or "cuebook"
        self.job_timeout = self.integer(
            "WORKER_JOB_TIMEOUT_SECONDS", 300, minimum=30, maximum=86400
        )
        self.database_url = self._database(database_url or self.text("CUEBOOK_DATABASE_URL"))
        self.database_schema = _schema(schema or self.text("CUEBOOK_DATABASE_SCHEMA"))
        pooler = "CUEBOOK_DATABASE_POOLER"
        self.database_pooler = self.flag(pooler) if self.text(pooler) else None
        given = self.text("CUEBOOK_REDIS_URL") if redis_url is None else redis_url.strip()
        self.redis_url = given or None  # the Redis transport reads and checks it

    def payload_keys(self) -> KeyRing | None:
        """Return the keys that encrypt what jobs carry, if any, or raise `ConfigurationError`."""
        if (text := self.text(name := "CUEBOOK_PAYLOAD_KEYS")) is None:
            return None
        try:
            return KeyRing.parse(name, text, allow_placeholder=self.environment != "production")
        except ImportError:
            raise ConfigurationError(f"{name} needs `pip install 'cuebook[encryption]'`") from None

    def _database(self, given: str | URL | None) -> URL:
        if given is None:
            if self.environment == "production":
                raise ConfigurationError("CUEBOOK_DATABASE_URL must be set in production")
            path = Path(".cuebook/ledger.db").absolute()
            if folder := self.text("CUEBOOK_TEST_FOLDER"):  # the pytest plugin sets it
                path = Path(folder, *path.parts[1:])
            given = URL.create("sqlite", database=str(path))
        try:
            url = make_url(_hosts_in_query(given) if isinstance(given, str) else given)
        except (ArgumentError, ValueError):
            raise ConfigurationError(
                "CUEBOOK_DATABASE_URL is not a URL such as postgresql://user@host/name"
                " or sqlite:///jobs.db"
            ) from None
        if url.get_backend_name() in ("postgres", "postgresql"):
            return _for_libpq(url)
        if url.get_backend_name() != "sqlite":
            raise ConfigurationError(
                f"CUEBOOK_DATABASE_URL must name PostgreSQL or SQLite, not {url.drivername!r}"
            )
        if not url.database or ":memory:" in url.database or url.query.get("mode") == "memory":
            raise ConfigurationError(
                "CUEBOOK_DATABASE_URL must name a file: threads cannot share in-memory SQLite"
            )
        return url.set(drivername="sqlite", database=str(Path(url.database).absolute()))

    @property
    def allows_plaintext_redis(self) -> bool:
        """Whether Redis may be reached over a network without TLS."""
        return self.flag("CUEBOOK_REDIS_ALLOW_PLAINTEXT") or self.environment != "production"


def _schema(name: str | None) -> str | None:
    if name and not (
        isinstance(name, str) and re.fullmatch(r"(?!pg_)[A-Za-z_][\w-]{0,62}", name, re.ASCII)
    ):
        raise ConfigurationError(
            "schema= or CUEBOOK_DATABASE_SCHEMA takes one name of up to 63 letters, digits, _ and -"
            f" that does not begin with a digit or pg_, not {name!r}"
        )
    return name or None


def _hosts_in_query(url: str) -> str:
    """Rewrite libpq's `@one:5432,two:5432/` in the form that SQLAlchemy reads."""
    if not (parts := _SEVERAL_HOSTS.fullmatch(url)):
        return url
    places = [urlsplit(f"//{place}") for place in parts["hosts"].split(",")]
    hosts = ",".join(place.hostname or "" for place in places)
    ports = ",".join(str(place.port or 5432) for place in places)
    query = "&".join(filter(None, [f"host={hosts}&port={ports}", parts["query"]]))
    return f"{parts['start']}{parts['path'] or '/'}?{query}"


def _for_libpq(url: URL) -> URL:
    """Name our driver, and turn asyncpg's `ssl=` into libpq's `sslmode=`."""
    url = url.set(drivername="postgresql+psycopg")
    if (ssl := url.query.get("ssl")) is None:
        return url
    mode = {"true": "require", "false": "disable"}.get(str(ssl).lower(), ssl)
    return url.difference_update_query(["ssl"]).update_query_dict({"sslmode": mode})


def tune_lane(variables: Variables, lane: Lane) -> Lane:
    """Apply `CUEBOOK_LANE_<NAME>_CONCURRENCY`, `_RATE` and `_ATTEMPTS`."""
    prefix = f"CUEBOOK_LANE_{re.sub(r'[.-]', '_', lane.name).upper()}_"
    if concurrency := variables.integer(f"{prefix}CONCURRENCY", 0, maximum=MAX_CONCURRENCY):
        lane = replace(lane, concurrency=concurrency)
    if rate := variables.text(f"{prefix}RATE"):
        lane = replace(lane, rate=parse_rate(f"{prefix}RATE", rate))
    if attempts := variables.integer(f"{prefix}ATTEMPTS", 0):
        retry = lane.rules.retry.with_attempts(attempts)
        lane = replace(lane, rules=replace(lane.rules, retry=retry), sets=lane.sets | {"retry"})
    return lane
