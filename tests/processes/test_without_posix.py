"""What works in a process that lacks the modules and functions that Windows lacks."""

import os

import pytest

from tests.docs.pages import save_examples
from tests.support.backends import only
from tests.support.programs import ROOT
from tests.support.waiting import eventually

IMPORT_AND_SEND = """
import importlib, importlib.util, os, pkgutil

import cuebook
from tasks import record

assert not hasattr(os, "register_at_fork") and not importlib.util.find_spec("fcntl")
for module in pkgutil.walk_packages(cuebook.__path__, "cuebook."):
    if not {"__main__", "django", "migrations"} & set(module.name.split(".")):
        importlib.import_module(module.name)
record.send("ran")
"""


@pytest.fixture
def bare():
    folders = [str(ROOT / "tests/support/without_posix"), os.environ.get("PYTHONPATH")]
    return {"PYTHONPATH": os.pathsep.join(filter(None, folders))}


@only("postgres+redis")
def test_every_module_imports_and_a_job_is_sent_and_run(site, bare):
    (site.folder / "sender.py").write_text(IMPORT_AND_SEND)
    assert site.start("sender", **bare).wait(100) == 0
    assert site.worker("--burst", command="cuebook", **bare).wait(100) == 0
    assert site.notes() == ["ran"]


@only("sqlite")
def test_the_test_kit_runs_the_guides_tests(site, bare):
    (site.folder / "tasks.py").unlink(missing_ok=True)
    save_examples("docs/guides/testing.md", site.folder)
    assert site.start("pytest", **bare).wait(100) == 0
    assert "3 passed" in site.log()


@only("sqlite")
def test_a_child_process_beats_and_a_dead_sibling_is_forgotten(site, bare):
    site.extend(
        """
        from cuebook.worker import health
        health.PERIOD = 0.2
        """
    )
    worker = site.worker("--processes", "1", command="cuebook", **bare)
    site.logs("worker started")
    dead = site.folder / f"heartbeat.{worker.pid}-{2**22 + 1}"  # above any process's ID
    dead.touch()
    os.utime(dead, (0, 0))
    eventually(lambda: not dead.exists(), timeout=60)
    assert site.run_in_new_interpreter("health", **bare).stdout == "healthy\n"
    worker.terminate()
    assert worker.wait(60) == 0


@only("sqlite")
def test_an_isolated_lane_is_refused_in_one_line(site, bare):
    site.extend("book.lane('apart', isolated=True); book.actor(lambda: 0, queue_name='apart')")
    result = site.run_in_new_interpreter("worker", "--burst", **bare)
    assert result.returncode == 1
    assert result.stderr.startswith(
        "Worker boot failed: isolated=True needs a system that can fork"
    )
