"""What `notify` stores, and what it refuses."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from sqlalchemy.orm import Session

from cuebook import ConfigurationError, InvalidInput
from cuebook.actors.notifications import InvalidRecipients, Recipient, Status, install, tables
from tests.notifications.support import OMAR, SARA, Host
from tests.support.backends import only


def rows(book, table):
    with book.engine.connect() as connection:
        return connection.execute(table.select()).all()


@only("sqlite", "postgres")
def test_the_migrations_make_the_declared_tables(book):
    Host(book)
    ours = {"include_name": lambda name, kind, _: kind != "table" or name in tables.metadata.tables}
    with book.engine.connect() as connection:
        context = MigrationContext.configure(connection, opts=ours)
        assert compare_metadata(context, tables.metadata) == []
        (check,) = sa.inspect(connection).get_check_constraints("cuebook_deliveries")
    assert set(check["sqltext"].split("'")[1::2]) == set(Status)


def test_a_job_carries_only_its_deliverys_id(sqlite_book):
    host = Host(sqlite_book)
    normal = host.notify()
    urgent = host.notify(Recipient("0500000001"), channel="sms", body="Hi", urgent=True)
    email, sms = host.job(normal), host.job(urgent, channel="sms")
    assert (email.lane, email.priority, email.kwargs) == ("notification-email", 5, {})
    assert (sms.lane, sms.priority) == ("notification-sms", 1)
    assert email.args == [email.key] == [normal.delivery_ids[0]]


def test_the_ids_of_jobs_that_are_sent_together_begin_alike(sqlite_book):
    Host(sqlite_book).notify(
        *(Recipient(f"0500000{n:03}") for n in range(20)), channel="sms", body="Hi"
    )
    ids = {job.id for job in sqlite_book.jobs.list() if job.lane == "notification-sms"}
    assert (len(ids), len({id[:3] for id in ids})) == (20, 1)


@only("sqlite", "postgres")
def test_rows_and_jobs_share_the_callers_transaction(book):
    host = Host(book)
    with Session(book.engine) as session:
        host.notify(session=session)
        session.rollback()
        assert (rows(book, tables.notifications), host.unfinished()) == ([], 0)
        host.notify(session=session)
        session.commit()
    assert (len(rows(book, tables.deliveries)), host.unfinished()) == (1, 1)


@only("sqlite", "postgres")
def test_a_key_adds_only_new_recipients(book):
    host = Host(book)
    first = host.notify(SARA, key="launch")
    again = Recipient("SARA@example.com", variables={"Name": "Sara", "unused": "x"})
    second = host.notify(OMAR, again, OMAR, key="launch")
    assert (second.notification_id, second.added) == (first.notification_id, 1)
    assert second.delivery_ids[1] == first.delivery_ids[0]
    assert second.delivery_ids[0] == second.delivery_ids[2]
    assert host.unfinished() == 2


@only("sqlite", "postgres")
def test_simultaneous_runs_add_nobody_twice(book):
    host = Host(book)
    people = [Recipient(f"p{n}@example.com", variables={"name": n}) for n in range(20)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: host.notify(*people, key="launch"), range(4)))
    assert sorted(result.added for result in results) == [0, 0, 0, 20]
    assert host.unfinished() == 20


@only("sqlite", "postgres")
def test_a_key_keeps_its_text_and_values(book):
    host = Host(book)
    host.notify(key="launch")
    with pytest.raises(InvalidInput, match="'launch' already names a send with a different body"):
        host.notify(OMAR, key="launch", body="Bye")
    renamed = Recipient(SARA.address, variables={"name": "Sarah"})
    with pytest.raises(InvalidRecipients) as refusal:
        host.notify(OMAR, renamed, key="launch")
    assert "different values" in refusal.value.problems[1]
    assert host.unfinished() == 1


def test_bad_recipients_stop_everything_unless_skipped(sqlite_book):
    host = Host(sqlite_book)
    people = [
        SARA,
        Recipient("nobody", variables={"name": "X"}),
        Recipient("lina@example.com"),
        Recipient("noura@example.com", variables={"name": "Noura\r\nBcc: x@example.com"}),
        OMAR,
        Recipient(OMAR.address, variables={"name": "Umar"}),
        Recipient("adam@example.com", variables={"name": object()}),
        "adam@example.com",
    ]
    with pytest.raises(InvalidRecipients) as refusal:
        host.notify(*people, subject="For {{ name }}")
    causes = ["not an email", "undefined", "line break", *["more than once"] * 2, "JSON", "must be"]
    for cause, problem in zip(causes, refusal.value.problems.values(), strict=True):
        assert cause in problem
    assert "@" not in str(refusal.value)
    assert rows(sqlite_book, tables.notifications) == []

    stored = host.notify(*people, subject="For {{ name }}", skip_invalid=True)
    assert (stored.added, list(stored.skipped)) == (1, [1, 2, 3, 4, 5, 6, 7])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"body": "Hello {{ name"}, "body has a template mistake"),
        ({"body": "Hello {{ first name }}"}, "written like {{ first_name }}"),
        ({"body": "{{ name | shout }}"}, "No filter named 'shout'"),
        ({"subject": "{{ nmae }}"}, "unknown variable nmae: did you mean name"),
        ({"body": "Hello {name}"}, "write {{ name }}"),
        ({"subject": "Two\nlines"}, "subject has a line break"),
        ({"subject": ""}, "subject is empty"),
        ({"body": " "}, "body is empty"),
        ({"body": "a\0b"}, "NUL"),
        ({"channel": "fax"}, "email or sms"),
        ({"category": "promo"}, "unknown category 'promo'"),
        ({"key": ""}, "key is empty"),
    ],
)
def test_mistakes_are_refused_before_anything_is_stored(sqlite_book, options, cause):
    with pytest.raises(InvalidInput, match=cause):
        Host(sqlite_book).notify(**options)
    assert rows(sqlite_book, tables.notifications) == []


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        ("{{ name }}" + "x" * 1597, "the SMS has 1,601 characters"),
        ("{{ name.__class__ }}", "unsafe"),
        ("{{ name.title }}", "a method is printed"),
        ("{{ name + 1 }}", "TypeError"),
    ],
)
def test_each_message_is_rendered_in_advance(sqlite_book, body, cause):
    person = Recipient("0500000001", variables={"name": "Sara"})
    with pytest.raises(InvalidRecipients) as refusal:
        Host(sqlite_book).notify(person, channel="sms", body=body)
    assert cause in refusal.value.problems[0]


def test_only_the_values_that_the_text_uses_are_stored(sqlite_book):
    person = Recipient(SARA.address, variables={"First Name": "Sara", "salary": "1"})
    Host(sqlite_book).notify(person, body="{{ first_name }} {{ title | default('') }}")
    assert rows(sqlite_book, tables.deliveries)[0].variables == {"first_name": "Sara"}


def test_a_send_that_nothing_would_await_is_refused(sqlite_book):
    async def send(channel, message): ...

    with pytest.raises(ConfigurationError, match="send must not be async"):
        install(sqlite_book, send=send)
