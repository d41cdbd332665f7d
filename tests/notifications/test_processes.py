"""The commands as people run them, each in a process of its own."""

import json
import os
import re
import shutil
import signal
import subprocess

import pytest

from cuebook.actors.notifications import Recipient
from tests.notifications.forks import Command, finished
from tests.notifications.support import Host, environment, run, running
from tests.support.backends import only
from tests.support.programs import ROOT
from tests.support.recovery import QUICK_RECOVERY, expire_leases
from tests.support.waiting import eventually

NOTIFY = ("notify", ROOT / "examples/recipients.csv")
TEXT = ("--subject", "Order {{ order }}", "--body", "Hello {{ name }}")

QUICK_APP = f"{QUICK_RECOVERY}; from cuebook.app import book"


def test_the_demo(tmp_path):
    foreign = {"CUEBOOK_ENV": "production"}  # the demo uses none of the user's settings
    foreign["WORKER_HEARTBEAT_PATH"] = ""
    result = run(ROOT / "examples/demo.py", env=environment(foreign), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert "omar@example.com sent on attempt 2" in result.stdout
    assert "lina@example.com suppressed: opted_out" in result.stdout
    assert "The sandbox took 7 messages" in result.stdout
    assert list(tmp_path.iterdir()) == []


def test_the_example_in_the_docs(tmp_path):
    page = (ROOT / "docs/actors/notifications.md").read_text(encoding="utf-8")
    (code,) = re.findall(r"```python\n(.*?)```", page, re.DOTALL)
    result = run("-c", code, env=environment(), cwd=tmp_path)
    assert "queued" in result.stdout, result.stderr


@only("postgres+redis")
@pytest.mark.extra
def test_notify_and_the_stock_dramatiq_command(backend, postgres, book, sandbox, tmp_path):
    where = {"env": environment(backend.environment, sandbox.environment()), "cwd": tmp_path}
    empty = where["env"] | {"CUEBOOK_DATABASE_URL": postgres.create_database()}
    assert "cuebook migrate" in finished(*NOTIFY, *TEXT, env=empty, cwd=tmp_path, code=1).stderr
    host = Host(book)
    host.notifications.opt_out("email", Recipient("lina@example.com"))
    sandbox.fail("smtp", "refuse", to="omar@example.com")

    log = tmp_path / "worker.log"
    worker = ("-m", "dramatiq", "cuebook.app", "--processes", "1", "--log-file", log)
    with running(*worker, **where):
        email = json.loads(finished(*NOTIFY, *TEXT, "--json", **where).stdout)
        finished(*NOTIFY, *TEXT, "--channel", "sms", **where)
        eventually(lambda: not host.unfinished(), timeout=60)

    deliveries = host.notifications.deliveries(email["notification_id"])
    outcome = [(delivery.status, delivery.attempts) for delivery in deliveries]
    assert outcome == [("suppressed", 1), ("sent", 1), ("sent", 2), ("sent", 1)]
    assert (len(sandbox.accepted("smtp")), len(sandbox.accepted("twilio"))) == (3, 4)
    assert not re.search(r"example\.com|Omar|500000003|A-1003", log.read_text())


@only("postgres+redis")
def test_a_worker_killed_on_the_last_attempt_leaves_failed_terminal(
    backend, book, sandbox, tmp_path
):
    (tmp_path / "quick.py").write_text(QUICK_APP)
    one_attempt = {"CUEBOOK_LANE_NOTIFICATION_EMAIL_ATTEMPTS": "1"}
    env = environment(backend.environment, sandbox.environment(), one_attempt)
    worker = ("worker", "quick")
    host = Host(book)
    stored = host.notify()
    sandbox.fail("smtp", "hang")

    with Command(*worker, env=env, cwd=tmp_path) as first:
        eventually(sandbox.accepted, timeout=60)
        first.process.kill()
    assert host.deliveries(stored)[0].status == "sending"
    expire_leases(book)
    with Command(*worker, env=env, cwd=tmp_path):
        eventually(lambda: host.deliveries(stored)[0].status == "failed_terminal", timeout=60)
    assert [entry.outcome for entry in host.job(stored).history] == ["lost"]
    assert len(sandbox.accepted()) == 1


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_run_says_that_it_waits_for_the_rate_limit_and_can_be_resumed(sandbox, tmp_path, stop):
    slow = environment(sandbox.environment(), {"CUEBOOK_LANE_NOTIFICATION_EMAIL_RATE": "1/600"})
    with Command(*NOTIFY, *TEXT, "--run", env=slow, cwd=tmp_path) as command:
        eventually(lambda: "1 of 4 done; waiting for the rate limit" in command.stderr, timeout=60)
        os.kill(command.process.pid, stop)
        assert (command.wait(), "3 queued, 1 sent." in command.stdout) == (130, True)

    fast = slow | {"CUEBOOK_LANE_NOTIFICATION_EMAIL_RATE": "off"}
    assert finished(*NOTIFY, *TEXT, "--run", env=fast, cwd=tmp_path).stdout.endswith("4 sent.\n")
    assert len(sandbox.accepted()) == 4


def build_wheel(source):
    built = run("-m", "build", "--wheel", "--no-isolation", env=environment(), cwd=source)
    assert built.returncode == 0, built.stderr
    return next(source.glob("dist/*.whl"))


def make_repository(source):
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.com"]
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--no-verify", "-m", "Copy"]):
        subprocess.run([*git, *step], cwd=source, check=True, capture_output=True)
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [build_wheel, make_repository])
@pytest.mark.slow
def test_an_installed_copy_works_outside_the_checkout(package, sandbox, tmp_path):
    source, site = tmp_path / "source", tmp_path / "site"
    shutil.copytree(ROOT / "cuebook", source / "cuebook")
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, source)
    where = {"env": environment(sandbox.environment(), {"PYTHONPATH": str(site)}), "cwd": tmp_path}
    pip = ("-m", "pip", "install", "--no-index", "--no-deps", "--no-build-isolation")
    installed = run(*pip, "--no-compile", "--target", site, package(source), **where)
    assert installed.returncode == 0, installed.stderr
    shutil.rmtree(source)

    assert run("-c", "import cuebook; print(cuebook.__file__)", **where).stdout.startswith(
        str(site)
    )
    result = run(site / "bin/cuebook", *NOTIFY, *TEXT, "--run", **where)
    assert (result.returncode, len(sandbox.accepted("smtp"))) == (0, 4), result.stderr
