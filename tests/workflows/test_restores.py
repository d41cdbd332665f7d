"""A workflow does again the steps that its ledger lost, and keeps the calls that come back."""

import threading

import pytest

from cuebook import Permanent, Retry, current_job
from cuebook.persistence.sql import Now
from cuebook.persistence.tables import jobs, ledger
from cuebook.persistence.upkeep import restores
from tests.operations.conftest import cli  # noqa: F401
from tests.operations.test_restores import backup  # noqa: F401
from tests.support.backends import only
from tests.support.waiting import eventually, reaches

pytestmark = only("sqlite", "postgres")


@pytest.fixture
def written_back(book, backup, get):  # noqa: F811
    """Runs a workflow to its wait, loses all of that, and has the worker write its call back."""

    def lose(flow):
        message = flow.send_with_options(delay=10**7)
        restore = backup()
        with book.worker():
            book.jobs.retry(message.message_id)
            eventually(lambda: get(message).waiting_for)
            restore()
            eventually(lambda: get(message).effects)
        assert not get(message).steps
        return message

    return lose


def test_a_call_that_was_written_back_keeps_its_place_among_the_steps(book, written_back):
    calls, undone = [], []
    undo = book.actor(lambda name, result: undone.append(name), actor_name="undo").message

    @book.workflow
    def flow():
        job = current_job()
        job.step("reserve", str, undo=undo("reserve"))
        job.effect("charge", calls.append, undo=undo("charge"))
        job.step("label", str, undo=undo("label"))
        job.receive("refusal")
        raise Permanent

    id = written_back(flow).message_id
    book.jobs.signal(id, "refusal")
    book.jobs.retry(id)
    with book.worker():
        eventually(lambda: len(undone) == 3 or book.jobs.get(id).state == "held")
    assert (len(calls), undone) == (1, ["label", "charge", "reserve"])


@pytest.mark.parametrize("runs_again", [False, True])
def test_a_call_is_written_back_with_its_undo(book, get, written_back, runs_again):
    undone, is_open = [], [True]
    undo = book.actor(lambda *given: undone.append(given), actor_name="undo").message

    @book.workflow
    def flow():
        job = current_job()
        job.step("reserve", lambda: 1, undo=undo("reserve"))
        if not is_open:
            raise Permanent
        job.effect("charge", lambda _: 2, undo=undo("charge"))
        job.effect("book", lambda _: 3, undo=undo("book"))
        job.receive("approval")

    id = written_back(flow).message_id
    is_open.clear()
    (book.jobs.retry if runs_again else book.jobs.cancel)(id)
    with book.worker():
        eventually(lambda: get(id).undo == "done")
    assert undone == [("book", 3), ("charge", 2)] + [("reserve", 1)] * runs_again


def test_a_job_that_was_cancelled_before_its_call_is_written_back_is_undone(book, backup, get):  # noqa: F811
    undone = []
    refund = book.actor(lambda charge: undone.append(charge), actor_name="refund")

    @book.workflow
    def flow():
        current_job().effect("charge", lambda _: 2, undo=refund.message())
        current_job().receive("approval")

    id = flow.send_with_options(delay=10**7).message_id
    book.jobs.cancel(id)
    restore = backup()
    with book.worker():
        book.jobs.retry(id)
        eventually(lambda: get(id).waiting_for)
        restore()
        eventually(lambda: get(id).undo == "done")
    assert (get(id).state, undone) == ("cancelled", [2])


def test_renaming_a_call_that_was_written_back_still_holds_its_job(cli, book, written_back):  # noqa: F811
    calls, name = [], "charge"

    @book.workflow
    def flow():
        current_job().effect(name, calls.append)
        current_job().receive("approval")

    message, name = written_back(flow), "pay"
    cli("restored --lift")
    book.jobs.retry(message.message_id)
    with book.worker():
        assert "passed over the recorded effect 'charge'" in reaches(book, message, "held").error
    assert len(calls) == 1


@pytest.mark.parametrize("then", ["a step", "a transaction", "a wait", "its end", "a last commit"])
def test_a_run_whose_steps_were_lost_begins_again(cli, book, get, then):  # noqa: F811
    """Its claim is as good as before, as on a replica that had the claim and not the step."""
    reserved, marked = [], threading.Event()

    @book.workflow(retry=Retry(1))
    def flow():
        job = current_job()
        job.step("reserve", lambda connection: reserved.append(1), transaction=True)
        marked.wait(30)
        if then == "a wait":
            job.sleep("rest", 0)
        elif then == "a last commit":
            with job.transaction(complete=True):
                pass
        elif then != "its end":
            job.step("ship", lambda *connection: 1, transaction=then == "a transaction")

    with book.worker():
        message = flow.send()
        eventually(lambda: get(message).steps)
        with book.transaction() as connection:
            connection.exec_driver_sql("DELETE FROM cuebook_steps")
        cli("restored")
        marked.set()
        record = reaches(book, message, "completed")
    assert (len(reserved), next(iter(record.steps))) == (2, "reserve")


def test_undos_that_waited_for_a_mark_keep_their_order_after_a_retry(book, kit, get):
    undone = []
    undo = book.actor(lambda name, result: undone.append(name), actor_name="undo").message

    def be_quiet_until(time):
        with book.transaction() as connection:
            connection.execute(ledger.update().values(quiet_until=time))

    @book.workflow
    def flow():
        current_job().step("first", str, undo=undo("first"))
        current_job().receive("go")
        current_job().step("second", str, undo=undo("second"))
        raise Permanent

    run = flow.send()
    kit.drain()
    be_quiet_until(Now() + 10**7)
    book.jobs.cancel(run.message_id)
    assert (get(run).undo, get(run).undo_jobs) == ("waiting", {})
    book.jobs.retry(run.message_id)
    book.jobs.signal(run.message_id, "go")
    be_quiet_until(0)
    with book.worker():
        eventually(lambda: get(run).undo == "done")
    assert undone == ["second", "first"]


def test_childrens_hooks_wait_until_the_mark_can_be_made_and_ask_once(book, kit, monkeypatch):
    calls, asked, ask = [], [], restores._last_marked
    pay = book.actor(lambda: current_job().effect("pay", calls.append), actor_name="pay")
    child = book.workflow(
        lambda: current_job().receive("never"), actor_name="child", on_change=lambda *_: pay.send()
    )
    parent = book.workflow(
        lambda: current_job().gather("all", [child.message() for _ in range(5)]),
        actor_name="parent",
    )

    def states(actor):
        return [job.state for job in book.jobs.list() if job.actor == actor]

    run = parent.send()
    kit.drain()
    with book.transaction() as connection:
        connection.execute(ledger.update().values(quiet_until=Now() + 10**7))
        connection.execute(jobs.update().values(watched=False))  # as before a new hook
    monkeypatch.setattr(restores, "_last_marked", lambda each: asked.append(1) or ask(each))
    book.jobs.cancel(run.message_id)
    assert (states("child"), states("pay"), len(asked)) == (["delayed"] * 5, [], 1)
    with book.transaction() as connection:
        restores.mark(connection, "a survivor")
        connection.execute(ledger.update().values(quiet_until=0))
    with book.worker():
        eventually(lambda: states("pay") == ["held"] * 5)
    assert not calls
