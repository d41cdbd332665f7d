"""What a release stored opens whole, and the last release runs on today's tables."""

import json
import os
import secrets
import signal
import subprocess
import sys
import warnings
from collections import Counter
from contextlib import ExitStack, closing, contextmanager, suppress
from pathlib import Path

import httpx
import pytest
import sqlalchemy as sa

from cuebook.sandbox import Sandbox
from tests.releases import commerce_waits, shipping, traffic
from tests.releases.app import LEASE, App, read_calls
from tests.releases.finish import finish
from tests.releases.versions import RELEASES, TODAY, environment_of
from tests.support.backends import only
from tests.support.waiting import eventually


@only("sqlite", "postgres")
@pytest.mark.parametrize("release", RELEASES, ids=lambda commit: commit[:7])
def test_a_released_ledger_opens_whole_and_its_work_is_finished(host, code_of, release):
    left = host.begin(code_of(release))
    rows = host.rows()
    host.today.book.migrate()
    assert lost(rows, host.rows()) == []

    seen = finish(host.today)
    assert lost(left, seen["opened"]) == []
    check_the_work(host, left, seen)
    assert {call["code"] for call in read_calls()} == {release[:7], TODAY.name}

    # The same key gives the same reference, which is all that a provider knows a job by.
    book = host.today.book
    assert book.jobs.remove(book.jobs.find("work", "done").id)
    host.today.work.send_with_options(args=("completed",), key="done")
    with book.worker(["default"]) as worker:
        eventually(lambda: worker.is_idle)
    first, again = (call["reference"] for call in read_calls() if call["name"] == "completed")
    assert first == again


@only("sqlite", "postgres")
@pytest.mark.slow
def test_the_last_release_takes_over_from_today(host, code_of):
    last = code_of(RELEASES[-1])
    left = host.begin(TODAY)
    assert host.start(last, "tests.releases.finish").wait() == 0
    seen = json.loads(Path("seen.json").read_text())
    assert lost(seen["opened"], left) == []  # this way round, since today may report more
    check_the_work(host, left, seen)
    assert {call["code"] for call in read_calls()} == {last.name, TODAY.name}


@only("sqlite", "postgres+redis")
@pytest.mark.slow
def test_the_last_release_works_beside_today(host, code_of):
    last, app = code_of(RELEASES[-1]), host.today
    old, new, book = last.name, TODAY.name, app.book
    book.migrate()
    left = host.begin(last)
    old_worker = host.start(last, "cuebook", "worker")
    with book.worker():
        with only_worker(app, old, "round 1"):
            old_producer = host.start(last, "tests.releases.traffic")
            eventually(lambda: book.counts("shared")["delayed"] or old_producer.poll())
            traffic.send(app)
            assert old_producer.wait() == 0
            run_relays(book, "relay a")
        with only_worker(app, new, "round 2"):
            run_relays(book, "relay")
        with only_worker(app, old, "round 3"):
            run_relays(book, "relay b")
    seen = finish(app)
    old_worker.terminate()
    assert old_worker.wait() == 0

    ran_on = {call["name"]: call["code"] for call in read_calls()}
    calls = ["round 1", "round 2", "round 3"] * 2
    for sender in old, new:
        for relay, runners in ("relay a", (old, new)), ("relay b", (new, old)):
            name = f"{relay} from {sender}"
            assert (ran_on[f"{name} 1"], ran_on[f"{name} 2"]) == runners
            assert seen["finished"]["notes"].count(name) == 1
            calls += [f"{name} 1", f"{name} 2", f"after {name}"]
        turns = [f"turn {n} from {sender}" for n in range(traffic.BULK)]
        assert [name for name in ran_on if name in turns] == turns
        calls += turns + [f"bulk {n} from {sender}" for n in range(traffic.BULK)]
    check_the_work(host, left, seen, calls)


