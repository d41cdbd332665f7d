import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.runtime.migration import MigrationContext
from alembic.script import ScriptDirectory

import cuebook
from cuebook import Cuebook, SchemaMismatch
from cuebook.persistence.schema import known_head
from cuebook.persistence.tables import metadata
from cuebook.persistence.upkeep import replies  # noqa: F401 - only the web role imports this table
from tests.support.backends import only

pytestmark = only("sqlite", "postgres")


@pytest.mark.filterwarnings("ignore:.*expression-based index")  # only PostgreSQL's is compared
def test_the_migrations_build_the_declared_tables(book):
    with book.engine.connect() as connection:
        options = {"version_table": "cuebook_version", "compare_server_default": False}
        assert (
            compare_metadata(MigrationContext.configure(connection, opts=options), metadata) == []
        )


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


def test_each_of_our_folders_ends_with_the_file_of_its_last_revision(backend, tmp_path):
    folders = {path.parent for path in Path(cuebook.__file__).parent.rglob("1_001_*.py")}
    assert len(folders) == 4
    for folder in folders:
        scripts = ScriptDirectory(tmp_path, version_locations=[folder])
        assert known_head(folder) == scripts.get_current_head()
    (tmp_path / "1_001_a_hosts_own.py").touch()
    assert known_head(tmp_path) is None


def test_a_worker_on_a_ledger_that_is_up_to_date_does_not_import_alembic(book):
    program = (
        "import sys, cuebook; book = cuebook.Cuebook(); book.actor(print)\n"
        "with book.worker(): print('alembic' in sys.modules)"
    )
    book.migrate()
    assert subprocess.check_output([sys.executable, "-c", program], text=True).strip() == "False"
