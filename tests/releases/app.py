"""An application that every release, and today's code, can load. It uses only the public API."""

import json
import os
import threading
from functools import partial
from pathlib import Path

import sqlalchemy as sa

import cuebook
from cuebook import Cuebook, Permanent, Rate, Retry, Snooze, current_job
from cuebook.actors import commerce, credentials, notifications
from tests.support.waiting import eventually

CODE = Path(cuebook.__file__).resolve().parents[1]

# The first release has no partitions, expiry, progress, results, pipelines or groups.
HAS_FLOW = hasattr(Cuebook, "send")

LEASE = 6  # seconds; a new worker waits a third of it before it takes a job back
AWKWARD = [1e20, 2**53 + 1, -0.5, "نص \"'\\\n😀", {"nested": [None, True]}]

notes = sa.Table("notes", sa.MetaData(), sa.Column("text", sa.Text))


def book():
    """The APP of commands."""
    return App().book


def read_calls():
    """Gives each outside call so far, with its `name`, its `reference` and the `code` it ran on."""
    return [json.loads(line) for line in Path("calls").read_text().splitlines()]


def call(name, reference):
    """Stands for an outside service, which writes down every call that it gets."""
    with open("calls", "a") as calls:
        calls.write(json.dumps({"name": name, "reference": reference, "code": CODE.name}) + "\n")
    return f"answer to {name}"


def effect(name):
    return current_job().effect(name, partial(call, name))


class App:
    """A book with the ready actors and those below. A job's first argument is its name."""

    def __init__(self):
        assert Path(os.environ["EXPECTED_CODE"]) == CODE, f"Cuebook was imported from {CODE}"
        signer = Signer()
        self.book = book = Cuebook()
        hold = {"code": notifications.Category(if_unknown="hold")}
        self.notifications = notifications.install(book, categories=hold)
        self.shop = commerce.install(book)
        self.credentials = credentials.install(book, signer=signer)

        book.lane("default", retry=Retry(backoff=3600))
        book.lane("doomed", lease=LEASE, retry=Retry(backoff=0))
        book.lane("paused", rate=Rate(1, per=3600))
        book.lane("shared", concurrency=1)
        self.work = book.actor(work, **({"store_results": True} if HAS_FLOW else {}))
        self.queued = book.actor(work, actor_name="queued", queue_name="paused")
        self.stumble = book.actor(stumble, on_change=note_change)
        self.hang = book.actor(hang, queue_name="doomed")
        self.write = book.actor(self._write, actor_name="write")
        self.tick = book.actor(tick, every=3600, run_now=True)
        if HAS_FLOW:
            book.lane("ordered", ordered=True)
            self.in_order = book.actor(stumble, actor_name="in_order", queue_name="ordered")
            self.relay = book.actor(self._relay, actor_name="relay", queue_name="shared")
            self.occupy = book.actor(occupy, queue_name="shared")

    def _write(self, name):
        with current_job().transaction(complete=True) as connection:
            connection.execute(notes.insert().values(text=name))
            self.work.send(f"after {name}")

    def _relay(self, name):
        """Makes one call and then waits for a retry, after which it does the rest."""
        begun = f"{name} 1" in current_job().effects
        assert effect(f"{name} 1") == f"answer to {name} 1"
        if not begun:
            raise Snooze(3600)
        effect(f"{name} 2")
        self._write(name)


def work(name, *more, **_):
    assert name != "waiting" or repr(list(more)) == repr(AWKWARD)
    if HAS_FLOW:
        current_job().progress(1, 2)
    return effect(name)


def stumble(name, how=None):
    """Makes its call, and the first time then ends as `how` says."""
    job = current_job()
    first_time = name not in job.effects

    def once(reference):
        answer = call(name, reference)
        if how == "no answer":
            raise ConnectionResetError("the answer was lost")
        return answer

    assert job.effect(name, once) == f"answer to {name}"
    if first_time and how:
        raise {"fail": Permanent("refused"), "retry": RuntimeError("not yet")}[how]


def hang(name):
    """Makes one call, and on its first attempt never returns from a second."""
    job = current_job()

    def second(reference):
        answer = call(f"{name} 2", reference)
        if job.attempt == 1:
            threading.Event().wait()
        return answer

    def look_up(reference):
        return any(each["reference"] == reference for each in read_calls()) or None

    effect(f"{name} 1")
    policy = {"hang hold": "hold", "hang repeat": "repeat", "hang lookup": look_up}[name]
    job.effect(f"{name} 2", second, policy, settle_after=0)


def occupy(name, spared):
    """Two of these meet, so each worker has one. Only the code `spared` lets go of its slot."""
    effect(name)
    eventually(lambda: sum(each["name"] == name for each in read_calls()) == 2, timeout=60)
    eventually(lambda: CODE.name == spared or Path(name).exists(), timeout=60)


def tick(name="tick"):
    effect(name)


def note_change(connection, record):
    connection.execute(notes.insert().values(text=f"{record.args[0]} is {record.state}"))


class Signer:
    """Signs with the built-in key, and writes down each request as a call."""

    def __init__(self):
        self._key = credentials.install(Cuebook()).issuer.signer
        self.did, self.did_document = self._key.did, self._key.did_document

    def sign(self, credential):
        name = credential["credentialSubject"].get("name")  # a status list has none
        if name:
            call(name, None)
        if name == "sign, with no answer":
            raise ConnectionResetError
        if name == "sign, as the worker stops":
            eventually(lambda: current_job().worker_stopping)
        return self._key.sign(credential)
