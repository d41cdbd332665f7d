"""Django is set up once for a process, so each test runs a project in processes of its own."""

import json
import os
import signal
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import dramatiq
import sqlalchemy as sa

from cuebook import Cuebook
from tests.support.forks import Fork
from tests.support.programs import ROOT

SHOP = ROOT / "examples/django_shop"


class Project:
    """The example shop and the `probe` app, on a database whose ledger is also `book`."""

    def __init__(self, folder, url):
        self.folder, self.processes = folder, []
        self.book, url = Cuebook(url, ""), sa.make_url(url)
        self.settings = {"DATABASE": {"NAME": url.database}}
        paths = SHOP, Path(__file__).with_name("project"), ROOT
        self.environment = {
            "PYTHONPATH": os.pathsep.join(map(str, paths)),
            "DJANGO_SETTINGS_MODULE": "probe.settings",
            "CUEBOOK_DATABASE_URL": "",
        }
        if url.host:
            self.environment["PGDATABASE"] = url.database
            self.settings["DATABASE"] |= {"HOST": url.host, "PORT": url.port, "USER": url.username}

    def start(self, *arguments, log="log", forked=True):
        """Start Python, and give the process. A forked one has imported Cuebook before Django."""
        arguments, log = list(map(str, arguments)), self.folder / log
        env = os.environ | self.environment | {"SETTINGS": json.dumps(self.settings)}
        where = {"cwd": self.folder, "env": env}
        if forked:
            process = Fork("tests.support.python:run", arguments, log=log, **where)
        else:
            with log.open("a") as output:
                outputs = {"stdout": output, "stderr": output}
                command = [sys.executable, *arguments]
                process = subprocess.Popen(command, start_new_session=True, **outputs, **where)
        self.processes.append(process)
        return process

    def run(self, *arguments, code=0, **options):
        log = self.folder / f"output-{len(self.processes)}"
        exited = self.start(*arguments, log=log, **options).wait(110)
        assert exited == code, log.read_text()
        return log.read_text()

    def manage(self, *arguments, **options):
        return self.run(SHOP / "manage.py", *arguments, **options)

    def background(self, *arguments, **options):
        return self.start(SHOP / "manage.py", *arguments, **options)

    def send(self, actor, *args, lane="once"):
        return self.book.send(dramatiq.Message(lane, actor, args, {}, {}))

    def items(self):
        with self.book.engine.connect() as connection:
            return sorted(connection.exec_driver_sql("SELECT item FROM shop_order").scalars())

    def log(self):
        return (self.folder / "log").read_text()

    def close(self):
        for process in self.processes:
            if process.poll() is None:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
                process.kill()  # a fork may have no session of its own yet
            process.wait()
        self.book.close()
        with suppress(FileNotFoundError):
            print(self.log())
