"""`Cuebook`: declares lanes and actors, and wires the engine's parts together."""

import re
from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, ParamSpec, Protocol, TypeVar, Unpack, cast, overload

import dramatiq
import sqlalchemy as sa

from cuebook.broker.actor import JobActor, off_the_loop
from cuebook.broker.broker import LedgerBroker
from cuebook.broker.sender import ActorOptions, WorkflowOptions
from cuebook.compat.groups import gather
from cuebook.middleware.deadlines import Deadlines
from cuebook.middleware.fencing import Fencing
from cuebook.middleware.logs import Logs
from cuebook.middleware.rate_limits import RateLimits
from cuebook.middleware.retries import Retries
from cuebook.middleware.tracing import Tracing
from cuebook.model.catalog import Catalog, rule_overrides
from cuebook.model.checks import Duration, seconds
from cuebook.model.errors import ConfigurationError, InvalidInput
from cuebook.model.flow import Flow
from cuebook.model.lanes import (
    DEFAULT_CONCURRENCY,
    SHORTEST_LEASE,
    Isolation,
    Lane,
    OnChange,
    Rules,
    check_isolation,
)
from cuebook.model.policies import Keep, Rate, Retry
from cuebook.model.schedules import schedule_of
from cuebook.model.steps import Workflow
from cuebook.operations.actions import Actions
from cuebook.operations.jobs import Jobs
from cuebook.operations.lanes import Lanes
from cuebook.operations.schedules import Schedules
from cuebook.persistence.connections.database import Database
from cuebook.persistence.ledger import Ledger
from cuebook.persistence.payloads import Codec
from cuebook.persistence.reads import queries
from cuebook.runtime.runtime import Setup
from cuebook.settings import Settings, tune_lane
from cuebook.transport import Transport
from cuebook.transport.ledger import LedgerTransport
from cuebook.transport.publisher import AfterCommitPublisher
from cuebook.worker.dramatiq_bridge import Bridge, refusing_boot
from cuebook.worker.worker import Worker

P = ParamSpec("P")
R = TypeVar("R")
Work = TypeVar("Work", bound=dramatiq.Message[Any] | dramatiq.pipeline | dramatiq.group)


class ActorDecorator(Protocol):
    """Is what `book.actor(...)` returns, as a type checker sees it."""

    @overload
    def __call__(self, fn: Callable[P, Awaitable[R]], /) -> JobActor[P, R]: ...
    @overload
    def __call__(self, fn: Callable[P, R], /) -> JobActor[P, R]: ...