@only("sqlite")
def test_shipping_goes_on_after_an_upgrade_and_waits_out_a_rollback(host, code_of):
    shop, book, last = host.today.shop, host.today.book, code_of(RELEASES[-1])
    book.migrate()
    shop.store.set_stock("kettle", 10)
    shipping.begin(host.today, "new", "drop")
    attempts = len(book.jobs.find("fulfil-order", "new").history)
    book.jobs.retry(book.jobs.find("fulfil-order", "new").id)  # due before those that follow
    assert host.start(last, "tests.releases.shipping", "old:drop", "unsent:refuse").wait() == 0
    assert len(book.jobs.find("fulfil-order", "new").history) == attempts
    assert shop.store.stock() == {"kettle": 7}

    httpx.delete(f"{host.sandbox.url}/sandbox/faults", trust_env=False).raise_for_status()
    host.sandbox.fail("warehouse", "reject", to="unsent")
    for id in "new", "old", "unsent":
        book.jobs.retry(book.jobs.find("fulfil-order", id).id)
    with book.worker(["store"]):
        eventually(lambda: len(shop.orders.list(status="fulfilled")) == 2)
        eventually(lambda: shop.store.stock() == {"kettle": 8})
    assert sorted(each.to for each in host.sandbox.accepted("warehouse")) == ["new", "old"]


