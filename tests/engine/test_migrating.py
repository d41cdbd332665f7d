"""Migrations beside a running system, and beside each other."""

import subprocess
import sys
import textwrap
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

import psycopg
import pytest
import sqlalchemy as sa
from alembic import command
from alembic.script import ScriptDirectory

from cuebook import Cuebook
from cuebook.actors import commerce, credentials, notifications
from cuebook.persistence import migrating
from tests.support.backends import only
from tests.support.servers import PgBouncer
from tests.support.waiting import eventually

INDEX = "build_index('notes_text', 'notes', ['text'], where=\"text LIKE 'a%'\", unique=True)"
WAITS = "the migration waits for another session"


class Package:
    """An application with a table of notes, and revisions that a test writes."""

    def __init__(self, folder, url):
        self.folder, self.url, self.steps = folder, url, 0
        self.exits, self.limits = ExitStack(), set()
        (folder / "revisions").mkdir()
        (folder / "app.py").write_text(
            "from cuebook import Cuebook\n"
            "book = Cuebook()\n"
            "book.add_package('notes', object(), migrations='revisions')\n"
        )
        self.revise("op.create_table('notes', sa.Column('text', sa.Text))")

    def revise(self, code):
        earlier = f"1_{self.steps:03}" if self.steps else None
        self.steps += 1
        (self.folder / "revisions" / f"{self.steps}.py").write_text(
            "import sqlalchemy as sa\nfrom alembic import op\n"
            "from cuebook import build_index\n"
            f"revision, down_revision = '1_{self.steps:03}', {earlier!r}\n"
            f"def upgrade():\n{textwrap.indent(textwrap.dedent(code), '    ')}\n"
        )

    def book(self, url=None):
        book = self.exits.enter_context(closing(Cuebook(url or self.url)))
        book.add_package("notes", self, migrations=self.folder / "revisions")
        return book

    def migrate_in_thread(self, url=None):
        return self.exits.enter_context(ThreadPoolExecutor()).submit(self.book(url).migrate)

    def migrate_in_process(self):
        with (self.folder / "log").open("w") as log:
            arguments = [sys.executable, "-m", "cuebook", "migrate", "app"]
            process = subprocess.Popen(arguments, cwd=self.folder, stderr=log)
        self.exits.enter_context(process)
        self.exits.callback(process.kill)
        return process

    def connect(self, **options):
        """A session of the test's own, which is free of the limits that `set` has given."""
        unlimited = " ".join(f"-c {name}=0" for name in self.limits)
        return psycopg.connect(self.url, options=unlimited, **options)

    def sql(self, statement):
        with self.connect(autocommit=True) as connection:
            cursor = connection.execute(statement)
            return [row[0] for row in cursor] if cursor.description else None

    def set(self, **settings):
        self.limits |= {name for name in settings if name.endswith("_timeout")}
        for name, value in settings.items():
            self.sql(f"ALTER DATABASE {self.url.rpartition('/')[2]} SET {name} = '{value}'")

    def reader(self):
        """A session that holds a snapshot and has read the notes, as pg_dump would."""
        reader = self.connect(application_name="report")
        reader.execute(
            "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 'private' FROM notes"
        )
        return closing(reader)

    def waiting(self, event, seconds=0):
        """The sessions that wait for that kind of lock, in a statement at least that old."""
        return self.sql(
            f"SELECT pid FROM pg_stat_activity WHERE wait_event = '{event}'"
            f" AND datname = current_database() AND now() - query_start >= '{seconds} s'"
        )

    def valid_indexes(self):
        return self.sql("SELECT indisvalid FROM pg_index WHERE indrelid = 'notes'::regclass")


@pytest.fixture
def package(backend, book, tmp_path, monkeypatch):
    monkeypatch.setattr(migrating, "PAUSES", (0.05,))
    package = Package(tmp_path, backend.database_url)
    with package.exits:
        package.book().migrate()
        yield package


@only("postgres")
def test_a_migration_that_waits_lets_writes_by_and_says_for_whom(package):
    package.revise("op.add_column('notes', sa.Column('more', sa.Text))")
    with package.reader() as reader:
        process = package.migrate_in_process()
        eventually(lambda: package.waiting("relation"))
        package.sql("SET lock_timeout = '20s'; INSERT INTO notes VALUES ('a')")
        said = eventually((package.folder / "log").read_text)
        for part in WAITS, reader.info.backend_pid, "postgres", "report", "transaction_seconds":
            assert str(part) in said
        assert "private" not in said
        assert process.poll() is None
    assert process.wait(60) == 0
    assert package.sql("SELECT more FROM notes") == [None]


