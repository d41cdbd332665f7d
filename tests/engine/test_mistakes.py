"""Slips that would otherwise lose a job or a call without a word."""

import logging

import dramatiq
import pytest
import sqlalchemy as sa

from cuebook import ConfigurationError, InvalidInput, Retry, current_job
from tests.support.backends import only
from tests.support.waiting import reaches


@only("postgres")
def test_a_session_must_be_on_the_ledgers_database_under_whatever_url(book, backend, postgres):
    actor = book.actor(lambda: None)
    other = sa.create_engine(postgres.create_database(), poolclass=sa.NullPool)
    with other.begin() as connection:
        with pytest.raises(InvalidInput, match="ledger's own database"):
            actor.send_with_options(session=connection)
        assert connection.scalar(sa.select(1)) == 1
    alias = sa.create_engine(f"{backend.database_url}?application_name=x", poolclass=sa.NullPool)
    with alias.begin() as connection:
        message = actor.send_with_options(session=connection)
    assert book.jobs.get(message.message_id).state == "waiting"


async def charge(reference):
    pass


@pytest.mark.parametrize("call", [charge, lambda reference: charge(reference)])
def test_a_call_that_nothing_awaits_has_not_happened(sqlite_book, call):
    actor = sqlite_book.actor(lambda: current_job().effect("pay", call), retry=Retry(attempts=1))
    with sqlite_book.worker():
        record = reaches(sqlite_book, actor.send(), "failed")
    assert {effect.state for effect in record.effects.values()} <= {"not_happened"}


def test_a_lookup_that_says_false_is_not_taken_for_a_result(sqlite_book):
    @sqlite_book.actor(retry=Retry(attempts=2, backoff=0))
    def pay():
        current_job().effect("pay", lambda _: 1 / 0, lambda _: False, settle_after=0)

    with sqlite_book.worker():
        record = reaches(sqlite_book, pay.send(), "held")
    assert (record.effects["pay"].state, record.effects["pay"].calls) == ("unknown", 1)


def test_an_actor_that_yields_is_refused(sqlite_book):
    with pytest.raises(ConfigurationError, match="yield"):
        sqlite_book.actor(lambda: (yield))


def test_send_many_wants_a_list(sqlite_book):
    actor = sqlite_book.actor(lambda: None)
    with pytest.raises(InvalidInput, match="a list of messages"):
        actor.send_many(actor.message())


def test_dramatiqs_rate_limit_error_is_not_quoted_in_logs(sqlite_book, caplog):
    @sqlite_book.actor(retry=Retry(attempts=1))
    def limited():
        raise dramatiq.RateLimitExceeded("a@example.com")

    with caplog.at_level(logging.DEBUG), sqlite_book.worker():
        reaches(sqlite_book, limited.send(), "failed")
    assert "job failed" in caplog.text
    assert "example.com" not in caplog.text


def test_a_schedule_wants_an_actor(sqlite_book):
    with pytest.raises(ConfigurationError, match="an actor of this book, not None"):
        sqlite_book.schedule("digest", None, every=5)


def test_an_effects_before_must_be_a_function(sqlite_book):
    @sqlite_book.actor(retry=Retry(attempts=1))
    def pay():
        current_job().effect("pay", str, before=5)

    with sqlite_book.worker():
        record = reaches(sqlite_book, pay.send(), "failed")
    assert record.error.startswith("InvalidInput: an effect's `before`")
    assert not record.effects


def test_a_packages_migrations_must_be_a_folder_which_may_be_empty(sqlite_book, tmp_path):
    folder = tmp_path / "revisions"
    with pytest.raises(ConfigurationError, match="are not a folder"):
        sqlite_book.add_package("notes", object(), migrations=folder)
    folder.mkdir()
    sqlite_book.add_package("notes", object(), migrations=folder)
    sqlite_book.migrate()
    actor = sqlite_book.actor(lambda: None)
    with sqlite_book.worker():
        reaches(sqlite_book, actor.send(), "completed")
