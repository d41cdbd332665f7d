import enum
import os
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from itertools import pairwise
from types import SimpleNamespace
from typing import Annotated

import dramatiq
import pytest
import sqlalchemy as sa
from pydantic import PlainSerializer
from sqlalchemy.orm import Session

from cuebook import InvalidInput, Permanent, Retry
from cuebook.persistence.jobs import inserting, sending
from cuebook.persistence.payloads import Codec
from tests.support.backends import only
from tests.support.waiting import outcomes, reaches


@pytest.fixture
def actor(book):
    return book.actor(lambda *args, **kwargs: None, actor_name="actor")


def test_a_key_is_unique_for_its_actor(book, actor):
    other = book.actor(lambda: None, actor_name="other")
    first = actor.send_with_options(args=(1,), key="k")
    again = actor.send_with_options(args=(2,), key="k")
    assert (again.message_id, again.args) == (first.message_id, (1,))
    assert other.send_with_options(key="k").message_id != first.message_id
    assert book.jobs.find(actor, "k").id == book.jobs.find("actor", "k").id == first.message_id
    assert book.jobs.find(actor, "absent") is book.jobs.get("absent") is None


def test_concurrent_sends_of_one_key_make_one_job(book, actor):
    with ThreadPoolExecutor(8) as pool:
        ids = set(pool.map(lambda _: actor.send_with_options(key="k").message_id, range(40)))
    assert len(ids) == book.counts("default")["waiting"] == 1


def test_send_many_answers_each_message_with_its_job(book, actor):
    earlier = actor.send_with_options(key="0")
    sent = actor.send_many(actor.message_with_options(key=str(n % 1200)) for n in range(2400))
    ids = [message.message_id for message in sent]
    assert ids[0] == earlier.message_id
    assert ids[:1200] == ids[1200:]
    assert book.counts("default")["waiting"] == len(set(ids)) == 1200
    assert actor.send_many([]) == []


@pytest.mark.parametrize("good", [5, 1500, 2500])
@pytest.mark.parametrize(("bad", "why"), [({1}, "of type set"), (float("nan"), "is NaN")])
def test_one_bad_message_stores_none_of_a_batch(book, actor, good, bad, why):
    messages = [*(actor.message() for _ in range(good)), actor.message(bad)]
    with pytest.raises(InvalidInput, match=why):
        actor.send_many(messages)
    with book.transaction() as connection, pytest.raises(InvalidInput, match=why):
        actor.send_many(messages, session=connection)  # which goes on to commit
    assert book.jobs.list() == []
    assert len(actor.send_many(messages[:-1])) == book.counts("default")["waiting"] == good


@only("postgres")
def test_a_slow_encoder_does_not_leave_a_large_batch_s_transaction_idle(book, actor, monkeypatch):
    """The server would end it after 10 s."""
    encode, run, now, sent_at = Codec.encode_message, inserting.run_together, [0], [0]

    def encode_slowly(*arguments, **options):
        now[0] += 0.011
        return encode(*arguments, **options)

    monkeypatch.setattr(Codec, "encode_message", encode_slowly)
    monkeypatch.setattr(inserting, "time", SimpleNamespace(monotonic=lambda: now[0]))
    monkeypatch.setattr(inserting, "run_together", lambda *a: sent_at.append(now[0]) or run(*a))
    actor.send_many([actor.message() for _ in range(1001)])
    assert book.counts("default")["waiting"] == 1001
    assert max(later - earlier for earlier, later in pairwise(sent_at)) < 2


@only("postgres")
def test_a_large_batch_in_a_transaction_is_encoded_during_its_insert(book, actor, monkeypatch):
    encode, pipelined = Codec.encode_message, []

    def note_and_encode(*arguments, **options):
        pipelined.append(bool(connection.connection.driver_connection.pgconn.pipeline_status))
        return encode(*arguments, **options)

    monkeypatch.setattr(Codec, "encode_message", note_and_encode)
    monkeypatch.setattr(inserting, "time", SimpleNamespace(monotonic=lambda: 0))
    with book.transaction() as connection:
        actor.send_many([actor.message(n, to="x") for n in range(2100)])
    assert pipelined == [False] * 1000 + [True] * 1100
    assert book.counts("default")["waiting"] == 2100


