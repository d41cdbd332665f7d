"""A system's private share of the servers: a database, and a numbered Redis database."""

import sqlite3
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import psycopg
import redis

from tests.support.servers import Postgres, Redis

REDIS_DATABASES = 256
# BullMQ's guide to production advises this. Rewriting the file would disturb the next run.
_DURABLE = [
    "--appendonly",
    "yes",
    "--appendfsync",
    "everysec",
    "--auto-aof-rewrite-percentage",
    "0",
]
_COPY_KEYS = """for _, key in ipairs(redis.call('KEYS', '*')) do
                    redis.call('COPY', key, key, 'DB', ARGV[1])
                end"""


class Servers(ExitStack):
    def __enter__(self):
        self.postgres = self.enter_context(Postgres(durable=True))
        self.redis = self.enter_context(Redis("--databases", str(REDIS_DATABASES), *_DURABLE))
        self.free_numbers = list(range(1, REDIS_DATABASES))
        return self


class Store(ExitStack):
    """Empty, or a copy of `template`. Closing it deletes it."""

    def __init__(self, servers, system, template=None):
        super().__init__()
        self.system = system
        self.folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cuebook-bench-")))
        self._open_redis(servers, template)
        if system.uses_sqlite:
            self.database_url = f"sqlite:///{self.folder}/ledger.db"
            if template:
                with closing(self.connect()) as copy:
                    template.sql.backup(copy)
        else:
            like = [template.database_url] if template else []
            self.database_url = servers.postgres.create_database(*like)
            self.callback(servers.postgres.drop_database, self.database_url)
        self.sql = self.enter_context(closing(self.connect()))

    def _open_redis(self, servers, template):
        number = servers.free_numbers.pop()
        self.callback(servers.free_numbers.append, number)
        url = f"{servers.redis.url.rpartition('/')[0]}/{number}"
        self.redis_url = url if self.system.uses_redis else ""
        self.redis = self.enter_context(redis.Redis.from_url(url, socket_timeout=60))
        self.callback(self.redis.flushdb)
        if template:
            template.redis.eval(_COPY_KEYS, 0, number)

    def connect(self):
        if self.system.uses_sqlite:
            return sqlite3.connect(self.folder / "ledger.db", isolation_level=None, timeout=30)
        return psycopg.connect(self.database_url, autocommit=True, prepare_threshold=None)

    def count(self, source):
        return self.sql.execute(f"SELECT count(*) FROM {source}").fetchall()[0][0]

    def unfinished(self):
        return self.system.unfinished(self)

    def become_template(self):
        if not self.system.uses_sqlite:
            self.sql.execute("VACUUM ANALYZE")
            self.sql.close()  # PostgreSQL copies no database that is in use
