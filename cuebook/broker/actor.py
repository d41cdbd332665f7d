"""Extends Dramatiq's actor with typed options, and with bulk and async sends."""

import sys
from collections.abc import Callable, Iterable
from functools import partial
from inspect import isasyncgenfunction, isgeneratorfunction
from typing import Any, ParamSpec, TypeVar, Unpack, cast

import dramatiq

from cuebook.broker.sender import Sender, SendOptions
from cuebook.model.checks import known_names, whole_number
from cuebook.model.errors import ConfigurationError, InvalidInput
from cuebook.model.ids import new_job_id
from cuebook.model.jobs import DEFAULT_PRIORITY, MAX_PRIORITY
from cuebook.model.steps import Workflow
from cuebook.persistence.connections.callers import is_async_driver, run_awaiting
from cuebook.persistence.connections.database import Database

T = TypeVar("T")
P = ParamSpec("P")
R = TypeVar("R")

WORKFLOW = "cuebook_workflow"  # the option that holds what `book.workflow` adds

_NAMING = frozenset({"actor_name", "queue_name", "priority"})


async def off_the_loop(database: Database, send: Callable[[object], T], session: object) -> T:
    """Return `send(session)`, run in an async session's own transaction, or else on a thread."""
    if session is None and (session := database.ambient.async_connection) is None:
        return await database.in_thread(partial(send, None))
    if is_async_driver(session):
        return await run_awaiting(session, send)
    if "sqlalchemy.ext.asyncio" in sys.modules:  # it needs greenlet, which other hosts may lack
        from sqlalchemy.ext.asyncio import AsyncConnection, AsyncSession, async_scoped_session

        session = session() if isinstance(session, async_scoped_session) else session
        if isinstance(session, AsyncSession | AsyncConnection):
            return await session.run_sync(send)
    raise InvalidInput(
        f"session= takes an AsyncSession or AsyncConnection here, not {type(session).__name__}"
    )


class JobActor(dramatiq.Actor[P, R]):
    """Sends the jobs of a function that `book.actor` or `book.workflow` declared.

    It is a `dramatiq.Actor`, so it also has `send`, `send_with_options` and `message`, and calling
    it runs the function at once. `using` lists the options of a send.
    """

    @classmethod
    def declare(
        cls,
        broker: dramatiq.Broker,
        options: dict[str, Any],
        fn: Callable[P, R],
        workflow: Workflow | None = None,
    ) -> "JobActor[P, R]":
        """Check the options of `book.actor`, and build the actor. This is for the engine's use."""
        if not callable(fn):
            raise ConfigurationError(f"an actor must be a function, not {fn!r}")
        if isgeneratorfunction(fn) or isasyncgenfunction(fn):
            raise ConfigurationError("an actor must not yield: its body would never run")
        known_names("option", options, _NAMING | broker.actor_options, ConfigurationError)
        if workflow is not None:
            options = {**options, WORKFLOW: workflow}
        name = options.get("actor_name") or fn.__name__
        if name in broker.actors:
            raise ConfigurationError(f"an actor named {name!r} exists already; pass actor_name=")
        priority = options.get("priority", DEFAULT_PRIORITY)
        return cls(
            fn,
            broker=broker,
            actor_name=name,
            queue_name=options.get("queue_name", "default"),
            priority=whole_number("priority", priority, minimum=0, maximum=MAX_PRIORITY),
            options={option: value for option, value in options.items() if option not in _NAMING},
        )

    def using(self, **options: Unpack[SendOptions]) -> Sender[P, R]:
        """Return a `Sender` with these options, which a type checker can check.

        It also takes Dramatiq's own, such as `max_retries`. All are checked again at each send.

        Keyword Args:
            session (object): A SQLAlchemy session or connection, or a psycopg or sqlite3
                connection. The job commits or rolls back with its transaction.
            key (str): Is unique for the actor while the job is retained.
            if_exists (str): What to do if a job has the key: `keep` it, which is the default,
                `replace` its arguments and due time, or `update` its arguments.
            revive (bool): Put the key's job back to waiting if it has failed.
            priority (int): From 0 to 1,000, lower first.
            run_at (datetime): When the job is due. It needs a time zone.
            delay (timedelta | float): How long until the job is due. A number is milliseconds.
            expires_at (datetime): When the job is cancelled if it has not started.
            partition (str): The part of the lane whose limits the job shares.
        """
        return Sender(self, options)

    def message_with_options(
        self, *, args: tuple[Any, ...] = (), kwargs: dict[str, Any] | None = None, **options: Any
    ) -> dramatiq.Message[R]:
        """Build a message without storing it.

        Args:
            args: The function's positional arguments.
            kwargs: Its keyword arguments.
            **options: Those of `using`, and of your own middleware. They are checked when it is
                sent.

        Raises:
            InvalidInput: `args` is not a tuple or a list.
        """
        if not isinstance(args, (tuple, list)):  # a string would be split into its letters
            raise InvalidInput(f"args must be a tuple, as in args=(7,), not {type(args).__name__}")
        if "on_success" in options or "on_failure" in options:
            return super().message_with_options(args=args, kwargs=kwargs, **options)
        names = self.queue_name, self.actor_name
        return dramatiq.Message(*names, args, kwargs or {}, options, new_job_id())

    async def asend(self, *args: P.args, **kwargs: P.kwargs) -> dramatiq.Message[R]:
        """Do as `send` does, and block no other task."""
        return await self.asend_with_options(args=args, kwargs=kwargs)

    async def asend_with_options(
        self, *, session: object = None, **options: Any
    ) -> dramatiq.Message[R]:
        """Do as `send_with_options` does, and block no other task.

        Args:
            session: An `AsyncSession` or `AsyncConnection`, whose transaction the job joins.
            **options: `args`, `kwargs`, and the options of `using`.

        Raises:
            InvalidInput: An argument or an option was refused, and nothing was written.
        """
        send = partial(self.send_with_options, **options)
        database = cast(Any, self.broker).ledger.database
        return await off_the_loop(database, lambda own: send(session=own), session)

    def send_many(
        self, messages: Iterable[dramatiq.Message[R]], *, session: object = None
    ) -> list[dramatiq.Message[R]]:
        """Store all of the messages or none, and return each job's message, in the same order.

        Args:
            messages: What `message` or `message_with_options` built.
            session: A session or connection, whose transaction the jobs join.

        Raises:
            InvalidInput: A message was refused, and nothing was stored.
        """
        if not isinstance(messages, Iterable):
            raise InvalidInput(f"send_many takes a list of messages, not {type(messages).__name__}")
        sent = cast(Any, self.broker).enqueue_many(messages, session=session)
        return cast(list[dramatiq.Message[R]], sent)
