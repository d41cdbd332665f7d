import contextlib
import os
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.waiting import eventually

COMMANDS = {
    "cuebook": ["cuebook", "worker", "tasks"],
    "dramatiq": ["dramatiq", "tasks", "--processes", "1"],
}


class Site:
    """A folder with tasks.py in it, the processes started there, and that application in here."""

    def __init__(self, folder):
        self.folder = folder
        self.processes = []
        shutil.copy(Path(__file__).with_name("tasks.py"), folder)
        self.tasks = SimpleNamespace(**runpy.run_path(str(folder / "tasks.py")))
        self.book = self.tasks.book

    def start(self, *arguments, **environment):
        with (self.folder / "log").open("a") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *arguments],
                cwd=self.folder,
                env={**os.environ, **environment},
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.processes.append(process)
        return process

    def worker(self, *arguments, command="cuebook", **environment):
        return self.start(*COMMANDS[command], *arguments, **environment)

    def run(self, *arguments, **environment):
        return subprocess.run(
            [sys.executable, "-m", "cuebook", *arguments],
            cwd=self.folder,
            env={**os.environ, "CUEBOOK_APP": "tasks", **environment},
            capture_output=True,
            text=True,
            timeout=100,
        )

    def open_gate(self, name):
        (self.folder / name).touch()

    def notes(self):
        return self._read("notes").splitlines()

    def log(self):
        return self._read("log")

    def completes(self, count):
        eventually(lambda: self.book.counts("default")["completed"] == count, timeout=60)

    def _read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def close(self):
        for process in self.processes:
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        self.book.close()
        print(self.log())


@pytest.fixture
def site(backend, tmp_path):
    with contextlib.closing(Site(tmp_path)) as site:
        site.book.migrate()
        yield site