@only("sqlite")
@pytest.mark.parametrize("is_rollback", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_waits_for_an_identity_and_a_payment_end_on_the_other_code(host, code_of, is_rollback):
    last, app = code_of(RELEASES[-1]), host.today
    app.book.migrate()
    if is_rollback:
        commerce_waits.begin(app)
        asleep = {job.actor: job.id for job in app.book.jobs.list() if job.waiting_for}
        assert asleep.keys() == {"await-identity", "watch-payment"}
        assert host.start(last, "tests.releases.commerce_waits", "finish").wait() == 0
        app.book.jobs.signal(asleep["await-identity"], "identity")  # upgraded again, it just ends
        with app.book.worker(["activation"]):
            app.book.jobs.result(asleep["await-identity"], timeout=60)
    else:
        assert host.start(last, "tests.releases.commerce_waits", "begin").wait() == 0
        commerce_waits.finish(app)
    assert [len(host.sandbox.accepted(name)) for name in ("stc", "warehouse")] == [1, 1]
    assert app.shop.fallout.list() == []


@contextmanager
def only_worker(app, code, name):
    """Leaves the lane `shared` to that code's worker, by keeping the other one's slot busy."""
    app.occupy.send_many([app.occupy.message(name, code) for _ in range(2)])
    eventually(lambda: sum(call["name"] == name for call in read_calls()) == 2, timeout=60)
    try:
        yield
    finally:
        Path(name).touch()


def run_relays(book, prefix):
    """Runs those relays once, up to their wait or their end."""
    ids = [job.id for job in book.jobs.list(actor="relay") if job.args[0].startswith(prefix)]
    for id in ids:
        book.jobs.retry(id)
    eventually(lambda: {book.jobs.get(id).state for id in ids} <= {"delayed", "completed"})


def test_only_additions_go_unnoticed():
    stored = {"jobs": [{"id": "a", "args": [1, {"x": 2}]}]}
    assert lost(stored, {"jobs": [{"id": "a", "args": [1, {"x": 2}], "new": 3}], "more": 4}) == []
    assert lost(stored, {"jobs": [{"args": [1.0, {}]}]}) == [
        "/jobs/0/id is gone",
        "/jobs/0/args/0 was 1, and is 1.0",
        "/jobs/0/args/1/x is gone",
    ]
    assert lost(stored, {"jobs": []}) == [f"/jobs was {stored['jobs']}, and is []"]


# Each job's state as it was left, once workers have done all they may, and after an operator.
JOBS = {
    "completed": "completed completed completed",
    "written": "completed completed completed",
    "after written": "completed completed completed",
    "waiting": "waiting completed completed",
    "to write": "waiting completed completed",
    "after to write": "- completed completed",
    "due": "- completed completed",
    "hang repeat": "active completed completed",
    "hang lookup": "active completed completed",
    "hang hold": "active held completed",
    "held": "held held completed",
    "failed": "failed failed completed",
    "retrying": "delayed delayed completed",
    "delayed": "delayed delayed completed",
    "paused": "waiting waiting completed",
    "cancelled": "cancelled cancelled cancelled",
}
JOBS_OF_LATER_RELEASES = {
    "first in order": "held held completed",
    "second in order": "waiting waiting completed",
    "third in order": "waiting waiting completed",
    "expiring": "delayed delayed completed",
    "step 1": "completed completed completed",
    "step 2": "waiting waiting completed",
    "step 3": "- - completed",
    "member 1": "completed completed completed",
    "member 2": "waiting waiting completed",
    "after the group": "- - completed",
}
ORDERS = {
    "shipped": "fulfilled fulfilled fulfilled",
    "resolved": "fulfilled fulfilled fulfilled",
    "to-ship": "paid fulfilled fulfilled",
    "to-settle": "pending fulfilled fulfilled",
    "in-doubt": "paid paid fulfilled",
    "underpaid": "pending pending fulfilled",
}
DELIVERIES = {
    "sent@example.com": "sent sent sent",
    "opted-out@example.com": "suppressed suppressed suppressed",
    "rejected@example.com": "failed_terminal failed_terminal failed_terminal",
    "held@example.com": "held held sent",
    "+966512345678": "sent delivered delivered",
    "batch-1@example.com": "sent sent sent",
    "batch-2@example.com": "- sent sent",
    "tomorrow@example.com": "- - -",
}
ITEMS = {
    "sign": "ISSUED ISSUED ISSUED",
    "sign, and revoke": "ISSUED ISSUED ISSUED",
    "sign, with no answer": "OUTCOME_UNKNOWN OUTCOME_UNKNOWN OUTCOME_UNKNOWN",
    "sign, as the worker stops": "ISSUED ISSUED ISSUED",
    "sign later": "QUEUED ISSUED ISSUED",
}


def check_the_work(host, left, seen, more_calls=()):
    """All that `begin` left went on as it should, and no call was made twice unasked."""
    end = seen["finished"]

    def check_states(expected, read):
        stages = [dict(read(each)) for each in (left, seen["unattended"], end)]
        found = {name: " ".join(stage.get(name, "-") for stage in stages) for name in expected}
        assert found == expected

    has_flow = "ordered" in left["lanes"]
    jobs = JOBS | (JOBS_OF_LATER_RELEASES if has_flow else {})
    check_states(jobs, lambda r: ((j["args"][0], j["state"]) for j in r["jobs"] if j["args"]))
    check_states(ORDERS, lambda r: ((order["id"], order["status"]) for order in r["orders"]))
    check_states(DELIVERIES, lambda r: ((d["address"], d["status"]) for d in r["deliveries"]))
    check_states(
        ITEMS, lambda r: ((i["reference"], i["state"]) for b in r["issuance"] for i in b["items"])
    )

    calls = [call["name"] for call in read_calls()]
    once = [name for name in jobs if name not in ("written", "to write", "cancelled")]
    once = [name for name in once if not name.startswith("hang")]
    once += [f"hang {policy} {n}" for policy in ("hold", "repeat", "lookup") for n in (1, 2)]
    assert Counter(calls) == Counter([*once, *ITEMS, *more_calls, "hang repeat 2"])
    assert len({c["reference"] for c in read_calls() if c["name"] == "hang repeat 2"}) == 1
    assert [note for note in end["notes"] if not note.startswith("relay")] == [
        *("failed is failed", "failed is waiting", "held is held", "held is waiting"),
        *("retrying is delayed", "to write", "written"),
    ]
    if has_flow:
        in_order = [name for name in calls if name.endswith("in order")]
        assert in_order == ["first in order", "second in order", "third in order"]
        (last_step,) = (job for job in end["jobs"] if job["args"][:1] == ["step 3"])
        assert last_step["args"] == ["step 3", "answer to step 2"]
    assert 'cuebook_attempts_total{actor="stumble",lane="default",outcome="error"} 2.0' in (
        seen["metrics"].splitlines()
    )

    accepted = host.sandbox.accepted
    sent = [d for d in end["deliveries"] if d["status"] in ("sent", "delivered")]
    assert Counter(each.to for each in [*accepted("smtp"), *accepted("twilio")]) == Counter(
        delivery["address"] or "sara@example.com" for delivery in sent
    )
    mails = [(mail.to, mail.subject, mail.body) for mail in accepted("smtp")]
    assert len(set(mails)) == len(mails)
    assert {to for to, subject, _ in mails if subject == "أهلا"} == {
        f"{name}@example.com" for name in ("sent", "sara", *(f"batch-{n}" for n in range(5)))
    }
    assert {b["status"]: b["expanded"] for b in left["batches"]} == {"running": 2, "scheduled": 0}
    assert {b["status"]: b["expanded"] for b in end["batches"]} == {"completed": 5, "scheduled": 0}

    assert Counter(line.to for line in accepted("zain")) == Counter(
        activation["iccid"] for activation in end["activations"] if activation
    )
    shipped = sorted(shipment.to for shipment in accepted("warehouse"))
    assert shipped == ["shipped", "to-settle", "to-ship", "underpaid"]
    assert (end["stock"], end["open cases"]) == ({"kettle": 6}, [])
    assert {name: each["verification"]["summary"] for name, each in end["credentials"].items()} == {
        "sign": "verified",
        "sign, and revoke": "not_conformant",
        "sign, as the worker stops": "verified",
        "sign later": "verified",
    }


def lost(old, new, path=""):
    """Lists what `old` has and `new` lacks or has changed. A dict may have gained keys."""
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        old, new = dict(enumerate(old)), dict(enumerate(new))
    if not (isinstance(old, dict) and isinstance(new, dict)):
        same = old == new and isinstance(old, float) == isinstance(new, float)
        return [] if same else [f"{path} was {old!r}, and is {new!r}"]
    losses = []
    for key, value in old.items():
        inner = f"{path}/{key}"
        losses += lost(value, new[key], inner) if key in new else [f"{inner} is gone"]
    return losses


class Host:
    """One ledger and one sandbox, with today's code in this process and any code in others."""

    def __init__(self, sandbox, stack):
        self.sandbox, self._stack = sandbox, stack
        self.today = App()
        stack.enter_context(closing(self.today.book))

    def start(self, code, module, *arguments):
        process = subprocess.Popen(
            [sys.executable, "-m", module, *arguments],
            env=os.environ | environment_of(code),
            start_new_session=True,
        )
        self._stack.callback(self._end, process)
        return process

    def begin(self, code):
        """Has that code fill the ledger and die, lets its leases end, and gives its last report."""
        assert self.start(code, "tests.releases.begin").wait() == -signal.SIGKILL
        with self._connect() as connection:
            connection.exec_driver_sql(
                f"UPDATE cuebook_jobs SET lease_until = lease_until - {LEASE * 1000}"
                " WHERE state = 'active'"
            )
        return json.loads(Path("left.json").read_text())

    def rows(self):
        """Gives every table's rows, which include what no report shows."""
        tables = sa.MetaData()
        with self._connect() as connection, warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*expression-based index")
            tables.reflect(connection)
            return {
                name: list(map(dict, connection.execute(_in_order(table)).mappings()))
                for name, table in tables.tables.items()
                if not name.startswith("cuebook_version")
            }

    def _connect(self):
        """Begins a transaction outside the book, which would refuse a release's tables."""
        return sa.create_engine(self.today.book.engine.url, poolclass=sa.NullPool).begin()

    @staticmethod
    def _end(process):
        if process.poll() is None:
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def _in_order(table):
    return table.select().order_by(*table.primary_key)


@pytest.fixture
def host(backend, tmp_path, monkeypatch):
    with Sandbox(reports=()) as sandbox, ExitStack() as stack:
        settings = {
            "CUEBOOK_APP": "tests.releases.app:book",
            "CUEBOOK_PUBLIC_URL": sandbox.url,
            "CUEBOOK_LANE_NOTIFICATION_EMAIL_RATE": "off",
            "CUEBOOK_ISSUER_KEY": secrets.token_hex(32),
            "DATA_ENCRYPTION_KEY": secrets.token_hex(32),
            "SANDBOX_URL": sandbox.url,
        }
        for name, value in (settings | sandbox.environment() | environment_of(TODAY)).items():
            monkeypatch.setenv(name, value)
        monkeypatch.chdir(tmp_path)
        yield Host(sandbox, stack)
