"""The engine's tests that run actors do so twice: on threads, and then on the event loop."""

import inspect

import pytest
import sqlalchemy as sa

from tests.support.backends import parameter
from tests.support.on_the_loop import run_actors_on_the_loop
from tests.support.patience import _patience  # noqa: F401

# The second run uses only the last of a test's backends, and for these files SQLite as well.
ALSO_ON_SQLITE = {"completion_writes", "effects", "transactions"}
# These are about one executor, or about a server or a schema and not how an actor is run.
RUN_ONCE = {
    *("async_producers", "async_stops", "async_transactions", "event_loop", "lifespan"),
    *("isolated_lanes", "callers_connections", "claim_cost", "drivers_connections", "exports"),
    *("libpq", "own_schema", "redis_servers", "schema"),
}


def subject(node):
    return node.path.stem.removeprefix("test_")


def pytest_generate_tests(metafunc):
    """Give both executors to a test that starts a worker, unless it says why one will do."""
    if subject(metafunc.definition) in RUN_ONCE:
        return
    fixtures = [getattr(metafunc.module, name, None) for name in metafunc.fixturenames]
    source = "".join(map(inspect.getsource, [metafunc.function, *filter(callable, fixtures)]))
    is_for_one = "async def" in source or metafunc.definition.get_closest_marker("threads_only")
    if "worker(" in source.lower() and not is_for_one:
        metafunc.parametrize("executor", ["threads", "loop"], indirect=True)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    second = [item for item in items if parameter(item, "executor") == "loop"]
    last = {item.function: parameter(item, "backend") for item in second}
    spare = {
        item
        for item in second
        if (backend := parameter(item, "backend")) != last[item.function]
        and not (backend == "sqlite" and subject(item) in ALSO_ON_SQLITE)
    }
    config.hook.pytest_deselected(items=list(spare))
    items[:] = [item for item in items if item not in spare]


@pytest.fixture(autouse=True)
def executor(request, monkeypatch):
    if (name := getattr(request, "param", "threads")) == "loop":
        run_actors_on_the_loop(monkeypatch)
    return name


class Notes:
    """A table of the host's own, on the ledger's database."""

    def __init__(self, engine):
        self.engine = engine
        self.table = sa.Table("notes", sa.MetaData(), sa.Column("text", sa.Text))
        self.table.create(engine)

    def add(self, connection, text):
        connection.execute(self.table.insert().values(text=text))

    def insert(self):
        return self.table.insert()

    def all(self):
        with self.engine.connect() as connection:
            return list(connection.scalars(sa.select(self.table)))


@pytest.fixture
def notes(book):
    return Notes(book.engine)