@only("postgres")
def test_a_migration_does_not_say_that_it_waits_for_itself(package, caplog):
    """An index build waits for every older snapshot, even that of the query for its blockers."""
    package.revise(INDEX)
    blocked = []

    def block_the_build(connection, statement, *_):
        if statement is migrating._HOLDERS and not writer.closed:
            connection.exec_driver_sql("DECLARE snapshot CURSOR FOR SELECT FROM pg_class")
            writer.close()
            pid = connection.exec_driver_sql("SELECT pg_backend_pid()").scalar()
            waiters = f"SELECT pid FROM pg_stat_activity WHERE {pid} = ANY(pg_blocking_pids(pid))"
            blocked.extend(eventually(lambda: package.sql(waiters)))

    sa.event.listen(sa.Engine, "before_execute", block_the_build)
    package.exits.callback(sa.event.remove, sa.Engine, "before_execute", block_the_build)
    with closing(package.connect()) as writer:
        writer.execute("INSERT INTO notes VALUES ('a')")  # the build waits until this is closed
        package.migrate_in_thread().result(60)
    assert blocked
    assert WAITS not in caplog.text


@only("postgres")
@pytest.mark.parametrize("pooled", [False, True])
def test_migrations_take_turns_whatever_the_servers_settings(package, postgres, pooled, caplog):
    package.set(
        default_transaction_isolation="serializable",
        statement_timeout="1s",
        lock_timeout="1s",
        idle_in_transaction_session_timeout="1s",
        **({} if pooled or postgres.version < 14 else {"idle_session_timeout": "1s"}),
    )
    package.revise("op.execute(\"INSERT INTO notes SELECT 'a' FROM pg_sleep(1.1)\")")
    package.revise(INDEX)
    url = package.exits.enter_context(PgBouncer(package.url, 3)).url if pooled else package.url
    with package.reader() as reader:
        migrations = [package.migrate_in_thread(url) for _ in range(2)]
        eventually(lambda: package.waiting("advisory") and package.waiting("virtualxid", 1.1))
        eventually(lambda: f"{WAITS} holder_pid={reader.info.backend_pid}" in caplog.text)
        package.sql("INSERT INTO notes VALUES ('b')")
    assert [migration.result(60) for migration in migrations] == [None, None]
    assert package.sql("SELECT text FROM notes") == ["a", "b"]
    assert package.valid_indexes() == [True]
    assert statement_timeouts(url) == {"1s"}


def statement_timeouts(url):
    """What three sessions at once are given, which is all that the tests' poolers have."""
    with ExitStack() as stack:
        sessions = (stack.enter_context(closing(psycopg.connect(url))) for _ in range(3))
        return {session.execute("SHOW statement_timeout").fetchone()[0] for session in sessions}


@only("postgres")
def test_a_build_that_fails_leaves_no_setting_in_a_pooler_and_is_done_again(package, caplog):
    package.set(statement_timeout="1min")
    package.sql("INSERT INTO notes VALUES ('a'), ('a'), ('b'), ('b')")
    package.revise(INDEX)
    with PgBouncer(package.url, 3) as pooler:
        with pytest.raises(sa.exc.IntegrityError, match="notes_text"):
            package.book(pooler.url).migrate()
        assert statement_timeouts(pooler.url) == {"1min"}
        assert package.valid_indexes() == [False]
        package.sql("DELETE FROM notes WHERE text = 'a'")
        package.book(pooler.url).migrate()
    assert package.valid_indexes() == [True]


@only("postgres")
def test_the_build_of_a_killed_migration_is_waited_for_and_kept(package):
    package.revise(INDEX)
    with package.reader():
        killed = package.migrate_in_process()
        eventually(lambda: package.waiting("virtualxid"))
        built = package.sql("SELECT 'notes_text'::regclass::oid")
        migration = package.migrate_in_thread()
        eventually(lambda: package.waiting("advisory"))
        killed.kill()
        eventually(lambda: package.waiting("relation"))
    migration.result(60)
    assert package.valid_indexes() == [True]
    assert package.sql("SELECT 'notes_text'::regclass::oid") == built


@only("sqlite", "postgres")
def test_a_revision_may_leave_its_transaction(package, backend):
    package.revise(f"""
        with op.get_context().autocommit_block():
            op.execute({"VACUUM notes" if backend.name == "postgres" else "ANALYZE notes"!r})
        {INDEX}
    """)
    book = package.book()
    book.migrate()
    assert [index["name"] for index in sa.inspect(book.engine).get_indexes("notes")] == [
        "notes_text"
    ]