class Cuebook:
    """Declares an application's lanes and actors, and gives access to their jobs.

    Building one opens no connection, and makes its broker Dramatiq's global one.

    Args:
        database_url: The PostgreSQL or SQLite database that holds the jobs. By default it is
            `CUEBOOK_DATABASE_URL`, or outside production the file `.cuebook/ledger.db`.
        redis_url: The Redis that carries job IDs. By default it is `CUEBOOK_REDIS_URL`, and an
            empty string means none.
        middleware: Policies and Dramatiq middleware, added after Cuebook's own.
        lifespan: Returns a context manager that each worker enters. Its value is `job.resources`.
        on_change: Is called as `on_change(connection, record)` for every actor's jobs, after that
            actor's own hook.
        schema: The PostgreSQL schema of the ledger's tables. By default it is
            `CUEBOOK_DATABASE_SCHEMA`.

    Attributes:
        jobs: Reads and changes jobs.
        lanes: Pauses and throttles lanes.
        actions: Records what operators did to things that are not jobs.
        engine: A SQLAlchemy engine on the ledger's database, for your own tables.
        broker: The Dramatiq broker.
        settings: Reads the environment, as `cuebook.commands.Variables` does.
        packages: What `add_package` registered, by name.

    Raises:
        ConfigurationError: An argument or a setting cannot be used.
    """

    def __init__(
        self,
        database_url: str | sa.URL | None = None,
        redis_url: str | None = None,
        middleware: Sequence[dramatiq.Middleware] | None = None,
        *,
        lifespan: Callable[[], Any] | None = None,
        on_change: OnChange | None = None,
        schema: str | None = None,
    ) -> None:
        with refusing_boot():
            self.settings = Settings(database_url, redis_url, schema)
            self._transport = _transport(self.settings)
            codec = Codec(self.settings.payload_keys())
        self.packages: dict[str, Any] = {}
        self.web_preflights: list[Callable[[], object]] = []
        self.routes: dict[str, Callable[[], Any]] = {}
        self.pages: dict[str, Callable[[], Any]] = {}
        self._publisher = AfterCommitPublisher(self._transport)
        self._database = Database(
            self.settings.database_url, self.settings.database_pooler, self.settings.database_schema
        )
        self._catalog = Catalog(
            partial(tune_lane, self.settings), Rules(deadline=self.settings.job_timeout), on_change
        )
        if lifespan is not None and not callable(lifespan):
            raise ConfigurationError("lifespan must be a function that gives a context manager")
        self._bridge = Bridge(self.settings, setup := Setup(self._transport, lifespan))
        self._on_close: list[Callable[[], object]] = []
        ledger = Ledger(self._database, self._catalog, self._publisher.announce, codec)
        self.engine = self._database.engine
        self.jobs = Jobs(ledger)
        self.lanes = Lanes(ledger)
        self.actions = Actions(ledger)
        self._schedules = Schedules(ledger)
        self.broker = LedgerBroker(ledger, self, self._bridge)
        if self.settings.text("WORKER_JOB_TIMEOUT_SECONDS"):
            self.broker.options.defaults["time_limit"] = self.settings.job_timeout * 1000
        policies = Fencing(), Deadlines(), RateLimits(), Retries(), Logs(), Tracing(), setup.metrics
        for each in self._bridge, *policies, *(middleware or ()):
            self.broker.add_middleware(each)
        dramatiq.set_broker(self.broker)

    def lane(
        self,
        name: str,
        *,
        concurrency: int = DEFAULT_CONCURRENCY,
        rate: Rate | None = None,
        retry: Retry | None = None,
        deadline: Duration | None = None,
        lease: Duration = 30,
        drain: Duration = 30,
        keep_completed: Keep | None = None,
        keep_failed: Keep | None = None,
        global_concurrency: int | None = None,
        partition_concurrency: int | None = None,
        partition_rate: Rate | None = None,
        ordered: bool = False,
        isolation: Isolation | None = None,
        isolated: bool = False,
    ) -> None:
        """Declare a lane: a queue with its limits, and the default rules of its actors.

        Args:
            name: What its actors give as `queue_name`.
            concurrency: How many jobs run at once in each worker process.
            rate: How fast jobs start, over all workers.
            retry: How often a job is tried. The default is `Retry()`.
            deadline: How long an attempt may take. The default is `WORKER_JOB_TIMEOUT_SECONDS`.
            lease: How long a silent worker keeps its jobs, at least half a second.
            drain: How long a stopping worker waits for running jobs.
            keep_completed: How long completed jobs stay. The default is a day.
            keep_failed: How long failed and cancelled jobs stay. The default is a week.
            global_concurrency: How many jobs run at once, over all workers.
            partition_concurrency: How many jobs of one partition run at once, over all workers.
            partition_rate: How fast the jobs of one partition start, over all workers.
            ordered: Run each partition's jobs one at a time, in the order sent.
            isolation: The isolation level of a job's transactions. The default is the database's.
            isolated: Run the jobs in child processes, which a deadline kills.

        Raises:
            ConfigurationError: An argument cannot be used, or the lane is already declared with
                other settings.
        """
        flow = Flow(global_concurrency, partition_concurrency, partition_rate, ordered)
        kept = {"keep_completed": keep_completed, "keep_failed": keep_failed}
        given = rule_overrides(
            {"retry": retry, "deadline": deadline, "isolation": isolation, **kept}
        )
        rules = replace(self._catalog.defaults, **given)
        timers = seconds("lease", lease, minimum=SHORTEST_LEASE), seconds("drain", drain)
        limits = None if flow == Flow() else flow
        lane = Lane(name, concurrency, rate, *timers, rules, limits, isolated, frozenset(given))
        self._catalog.declare_lane(lane)
        self.broker.declare_queue(name)

    @overload
    def actor(
        self, fn: Callable[P, Awaitable[R]], /, **options: Unpack[ActorOptions]
    ) -> JobActor[P, R]: ...
    @overload
    def actor(self, fn: Callable[P, R], /, **options: Unpack[ActorOptions]) -> JobActor[P, R]: ...
    @overload
    def actor(self, /, **options: Unpack[ActorOptions]) -> ActorDecorator: ...
    def actor(self, fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Declare a function as an actor, with `@book.actor` or `@book.actor(...)`.

        Args:
            fn: The function, plain or async.
            **options: `actor_name`, `queue_name` and the default `priority` of its jobs. `retry`,
                `deadline`, `keep_completed`, `keep_failed` and `isolation`, which override the
                lane's. `every`, `cron`, `timezone` and `run_now`, as for `schedule`.
                `on_change(connection, record)`, which runs in the transaction of each retry,
                failure, hold, cancel and revival. `check_arguments=False`, to send arguments that
                the signature seems to refuse. Dramatiq's options, such as `store_results`.

        Raises:
            ConfigurationError: An option cannot be used, the name is taken, or `fn` yields.
        """
        declare = partial(JobActor.declare, self.broker, options)
        return declare if fn is None else declare(fn)

    @overload
    def workflow(
        self, fn: Callable[P, Awaitable[R]], /, **options: Unpack[WorkflowOptions]
    ) -> JobActor[P, R]: ...
    @overload
    def workflow(
        self, fn: Callable[P, R], /, **options: Unpack[WorkflowOptions]
    ) -> JobActor[P, R]: ...
    @overload
    def workflow(self, /, **options: Unpack[WorkflowOptions]) -> ActorDecorator: ...
    def workflow(self, fn: Callable[..., Any] | None = None, /, **options: Any) -> Any:
        """Declare an actor that keeps its result, and starts its attempts afresh at each new step.

        Its job is held if the code comes to a new step while passing over a recorded one.

        Args:
            fn: The function, plain or async.
            **options: Those of `actor`, and `retired`: the names of steps that may be passed over.

        Raises:
            ConfigurationError: An option cannot be used, the name is taken, or `fn` yields.
        """
        workflow = Workflow.of(options.pop("retired", ()))
        declare = partial(JobActor.declare, self.broker, options, workflow=workflow)
        return declare if fn is None else declare(fn)

    def send(self, work: Work, *, session: object = None, delay: int | None = None) -> Work:
        """Store a message, a pipeline or a group, all of it or none, and return it.

        Args:
            work: What to store. For a message whose key is taken, that job's message is returned.
            session: A SQLAlchemy session or connection, or a psycopg or sqlite3 connection, whose
                transaction the jobs join.
            delay: The milliseconds until it is due.

        Raises:
            InvalidInput: An argument or an option was refused, and nothing was written.
            LedgerUnavailable: The database did not answer. The jobs may have been stored.
        """
        if isinstance(work, dramatiq.Message):
            return cast(Work, self.broker.enqueue_many([work], session=session, delay=delay)[0])
        if not isinstance(work, dramatiq.pipeline | dramatiq.group):
            raise InvalidInput(f"expected a message, pipeline or group, not {type(work).__name__}")
        if not isinstance(work.broker, LedgerBroker):
            raise InvalidInput("the pipeline or group was built for another broker")
        sent = gather(work, delay)
        self.broker.enqueue_many(sent.messages, session=session, groups=sent.groups)
        return work

    async def asend(self, work: Work, *, session: object = None, delay: int | None = None) -> Work:
        """Do as `send` does. Any `session` is an `AsyncSession` or `AsyncConnection`."""
        return await off_the_loop(
            self._database, lambda own: self.send(work, session=own, delay=delay), session
        )

    def schedule(
        self,
        name: str,
        actor: dramatiq.Actor[..., Any],
        *,
        every: Duration | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        args: Sequence[Any] = (),
        run_now: bool = False,
    ) -> None:
        """Store a schedule for `cuebook scheduler` to fire. Storing it again changes nothing.

        Args:
            name: Identifies the schedule. It replaces any other of this name.
            actor: The actor to send at each tick.
            every: The interval, from 0.1 seconds. Give either this or `cron`.
            cron: A cron expression.
            timezone: The IANA time zone of `cron`. The default is UTC.
            args: The actor's arguments, which must be plain JSON.
            run_now: Also fire when the schedule is first stored.

        Raises:
            ConfigurationError: The timing cannot be used, or the actor is not this book's or cannot
                take `args`.
            InvalidInput: `args` is not JSON.
        """
        if actor not in self.broker.actors.values():
            raise ConfigurationError(f"a schedule needs an actor of this book, not {actor!r}")
        timing = {"every": every, "cron": cron, "timezone": timezone, "run_now": run_now}
        self._schedules.store(schedule_of(name, actor.actor_name, actor.fn, args, timing))

    def unschedule(self, name: str) -> bool:
        """Stop the schedule of this name, and say whether there was one.

        Jobs that it sent still run. An actor's own schedule stays off until `schedule` is called
        with its name.
        """
        return self._schedules.remove(name)

    def worker(self, lanes: Sequence[str] | None = None) -> Worker:
        """Return a worker that runs in this process once it is started.

        Args:
            lanes: The names of the lanes to work. The default is all of them.

        Raises:
            ConfigurationError: A lane is not declared.
        """
        return Worker(self.broker, self._bridge, lanes)

    def counts(self, lane: str) -> dict[str, int]:
        """Count the jobs of the lane with this name, by state.

        `prioritized` counts the waiting ones that are more urgent than the default.
        """
        with self._database.transaction() as connection:
            return queries.counts(connection, lane).get(lane, queries.no_counts())

    @contextmanager
    def transaction(
        self, session: object = None, *, isolation: str | None = None
    ) -> Iterator[sa.Connection]:
        """Join `session` or the job's transaction, or else begin one. Sends inside it join it.

        Args:
            session: A session or connection, as for `send`. Its owner commits it.
            isolation: The level of a transaction that it begins. The default is the database's.

        Yields:
            A SQLAlchemy connection.

        Raises:
            ConfigurationError: `isolation` is not a known level.
            WrongState: On SQLite, another task of this event loop is inside a transaction.
        """
        check_isolation(isolation)
        database = self._database
        if database.callers_connection(session) is None:
            database.ambient.refuse_to_block()
        with (
            database.transaction(session, isolation) as connection,
            database.ambient.enter(connection),
        ):
            yield connection

    def migrate(self) -> None:
        """Bring the engine's tables, and those of every package, up to date."""
        self._database.migrate()
        self._schedules.store_postponed()

    def add_package(
        self,
        name: str,
        package: object,
        *,
        migrations: Path | None = None,
        routes: Callable[[], Any] | None = None,
        pages: Callable[[], Any] | None = None,
        preflight: Callable[[Sequence[str]], object] | None = None,
        web_preflight: Callable[[], object] | None = None,
    ) -> None:
        """Register a package of actors, with its tables, routes and pages.

        Args:
            name: Its key in `packages`, of a-z, 0-9 and _.
            package: Any object. The package's commands are given it.
            migrations: A folder of Alembic revisions, which `migrate` applies.
            routes: Returns FastAPI routers, under the keys `api`, `webhooks` and `public`. It is
                called when the book is served.
            pages: Returns the package's `cuebook.pages.Pages`, when the book is served.
            preflight: Is called with a worker's lanes before it takes a job, and refuses the boot
                by raising.
            web_preflight: Refuses the boot of `cuebook serve` or `cuebook up` by raising.

        Raises:
            ConfigurationError: The name cannot be used, another package has it, or `migrations` is
                not a folder.
        """
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,39}", name):
            raise ConfigurationError(f"{name!r} is not a package name: use a-z, 0-9 and _")
        if migrations is not None and not Path(migrations).is_dir():
            raise ConfigurationError(f"the migrations of {name!r} are not a folder: {migrations}")
        if self.packages.setdefault(name, package) is not package:
            raise ConfigurationError(f"the package {name!r} is already installed")
        if migrations is not None:
            self._database.add_migrations(name, Path(migrations))
        if routes is not None:
            self.routes[name] = routes
        if pages is not None:
            self.pages[name] = pages
        if preflight is not None:
            self._bridge.preflights.append(preflight)
        if web_preflight is not None:
            self.web_preflights.append(web_preflight)

    def on_close(self, release: Callable[[], object]) -> None:
        """Call `release()` when the book closes, after its workers have stopped."""
        self._on_close.append(release)

    def close(self) -> None:
        """Stop this book's workers, and release its threads and connections."""
        with ExitStack() as last_first:
            for release in self._database.close, self._transport.close, self._publisher.close:
                last_first.callback(release)
            for of_package in self._on_close:
                last_first.callback(of_package)
            self._bridge.stop_workers()


def _transport(settings: Settings) -> Transport:
    if settings.redis_url is None:
        return LedgerTransport()
    from cuebook.transport.redis import RedisTransport  # slow to import
    from cuebook.transport.redis_url import RedisUrl

    url = RedisUrl(settings.redis_url, plaintext_allowed=settings.allows_plaintext_redis)
    return RedisTransport(url, settings.namespace)
