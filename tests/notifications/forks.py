"""`cuebook` commands in real processes, forked from one that has already done the slow imports."""

import os
import sys
import uuid
from pathlib import Path

from cuebook.cli import main
from tests.support.forks import forks


class Command:
    """It starts at once, and is stopped at the end of its `with` block."""

    def __init__(self, *arguments, env, cwd):
        self._files = [Path(cwd, f"{uuid.uuid4().hex}.printed") for _ in ("stdout", "stderr")]
        for file in self._files:
            file.touch()
        self.process = forks.Process(target=_run, args=(arguments, env, cwd, self._files))
        self.process.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.terminate()
        self.wait()

    def wait(self):
        """Gives the exit code."""
        self.process.join(90)
        self.process.kill()
        return self.process.exitcode

    @property
    def stdout(self):
        return self._files[0].read_text()

    @property
    def stderr(self):
        return self._files[1].read_text()


def finished(*arguments, env, cwd, code=0):
    command = Command(*arguments, env=env, cwd=cwd)
    assert command.wait() == code, command.stderr
    return command


def printed(cwd):
    """All that the commands in this folder wrote."""
    return "".join(file.read_text() for file in cwd.glob("*.printed"))


def _run(arguments, env, cwd, files):
    os.chdir(cwd)
    os.environ.clear()
    os.environ.update(env)
    for stream, file in zip((sys.stdout, sys.stderr), files, strict=True):
        os.dup2(os.open(file, os.O_WRONLY), stream.fileno())
    main(list(map(str, arguments)))
