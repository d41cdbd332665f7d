"""Everything that a run needs: private servers, proxies, the recorder, workers and producers."""

import math
import re
import threading
import time
from contextlib import ExitStack, closing

import sqlalchemy as sa

from chaos import batches, rules, tables
from chaos.evidence import Evidence, gather
from chaos.memory import Memory
from chaos.processes import Launch, Processes
from chaos.recorder import Recorder
from chaos.workflows import operator
from chaos.workflows.plans import is_relative
from cuebook.persistence.tables import FOLLOW_UPS_DUE
from tests.support.forks import forks
from tests.support.proxy import Proxy
from tests.support.servers import Postgres, Redis

WORKERS, PRODUCERS = 3, 2
PATIENCE = 90  # seconds without progress, after which a run has failed
_ROUNDS_TO_COMPLETE = 20
_MOST_UNSTARTED = 20  # of each order workflow

_DEADLOCK = re.compile(r"deadlock detected.*?HINT", re.DOTALL)


class Stage(ExitStack):
    """Each worker has its own proxy to PostgreSQL, so that one can be cut off from the others.

    With `code`, workers and producers run that earlier release, on today's tables unless the run
    `upgrades` them itself.
    """

    def __init__(self, folder, seed, *, sqlite=False, code=None, upgrades=False):
        super().__init__()
        self.folder, self.seed, self.sqlite = folder, seed, sqlite
        self.sent = 0
        self.failovers = []  # to lagging replicas
        self.silences = []  # when each of those began and ended
        self.memory = Memory()
        self._code, self._upgrades = code, upgrades
        self._app = "chaos.app" if code else "chaos.workflows.app"
        self._deadlocks = []
        self.closing = threading.Event()
        self._actors = {}  # of each job that was sent
        self._unstarted = {actor: set() for actor in rules.ORDER_FLOWS}
        self._sending = threading.Lock()

    def __enter__(self):
        try:
            self._set_up()
        except BaseException:
            self.close()
            raise
        return self

    def _set_up(self):
        self.recorder = self.enter_context(Recorder(self.seed, self.folder))
        self._environment = {
            "CHAOS_APP": self._app,
            "CHAOS_RECORDER_PORT": str(self.recorder.port),
            "CUEBOOK_LOG_LEVEL": "warning",
            "WORKER_HEARTBEAT_PATH": "heartbeat",
        }
        if self.sqlite:
            url = f"sqlite:///{self.folder}/ledger.db"
            urls = [url] * (2 + WORKERS)
        else:
            self.postgres, self.redis = self.enter_context(Postgres()), self.enter_context(Redis())
            url = self.postgres.url
            self.proxies = [self.enter_context(Proxy(url)) for _ in range(2 + WORKERS)]
            urls = [proxy.url for proxy in self.proxies]
            self.redis_proxy = self.enter_context(Proxy(self.redis.url))
            self._environment["CUEBOOK_REDIS_URL"] = self.redis_proxy.url
        producers_url, self._operator_url, *self._worker_urls = urls
        self._url, self.database = url, self.engine_for(url)
        self._batches = self.enter_context(closing(forks.Queue()))
        self._batches.cancel_join_thread()
        self.processes = Processes(self.folder, with_release=bool(self._code))
        self.callback(self.processes.close)
        self.migrate(self._code if self._upgrades else None)
        with self.database.begin() as connection:
            tables.create(connection, with_workflows=not self._code)
        for _ in range(PRODUCERS):
            self._start("producer", "chaos.producer:main", self._batches, producers_url)
        self._start_workers()
        threading.Thread(target=self._watch_memory, daemon=True).start()
        self.callback(self.closing.set)

    def migrate(self, code):
        """Run `cuebook migrate` of the release in this folder, or else today's."""
        settings = {"CUEBOOK_DATABASE_URL": self._url}
        if self.processes.run(Launch("migration", "cuebook.cli:main", ["migrate"], settings, code)):
            raise RuntimeError((self.folder / "migrations.log").read_text())

    def oldest_worker(self):
        return next(iter(self.processes.pids("worker")), None)

    def send(self, batch):
        with self._sending:
            self._hand_over(batch)

    def send_next(self, size, **changes):
        with self._sending:
            choice = {"released": bool(self._code), "without": self._flows_behind()}
            batch = batches.batch_from(self.sent + 1, size, self.seed, **choice)
            self._hand_over(batch._replace(**changes))

    def send_and_catch(self, actor, verb):
        """Send jobs of this actor until any is caught, since those sent may wait in a backlog."""
        ambush = self.recorder.ambush(verb, lambda event: self._actors.get(event.n) == actor)

        def send_one():
            with self._sending:
                self._hand_over(batches.Batch({self.sent + 1: actor}))
            self.closing.wait(0.5)
            return ambush.event

        self.wait(send_one)
        return ambush

    def see_every_actor_complete(self):
        """Send more jobs of each actor that has completed none, as in a short run it may not."""
        completed = "SELECT DISTINCT actor FROM cuebook_jobs WHERE state = 'completed'"
        missing = batches.meant_to_complete(released=bool(self._code))
        for _ in range(_ROUNDS_TO_COMPLETE):
            if not self._jobs_come_to_an_end():
                return  # the checker will say which
            with self.database.connect() as connection:
                missing -= set(connection.exec_driver_sql(completed).scalars())
            if not missing:
                return
            self.send(batches.Batch(dict(enumerate(sorted(missing) * 3, self.sent + 1))))
        raise TimeoutError(f"no job of {sorted(missing)} ever completed")

    def engine_for(self, url):
        engine = sa.create_engine(url, pool_pre_ping=True)
        self.callback(engine.dispose)
        return engine

    def switch_to(self, postgres):
        """Send all new connections to another server."""
        self._note_deadlocks()
        self.postgres, self.database = postgres, self.engine_for(postgres.url)
        for proxy in self.proxies:
            proxy.point_at(postgres.url)

    def sql(self, statement):
        """Run a statement on the ledger, and give its first value if it has one."""
        with self.database.begin() as connection:
            result = connection.exec_driver_sql(statement)
            return result.scalar() if result.returns_rows else None

    def count(self, condition):
        return self.sql(f"SELECT count(*) FROM cuebook_jobs WHERE {condition}")

    def lost(self):
        """Give the producers' jobs that a lagging replica never had."""
        return {n for failover in self.failovers for n in failover.lost if not is_relative(n)}

    def wait(self, condition):
        """Give the condition's first true value. Time spent on a backlog does not count."""
        give_up, moved, backlog = time.monotonic() + PATIENCE, self.recorder.moved, self.sent
        while not (value := condition()):
            if moved < self.recorder.moved <= backlog:
                give_up, moved = time.monotonic() + PATIENCE, self.recorder.moved
            if self.closing.wait(0.02) or time.monotonic() > give_up:
                raise TimeoutError("its moment never came")
        return value

    def caught(self, ambush):
        """Give the ambush once it has its event."""
        self.wait(lambda: ambush.event)
        return ambush

    def wait_until_taken(self, event):
        """Wait until a frozen worker's job starts again, unless it froze on a lock."""
        starts = self.recorder.starts
        before, give_up = starts[event.n], time.monotonic() + 4 * rules.LEASE
        self.wait(lambda: starts[event.n] > before or time.monotonic() > give_up)

    def finish(self):
        """Let the jobs end, stop every process, and yield the evidence part by part."""
        while self._jobs_come_to_an_end():
            self.processes.stop("operator")
            self.processes.stop("worker")
            if not self._unfinished():  # a stopping worker may save a result that releases a job
                break
            self._start_workers()
        self.processes.close()
        self._note_deadlocks()
        ends = self.processes.killed, self.processes.exits
        whole = Evidence({}, *ends, self.failovers, None, self._deadlocks, self.silences)
        with self.database.connect() as connection:
            yield from gather(connection, self.recorder.log, self.sent, whole)

    def _watch_memory(self):
        while not self.closing.wait(0.2):
            if pid := self.oldest_worker():
                self.memory.read(pid, self.recorder.attempts[pid])

    def _note_deadlocks(self):
        if not self.sqlite:
            self._deadlocks += _DEADLOCK.findall(self.postgres.log)

    def _jobs_come_to_an_end(self):
        """A first start is progress too, since a workflow's children add to what is left."""
        fewest, started, since = math.inf, 0, time.monotonic()
        while (left := self._unfinished()) and time.monotonic() < since + PATIENCE:
            if left < fewest or len(self.recorder.starts) > started:
                fewest, started = min(left, fewest), len(self.recorder.starts)
                since = time.monotonic()
            time.sleep(0.3)
        return not left

    def _unfinished(self):
        """Count what is still to happen. A workflow that waits with no timeout is at rest."""
        soon = round((time.time() + 3600) * 1000)
        moving = f"(state = 'active' OR (state = 'waiting' AND run_at < {soon}))"
        ended = self.count(f"key IS NOT NULL AND NOT {moving}")
        if lost := self.lost():
            keys = ", ".join(f"'{n}'" for n in lost)
            ended += len(lost) - self.count(f"key IN ({keys})")  # a producer in doubt sends again
        following = self.count(f"(key IS NULL AND {moving}) OR ({FOLLOW_UPS_DUE})")
        return max(self.sent - ended, 0) + following + len(operator.due(self.database))

    def _flows_behind(self):
        """Give the order workflows that have enough waiting to start.

        One queues again at each wake-up, so behind a longer queue few would end before a failover.
        """
        for numbers in self._unstarted.values():
            numbers -= {n for n in numbers if n in self.recorder.starts}
        return [flow for flow, numbers in self._unstarted.items() if len(numbers) > _MOST_UNSTARTED]

    def _hand_over(self, batch):
        for n, actor in batch.jobs.items():
            if actor in self._unstarted:
                self._unstarted[actor].add(n)
        self._actors.update(batch.jobs)
        self._batches.put(batch)
        self.sent += len(batch.jobs)

    def _start_workers(self):
        for url in self._worker_urls:
            self._start("worker", "cuebook.cli:main", ["worker", self._app], url)
        if not self._code:
            self._start("operator", "chaos.workflows.operator:main", None, self._operator_url)

    def _start(self, role, function, argument, url):
        environment = {**self._environment, "CUEBOOK_DATABASE_URL": url}
        self.processes.start(Launch(role, function, argument, environment, self._code))
