"""Work that an application does once, and that thousands of short-lived books would each repeat."""

from pathlib import Path

import alembic.util
import sqlalchemy as sa

import cuebook


class _CompiledStatements(sa.util.LRUCache):
    """Is keyed by the kind of dialect, where SQLAlchemy gives each engine a dialect of its own."""

    def get(self, key, default=None):
        return super().get(_by_kind(*key), default)

    def __setitem__(self, key, compiled):
        super().__setitem__(_by_kind(*key), compiled)


def _by_kind(dialect, *rest):
    # On SQLite, only the compiler of a host's engine marks a locking read.
    kind = type(dialect), dialect.statement_compiler
    return *kind, dialect.paramstyle, dialect.server_version_info, *rest


def share_compiled_statements():
    """Compile each statement once for all the engines of this process."""
    compiled = _CompiledStatements(1000)

    @sa.event.listens_for(sa.Engine, "engine_connect")
    def share(connection):
        connection.execution_options(compiled_cache=compiled)


def share_revisions():
    """Load each of Cuebook's migrations once. Those that a test writes are read afresh."""
    load, loaded = alembic.util.load_python_file, {}

    def load_once(folder, name):
        path = Path(folder, name)
        if name == "env.py" or not path.is_relative_to(Path(cuebook.__file__).parent):
            return load(folder, name)
        return loaded.get(path) or loaded.setdefault(path, load(folder, name))

    alembic.util.load_python_file = load_once