@only("sqlite")
def test_sqlite_builds_an_index_inside_a_callers_transaction(package):
    package.revise(f"with op.get_context().autocommit_block(): {INDEX}")
    actor = package.book().actor(print)
    engine = sa.create_engine(package.url)
    package.exits.callback(engine.dispose)
    with engine.connect() as connection:
        connection.exec_driver_sql("INSERT INTO notes VALUES ('a')")
        actor.send_with_options(session=connection)
        assert sa.inspect(connection).has_index("notes", "notes_text")
        connection.rollback()
        assert not sa.inspect(connection).has_index("notes", "notes_text")
        assert connection.exec_driver_sql("SELECT * FROM notes").all() == []


RELEASED = {
    "cuebook_version": "1_006",
    "cuebook_version_notifications": "1_002",
    "cuebook_version_commerce": "1_001",
    "cuebook_version_credentials": "1_001",
    "cuebook_version_notes": "1_001",
}
# However a blocking build is spelt, it takes this lock on its table.
FORBID_BLOCKING_BUILDS = """
    CREATE TABLE existing (relation oid);
    CREATE FUNCTION forbid() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN
        IF EXISTS (SELECT FROM pg_locks JOIN existing USING (relation)
                   WHERE pid = pg_backend_pid() AND mode = 'ShareLock')
        THEN RAISE 'this blocks writes to a table that exists: use build_index'; END IF;
    END $$;
    CREATE EVENT TRIGGER forbid ON ddl_command_end EXECUTE FUNCTION forbid()
"""


def check_unreleased_revisions(package):
    """Run each, with blocking builds forbidden. One that commits midway is run twice."""
    book = package.book()
    for ready in notifications, commerce, credentials:
        ready.install(book)
    schema = book.broker.ledger.database._schema
    package.sql(f"DROP SCHEMA public CASCADE; CREATE SCHEMA public; {FORBID_BLOCKING_BUILDS}")
    with book.engine.connect() as connection:
        commits = []
        sa.event.listen(connection, "commit", commits.append)
        for table in schema._folders:
            config = schema._config(table, connection)
            for script in reversed(list(ScriptDirectory.from_config(config).walk_revisions())):
                package.sql("TRUNCATE existing")
                if script.revision > RELEASED.get(table, ""):
                    package.sql("INSERT INTO existing SELECT relid FROM pg_stat_user_tables")
                commits.clear()
                command.upgrade(config, script.revision)
                if script.down_revision and len(commits) > 1:
                    package.sql(f"UPDATE {table} SET version_num = '{script.down_revision}'")
                    command.upgrade(config, script.revision)


@only("postgres")
def test_no_new_revision_blocks_writes_to_build_an_index(package):
    package.revise(INDEX)
    package.revise("op.create_table('new', sa.Column('id', sa.Text, index=True))")
    check_unreleased_revisions(package)
    assert package.valid_indexes() == [True]


@only("postgres")
@pytest.mark.parametrize(
    ("code", "complaint"),
    [
        ("op.create_index('i', 'notes', ['text'])", "use build_index"),
        ("op.create_unique_constraint('i', 'notes', ['text'])", "use build_index"),
        (f"op.add_column('notes', sa.Column('more', sa.Text)); {INDEX}", "already exists"),
    ],
)
def test_the_check_of_new_revisions_finds_bad_ones(package, code, complaint):
    package.revise(code)
    with pytest.raises(sa.exc.DBAPIError, match=complaint):
        check_unreleased_revisions(package)


@only("postgres")
def test_a_revision_that_refers_to_a_table_and_alters_it_deadlocks_with_no_writer(
    package, monkeypatch
):
    monkeypatch.setattr(migrating, "LOCK_TIMEOUT_MS", 60_000)
    package.sql("ALTER TABLE notes ADD PRIMARY KEY (text)")
    package.revise("""
        op.create_table('tags', sa.Column('note', sa.Text, sa.ForeignKey('notes.text')))
        op.add_column('notes', sa.Column('author', sa.Text))
    """)
    with package.connect() as writer:
        writer.execute("SELECT FROM notes FOR UPDATE")
        migration = package.migrate_in_thread()
        eventually(lambda: package.waiting("relation"))
        writer.execute("SET LOCAL lock_timeout = 1; UPDATE notes SET text = text")
    migration.result()
