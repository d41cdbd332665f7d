"""Everything that a run needs: private servers, proxies, the recorder, workers and producers."""

import threading
import time
from contextlib import ExitStack, closing

import sqlalchemy as sa

from chaos import batches, tables
from chaos.evidence import gather
from chaos.processes import Processes
from chaos.recorder import Recorder
from cuebook import Cuebook
from tests.support.forks import forks
from tests.support.proxy import Proxy
from tests.support.servers import Postgres, Redis

WORKERS, PRODUCERS = 3, 2
PATIENCE = 90  # seconds without progress, after which a run has failed


class Stage(ExitStack):
    """Each worker has its own proxy to PostgreSQL, so that one can be cut off from the others."""

    def __init__(self, folder, seed, *, sqlite=False):
        super().__init__()
        self.folder, self.seed, self.sqlite = folder, seed, sqlite
        self.sent = 0
        self.closing = threading.Event()
        self._sending = threading.Lock()

    def __enter__(self):
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def _set_up(self):
        self.recorder = self.enter_context(Recorder(self.seed))
        self._environment = {
            "CHAOS_RECORDER_PORT": str(self.recorder.port),
            "CUEBOOK_LOG_LEVEL": "warning",
            "WORKER_HEARTBEAT_PATH": "heartbeat",
        }
        if self.sqlite:
            url = f"sqlite:///{self.folder}/ledger.db"
            producers_url, *self._worker_urls = [url] * (1 + WORKERS)
        else:
            self.postgres, self.redis = self.enter_context(Postgres()), self.enter_context(Redis())
            url = self.postgres.url
            self.proxies = [self.enter_context(Proxy(url)) for _ in range(1 + WORKERS)]
            producers_url, *self._worker_urls = [proxy.url for proxy in self.proxies]
            self.redis_proxy = self.enter_context(Proxy(self.redis.url))
            self._environment["CUEBOOK_REDIS_URL"] = self.redis_proxy.url
        with closing(Cuebook(url, "")) as book:
            book.migrate()
            with book.engine.begin() as connection:
                tables.create(connection)
        self.database = sa.create_engine(url, pool_pre_ping=True)
        self.callback(self.database.dispose)
        self._batches = self.enter_context(closing(forks.Queue()))
        self._batches.cancel_join_thread()
        self.processes = self.enter_context(closing(Processes(self.folder)))
        for _ in range(PRODUCERS):
            self._start("producer", "chaos.producer:main", self._batches, producers_url)
        self._start_workers()

    def send(self, batch):
        with self._sending:
            self._hand_over(batch)

    def send_next(self, size, **changes):
        with self._sending:
            batch = batches.batch_from(self.sent + 1, size, self.seed)
            self._hand_over(batch._replace(**changes))

    def count(self, condition):
        with self.database.connect() as connection:
            return connection.scalar(
                sa.text(f"SELECT count(*) FROM cuebook_jobs WHERE {condition}")
            )

    def finish(self):
        """Let the jobs end, stop every process, and give the evidence."""
        while self._jobs_come_to_an_end():
            self.processes.stop("worker")
            if not self._unfinished():  # a stopping worker may save a result that releases a job
                break
            self._start_workers()
        self.processes.close()
        with self.database.connect() as connection:
            return gather(connection, self.recorder.log, self.processes, self.sent)

    def _jobs_come_to_an_end(self):
        fewest, since = self.sent + 1, time.monotonic()
        while (left := self._unfinished()) and time.monotonic() < since + PATIENCE:
            if left < fewest:
                fewest, since = left, time.monotonic()
            time.sleep(0.3)
        return not left

    def _unfinished(self):
        return max(self.sent - self.count("state NOT IN ('waiting', 'active')"), 0)

    def _hand_over(self, batch):
        self._batches.put(batch)
        self.sent += len(batch.jobs)

    def _start_workers(self):
        for url in self._worker_urls:
            self._start("worker", "cuebook.cli:main", ["worker", "chaos.app"], url)

    def _start(self, role, function, argument, url):
        environment = {**self._environment, "CUEBOOK_DATABASE_URL": url}
        self.processes.start(role, function, argument, environment)