@only("postgres")
@pytest.mark.parametrize("through", ["encoder", "args", "kwargs"])
def test_a_refused_batch_keeps_what_the_host_wrote_while_it_was_encoded(book, through, monkeypatch):
    """An ORM flushes its session when a serializer reads an expired attribute."""

    def write(value):
        connection.exec_driver_sql("CREATE TABLE IF NOT EXISTS written ()")
        return value

    class Encoder(dramatiq.JSONEncoder):
        def encode(self, data):
            return super().encode(write(data))

    @book.actor
    def pay(amount: Annotated[Decimal, PlainSerializer(write)]): ...

    if through == "encoder":
        monkeypatch.setattr(dramatiq, "get_encoder", Encoder)
    first = {
        "encoder": pay.message(1),
        "args": pay.message(Decimal(1)),
        "kwargs": pay.message(amount=Decimal(1)),
    }[through]
    messages = [first, *(pay.message(n) for n in range(1000)), pay.message("x" * 2**21)]
    with book.transaction() as connection, pytest.raises(InvalidInput, match="too large"):
        pay.send_many(messages)
    assert sa.inspect(book.engine).has_table("written")
    assert book.jobs.list() == []


@only("postgres")
@pytest.mark.parametrize("refused", [0, 1500, 2099])
def test_a_large_batch_that_the_database_refuses_raises_and_stores_none(book, actor, refused):
    with book.transaction() as connection:
        connection.exec_driver_sql("ALTER TABLE cuebook_jobs ADD CHECK (priority <> 77)")
    messages = [actor.message() for _ in range(2100)]
    messages[refused] = actor.message_with_options(priority=77)
    with book.transaction():
        before = actor.send()
        with pytest.raises(sa.exc.IntegrityError):
            actor.send_many(messages)
    assert [job.id for job in book.jobs.list()] == [before.message_id]


@only("postgres")
@pytest.mark.parametrize("as_driver", [False, True])
def test_the_host_s_savepoint_rolls_back_around_a_refused_batch(book, actor, as_driver):
    messages = [*(actor.message(n) for n in range(1001)), actor.message(float("nan"))]
    with book.transaction() as connection, connection.begin_nested() as savepoint:
        connection.exec_driver_sql("CREATE TABLE written ()")
        session = connection.connection.driver_connection if as_driver else connection
        with pytest.raises(InvalidInput):
            actor.send_many(messages, session=session)
        savepoint.rollback()
    assert not sa.inspect(book.engine).has_table("written")


@only("postgres")
def test_a_large_batch_is_stored_through_a_connection_that_autocommits(book, actor):
    with book.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        actor.send_many([actor.message() for _ in range(1001)], session=connection)
    assert book.counts("default")["waiting"] == 1001


def test_a_large_batch_passes_over_the_messages_that_were_sent_before(book, actor):
    messages = [actor.message(n) for n in range(2500)]
    actor.send_many(messages[2200:2201])
    assert actor.send_many(messages) == actor.send_many(messages) == messages
    with book.transaction() as connection:
        actor.send_many(messages, session=connection)
        ids = connection.exec_driver_sql("SELECT id FROM cuebook_jobs ORDER BY number").scalars()
        assert list(ids) == [m.message_id for m in [messages.pop(2200), *messages]]


def test_revive_restarts_only_a_failed_job(book):
    broken = [True]

    @book.actor(retry=Retry(attempts=1))
    def fragile():
        if broken:
            raise Permanent("broken")

    with book.worker():
        first = fragile.send_with_options(key="k")
        reaches(book, first, "failed")
        assert book.jobs.get(fragile.send_with_options(key="k").message_id).state == "failed"
        broken.clear()
        assert fragile.send_with_options(key="k", revive=True).message_id == first.message_id
        record = reaches(book, first, "completed")
        assert (record.attempts, outcomes(record)) == (1, ["error", "completed"])
        fragile.send_with_options(key="k", revive=True)
        assert book.jobs.get(first.message_id) == record


@pytest.mark.parametrize("kind", ["session", "connection", "own engine"])
def test_a_job_commits_or_rolls_back_with_the_callers_rows(book, backend, actor, notes, kind):
    own = sa.create_engine(backend.database_url, poolclass=sa.NullPool)
    opened = {"session": Session(book.engine), "own engine": Session(own)}
    with opened.get(kind) or book.engine.connect() as session, book.worker():
        notes.add(session, "dropped")
        dropped = actor.send_with_options(session=session)
        session.rollback()
        notes.add(session, "kept")
        with session.begin_nested() as savepoint:
            undone = actor.send_with_options(session=session)
            savepoint.rollback()
        (kept,) = actor.send_many([actor.message()], session=session)
        assert book.jobs.get(kept.message_id) is None
        session.commit()
        reaches(book, kept, "completed")
    assert book.jobs.get(dropped.message_id) is book.jobs.get(undone.message_id) is None
    assert notes.all() == ["kept"]


def test_a_savepoint_that_opens_a_transaction_is_rolled_back_with_it(book, actor):
    with Session(book.engine) as session:
        with session.begin_nested():
            actor.send_with_options(session=session)
        session.rollback()
    assert book.jobs.list() == []


def nested(depth):
    value = []
    for _ in range(depth):
        value = [value]
    return value


def exploding():
    value = ["x"]
    for _ in range(50):
        value = [value, value]
    return value


