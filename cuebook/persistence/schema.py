"""Runs Alembic's migrations: the engine's and each package's, with a version table for each.

A revision is named `<generation>_<step>`. Within a generation a step only adds, or replaces
an index, so older code runs on a newer schema and a deploy can be rolled back.
"""

import io
import threading
from pathlib import Path
from typing import TYPE_CHECKING

import sqlalchemy as sa

from cuebook.model.errors import SchemaMismatch
from cuebook.persistence.connections.qualifying import PREFIX, qualify, schema_of

if TYPE_CHECKING:
    from alembic.config import Config

_PACKAGE = Path(__file__).parents[1]
_FOLDER = Path(__file__).parent / "migrations"
_SEEDED = ("cuebook_ledger", "cuebook_link_key")  # the tables to which a migration adds a row
_alembic_lock = threading.Lock()  # Alembic's `op` and `context` are global


class Schema:
    """Knows the folders of migrations, and compares a database with them."""

    def __init__(self) -> None:
        self._folders = {"cuebook_version": _FOLDER / "versions"}

    def add(self, package: str, folder: Path) -> None:
        """Add a package's folder of revisions."""
        self._folders[f"cuebook_version_{package}"] = folder

    def migrate(self, connection: sa.Connection) -> None:
        """Upgrade: on SQLite within the connection's transaction, else a revision at a time.

        The caller keeps other migrations out.
        """
        from alembic import command  # slow to import, and most producers never need it

        if (creation := _missing_schema(connection)) is not None:
            connection.execute(creation)
        for table in self.behind(connection):
            if connection.dialect.name == "postgresql":
                connection.commit()  # Alembic commits only transactions that it began
            with _alembic_lock:
                command.upgrade(self._config(table, connection), "head")

    def sql(self, connection: sa.Connection) -> str:
        """Return a script that does what `migrate` would, and is empty if that is nothing."""
        from alembic import command

        script = io.StringIO()
        if (creation := _missing_schema(connection)) is not None:
            script.write(f"{creation.compile(connection)};\n\n")
        for table in self.behind(connection):
            config = self._config(table, connection)
            config.output_buffer = script
            config.attributes.update(
                connection=None,
                dialect_name=connection.dialect.name,
                dialect_opts={"paramstyle": "named"},  # or each % would be doubled
                literal_binds=True,
                transactional_ddl=True,
            )
            with _alembic_lock:
                command.upgrade(config, f"{_current(table, connection) or 'base'}:head", sql=True)
        schema = schema_of(connection)
        return qualify(script.getvalue(), f'"{schema}"') if schema else script.getvalue()

    def empty(self, connection: sa.Connection) -> None:
        """Delete every row of the `cuebook_` tables, but for those that the migrations wrote."""
        listed = sa.inspect(connection).get_sorted_table_and_fkc_names(schema_of(connection))
        for name, _ in reversed(listed):
            if name and name.startswith(PREFIX) and name not in {*self._folders, *_SEEDED}:
                connection.execute(sa.table(name).delete())

    def check(self, connection: sa.Connection) -> None:
        """Raise `SchemaMismatch` unless this code can run on the database as it is."""
        if self.behind(connection):
            raise SchemaMismatch("the database is behind this code; run `cuebook migrate`")

    def behind(self, connection: sa.Connection) -> list[str]:
        """Return the version tables that have migrations left to run."""
        return [table for table in self._folders if self._is_behind(table, connection)]

    def _is_behind(self, table: str, connection: sa.Connection) -> bool:
        current = _current(table, connection)
        if current is not None and current == known_head(self._folders[table]):
            return False
        from alembic.script import ScriptDirectory

        scripts = ScriptDirectory.from_config(self._config(table, connection))
        head = scripts.get_current_head() or ""
        if current is None or current in {script.revision for script in scripts.walk_revisions()}:
            return (current or "") != head
        if current.partition("_")[0] != head.partition("_")[0]:
            raise SchemaMismatch(
                f"{table} is at {current}, which code written for {head} cannot use; upgrade it"
            )
        return False

    def _config(self, table: str, connection: sa.Connection) -> "Config":
        from alembic.config import Config

        config = Config(attributes={"connection": connection, **_version(table, connection)})
        config.set_main_option("path_separator", "newline")
        for option, path in (
            ("script_location", _FOLDER),
            ("version_locations", self._folders[table]),
        ):
            config.set_main_option(option, str(path).replace("%", "%%"))
        return config


def known_head(folder: Path) -> str | None:
    """Return the last revision of one of Cuebook's own folders, whose files are named in order.

    It spares a process that is up to date the import of Alembic, which takes 9 MB.
    """
    if not folder.is_relative_to(_PACKAGE):
        return None
    return max("_".join(path.stem.split("_")[:2]) for path in folder.glob("[0-9]*.py"))


def _version(table: str, connection: sa.Connection) -> dict[str, str | None]:
    return {"version_table": table, "version_table_schema": schema_of(connection)}


def _current(table: str, connection: sa.Connection) -> str | None:
    if not sa.inspect(connection).has_table(table, schema := schema_of(connection)):
        return None
    versions = sa.table(table, sa.column("version_num", sa.Text), schema=schema)
    return connection.execute(sa.select(versions)).scalar_one_or_none()


def _missing_schema(connection: sa.Connection) -> sa.schema.CreateSchema | None:
    """It is looked for first, since `IF NOT EXISTS` too needs the right to create one."""
    if (schema := schema_of(connection)) and not sa.inspect(connection).has_schema(schema):
        return sa.schema.CreateSchema(schema)
    return None
