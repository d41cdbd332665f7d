"""Rolls a SQLite transaction back from another thread, as a deadline does."""

import sqlite3
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress

import pytest

from cuebook.persistence.connections.sqlite import _CONNECT, SeverableConnection, sever
from tests.support.backends import ENDLESS
from tests.support.programs import ROOT


def connect(path=":memory:", **options):
    return closing(sqlite3.connect(path, check_same_thread=False, **_CONNECT | options))


def test_severing_a_connection_that_is_in_use_neither_freezes_nor_crashes_the_process():
    """It has a process of its own, since a deadlock on the GIL would stop pytest's timeout too."""
    subprocess.run(
        [sys.executable, "-m", "tests.engine.test_severing"], cwd=ROOT, check=True, timeout=60
    )


def test_a_half_read_result_of_the_drivers_shortcut_does_not_keep_the_lock():
    with connect() as connection:
        connection.execute("BEGIN")
        rows = connection.execute("VALUES (1), (2), (3)")
        sever(connection)
        assert not connection.in_transaction
        with pytest.raises(sqlite3.ProgrammingError, match="closed cursor"):
            rows.fetchall()


@pytest.mark.parametrize("has_half_read_result", [False, True])
def test_severing_does_not_wait_for_the_rows_of_a_stalled_import(has_half_read_result):
    stalled, resumed = threading.Event(), threading.Event()

    def feed():
        yield ["before"]
        stalled.set()
        resumed.wait()
        yield ["after"]

    with connect() as connection, ThreadPoolExecutor() as pool:
        connection.execute("CREATE TABLE notes (text)")
        connection.execute("BEGIN")
        rows = connection.execute("VALUES (1), (2), (3)")
        if not has_half_read_result:
            rows.close()
        importing = pool.submit(connection.executemany, "INSERT INTO notes VALUES (?)", feed())
        try:
            assert stalled.wait(30)
            pool.submit(sever, connection).result(10)
            assert not connection.in_transaction
        finally:
            resumed.set()
        assert "readonly" in str(importing.exception(30))
        assert connection.execute("SELECT * FROM notes").fetchall() == []


def test_severing_does_not_wait_for_a_connection_that_waits_for_the_lock(tmp_path):
    with connect(tmp_path / "db") as holder, connect(tmp_path / "db", timeout=60) as waiter:
        holder.execute("BEGIN IMMEDIATE")

        def begin():
            with suppress(sqlite3.OperationalError):
                waiter.execute("BEGIN IMMEDIATE")

        began = threading.Event()
        waiter.set_trace_callback(lambda statement: began.set())
        (waiting := threading.Thread(target=begin)).start()
        assert began.wait(30)
        (severing := threading.Thread(target=sever, args=(waiter,))).start()
        severing.join(30)
        was_stuck = severing.is_alive()
        holder.rollback()
        waiting.join()
        severing.join()
        assert not was_stuck


def test_an_open_cursor_that_keeps_the_lock_on_a_plain_connection_is_logged(caplog):
    connection = sqlite3.connect(":memory:", isolation_level=None)
    connection.execute("BEGIN")
    rows = connection.execute("VALUES (1), (2), (3)")
    sever(connection)
    assert connection.in_transaction
    assert "open cursor keeps SQLite's write lock" in caplog.text
    rows.close()
    sever(connection)
    assert not connection.in_transaction
    connection.close()


def sever_while_in_use(connection):
    connection.execute("CREATE TABLE notes (text)")
    connection.execute("BEGIN")
    connection.execute("INSERT INTO notes VALUES ('before')")
    (thread := threading.Thread(target=sever, args=(connection,))).start()
    while thread.is_alive():
        connection.set_trace_callback(None)  # waits for the mutex with the GIL, as a rollback may
        time.sleep(0)
    with pytest.raises(sqlite3.OperationalError, match="readonly"):
        connection.execute("INSERT INTO notes VALUES ('after')")
    assert connection.execute("SELECT * FROM notes").fetchall() == []


def sever_while_closing(connection):
    connection.execute("BEGIN")
    (thread := threading.Thread(target=sever, args=(connection,))).start()
    connection.close()
    thread.join()


class Late(SeverableConnection):
    """Begins an endless statement just after its first interrupt, which SQLite then forgets."""

    has_begun = False

    def interrupt(self):
        super().interrupt()
        if not self.has_begun:
            self.has_begun, began = True, threading.Event()
            self.create_function("begin_once", 0, lambda: began.set() or 1, deterministic=True)
            threading.Thread(target=self.run, daemon=True).start()
            assert began.wait(30)
            time.sleep(0.02)  # for the function to return, after which SQLite needs no GIL

    def run(self):
        with suppress(sqlite3.OperationalError):
            self.execute(f"{ENDLESS} WHERE begin_once()")


def sever_as_a_statement_begins(connection):
    connection.execute("BEGIN")
    sever(connection)
    assert connection.has_begun
    assert not connection.in_transaction


def close_while_an_import_stalls(connection):
    def feed():
        yield ["before"]
        (closing_thread := threading.Thread(target=connection.close)).start()
        closing_thread.join()
        yield ["after"]

    connection.execute("CREATE TABLE notes (text)")
    with pytest.raises(sqlite3.ProgrammingError, match="closed database"):
        connection.executemany("INSERT INTO notes VALUES (?)", feed())


if __name__ == "__main__":
    with connect() as raw:
        close_while_an_import_stalls(raw)
    with connect(factory=Late) as raw:
        sever_as_a_statement_begins(raw)
    for race in [sever_while_in_use] * 200 + [sever_while_closing] * 2000:
        with connect() as raw:
            race(raw)