Colour = enum.IntEnum("Colour", "RED")
LOOP = []
LOOP.append(LOOP)
REFUSED = [
    ({"args": (Decimal(1),)}, r"args\[0\] is of type Decimal"),
    ({"kwargs": {"when": datetime.now(UTC)}}, r"kwargs\['when'\] is of type datetime"),
    ({"args": (b"x",)}, "bytes"),
    ({"args": (Colour.RED,)}, "Colour"),
    ({"args": ({1: 2},)}, "key of type int"),
    ({"args": (float("nan"),)}, "NaN"),
    ({"args": (10**5000,)}, "too many digits"),
    ({"args": ("\ud800",)}, "surrogate"),
    ({"args": ("é" * 600_000,)}, "1 MiB"),
    ({"args": ("x" * 600_000,), "kwargs": {"y": "y" * 600_000}}, "1 MiB"),
    ({"args": (exploding(),)}, "1 MiB"),
    ({"args": (nested(5000),)}, "nested more than 64"),
    ({"args": (LOOP,)}, "contains itself"),
    ({"args": "abc"}, "args must be a tuple"),
    ({"prioirty": 1}, "did you mean 'priority'"),
    ({"retry": Retry()}, "set on the actor or its lane"),
    ({"priority": 1001}, "0 to 1000"),
    ({"key": 7}, "key must be a string"),
    ({"key": "a\0"}, "NUL"),
    ({"key": "k" * 513}, "512"),
    ({"revive": True}, "needs a key"),
    ({"run_at": datetime(2030, 1, 1)}, "time zone"),  # noqa: DTZ001
    ({"run_at": datetime.now(UTC), "delay": 5}, "not both"),
    ({"delay": "5"}, "milliseconds"),
    ({"delay": timedelta(days=-1)}, "between 0"),
]


def test_bad_input_is_refused_and_leaves_the_transaction_usable(book, actor, notes):
    with book.engine.begin() as connection:
        for options, reason in REFUSED:
            with pytest.raises(InvalidInput, match=reason):
                actor.send_with_options(session=connection, **options)
        notes.add(connection, "still fine")
    assert (notes.all(), book.jobs.list()) == (["still fine"], [])


def test_arguments_at_the_limits_come_back_unchanged(book, actor):
    args = [nested(62), "x" * 1_000_000, 2**80, 1e20, -0.5, {"b": 1, "a": None}, "\\u0000'%s:x"]
    key = "😀" * 512
    (bulk, _) = actor.send_many([actor.message(*args), actor.message()])
    for message in actor.send_with_options(args=args, key=key), bulk:
        assert repr(book.jobs.get(message.message_id).args) == repr(args)
    assert book.jobs.find(actor, key).key == key


def test_a_session_on_another_database_is_refused(actor, tmp_path):
    elsewhere = sa.create_engine(f"sqlite:///{tmp_path}/other.db", poolclass=sa.NullPool)
    with elsewhere.connect() as connection, pytest.raises(InvalidInput, match="own database"):
        actor.send_with_options(session=connection)
    with pytest.raises(InvalidInput, match="Session or Connection, not Engine"):
        actor.send_with_options(session=elsewhere)


def test_counts_tell_waiting_from_delayed_and_prioritized(book, actor):
    for options in {}, {"priority": 1}, {"priority": 1, "delay": 60_000}:
        actor.send_with_options(**options)
    counts = book.counts("default")
    assert (counts.pop("waiting"), counts.pop("delayed"), counts.pop("prioritized")) == (2, 1, 1)
    assert counts == dict.fromkeys(["active", "held", "completed", "failed", "cancelled"], 0)


@only("postgres", "postgres+redis")
@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_sends_on_connections_of_its_own(book, actor):
    actor.send()
    if (child := os.fork()) == 0:
        try:
            for _ in range(100):
                actor.send()
        finally:
            os._exit(0)
    for _ in range(100):
        actor.send()
    os.waitpid(child, 0)
    assert book.counts("default")["waiting"] == 201


@only("postgres")
def test_a_send_just_after_its_connection_was_ended_is_stored_once(book, actor, monkeypatch):
    monkeypatch.setattr("cuebook.persistence.connections.pool._KEEP", 3600)
    monkeypatch.setattr(sending, "time", SimpleNamespace(monotonic=lambda: 0))  # all is quick
    actor.send()
    with book.transaction() as connection:
        connection.exec_driver_sql(
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity"
            " WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )
    actor.send()
    assert book.counts("default")["waiting"] == 2


def test_messages_that_share_one_dict_of_options_keep_their_own_keys(sqlite_book):
    actor, options = sqlite_book.actor(print), {}

    def messages():
        for key in "abc":
            options["key"] = key
            yield dramatiq.Message(actor.queue_name, actor.actor_name, (), {}, options)

    actor.send_many(messages())
    assert sorted(job.key for job in sqlite_book.jobs.list()) == list("abc")
