from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest
import sqlalchemy as sa
from alembic import command
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext

from cuebook import Cuebook, SchemaMismatch
from cuebook.persistence import replies  # noqa: F401 - only the web role imports this table
from cuebook.persistence.tables import metadata
from tests.support.backends import only
from tests.support.waiting import eventually

pytestmark = only("sqlite", "postgres")


def test_the_migrations_build_the_declared_tables(book):
    with book.engine.connect() as connection:
        options = {"version_table": "cuebook_version", "compare_server_default": False}
        assert (
            compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        )


def test_a_ledger_from_before_flow_control_opens_whole(backend):
    with closing(Cuebook()) as book:
        database, ran = book.broker.ledger.database, []
        with database._maintenance.begin() as connection:
            command.upgrade(database._schema._config("cuebook_version", connection), "1_004")
            connection.exec_driver_sql("INSERT INTO cuebook_lanes VALUES ('old', true, '1/60')")
            connection.exec_driver_sql(
                "INSERT INTO cuebook_jobs"
                " (id, lane, actor, key, priority, watched, run_at, created_at, changed_at,"
                " payload) VALUES ('j', 'default', 'note', 'k', 5, false, 1, 1, 1,"
                """ '{"args":[1e+20],"kwargs":{},"options":{},"sent":1}')"""
            )
        book.migrate()
        book.lane("old")
        book.actor(lambda n: ran.append(n), actor_name="note")
        with book.worker():
            eventually(lambda: book.jobs.find("note", "k").state == "completed")
        assert (ran, book.lanes.is_paused("old")) == ([1e20], True)


def test_several_may_migrate_at_once(backend):
    def migrate(_):
        with closing(Cuebook()) as book:
            book.migrate()
            return book.counts("default")["waiting"]

    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(migrate, range(4))) == [0] * 4


def test_only_sqlite_migrates_itself(backend, tmp_path):
    with closing(Cuebook()) as book:
        actor = book.actor(print)
        assert not (tmp_path / "ledger.db").exists()
        if backend.name == "sqlite":
            assert book.jobs.get(actor.send().message_id)
            return
        for use in actor.send, book.worker().start, book.jobs.list:
            with pytest.raises(SchemaMismatch, match="cuebook migrate"):
                use()


def test_a_newer_schema_is_accepted_within_its_generation(book):
    book.actor(print)

    def boot_at(revision):
        with book.engine.begin() as connection:
            connection.execute(sa.text(f"UPDATE cuebook_version SET version_num = '{revision}'"))
        book.migrate()
        return book.worker().start().stop()

    assert boot_at("1_999")
    with pytest.raises(SchemaMismatch, match="2_001"):
        boot_at("2_001")
