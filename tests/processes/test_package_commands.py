"""Commands that other distributions add: real wheels, unpacked on the path of a real process."""

import json
import os
import re
import subprocess
import sys
import tomllib
import zipfile
from importlib.metadata import packages_distributions
from pathlib import Path

import pytest
from hatchling.builders.wheel import WheelBuilder

from cuebook.cli.extras import _EXTRAS
from cuebook.cli.output import print_table
from tests.docs.pages import blocks
from tests.support.programs import ROOT

*_, (_, ENTRY_POINTS), (_, COMMANDS) = blocks("docs/guides/packages.md")

APP = """
from dataclasses import dataclass
from decimal import Decimal
from cuebook import Cuebook, InvalidInput

@dataclass
class Invoice:
    id: str
    total: Decimal
    by: str
    reason: str

class Billing:
    def void(self, id, *, by, reason):
        if id == "0":
            raise InvalidInput("there is no invoice 0")
        return Invoice(id, Decimal("9.50"), by, reason)

book, bare = Cuebook(), Cuebook()
book.add_package("billing", Billing())
"""


def saying(words):
    return f"import click\n@click.command()\ndef command(): print({words!r})"


def declaring(**modules):
    lines = (f'{name} = "{module}:command"' for name, module in modules.items())
    return "\n".join(['[project.entry-points."cuebook.commands"]', *lines])


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")

    def install(name, settings, **modules):
        source = tmp_path_factory.mktemp(name)
        (source / "pyproject.toml").write_text(
            f'[project]\nname = "{name}"\nversion = "1"\n{settings}'
        )
        (source / name).mkdir()
        for module, text in {"__init__": "", **modules}.items():
            (source / name / f"{module}.py").write_text(text)
        (wheel,) = WheelBuilder(str(source)).build(directory=str(source), versions=["standard"])
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(site)

    install("billing", ENTRY_POINTS, commands=COMMANDS, app=APP)
    broken = {name: f"faulty.{name}" for name in ("raises", "exits", "absent", "other", "pdf")}
    install(
        "faulty",
        'optional-dependencies = {pdf = ["no-such-library"]}\n' + declaring(**broken),
        raises="1 / 0",
        exits="raise SystemExit(0)",
        other="command = 7",
        pdf="import no_such_library",
    )
    shared = declaring(health="rival.says", orders="rival.says", report="rival.says")
    install("rival", shared, says=saying("rival's"))
    install("second", declaring(report="second.says"), says=saying("second's"))
    return site


@pytest.fixture
def cuebook(site, tmp_path):
    def cuebook(line, status=0, before="", **variables):
        program = f"{before}\nfrom cuebook.cli import main; main(prog_name='cuebook')"
        path = os.pathsep.join(map(str, [ROOT, site]))
        done = subprocess.run(
            [sys.executable, "-c", program, *line.split()],
            env={"PYTHONPATH": path, "LOGNAME": "sara", **variables},
            cwd=tmp_path,
            capture_output=True,
            text=True,
        )
        assert done.returncode == status, done.stdout + done.stderr
        assert "Traceback" not in done.stderr
        return done.stdout + done.stderr

    return cuebook


def without(*modules):
    return f"import sys; sys.modules.update(dict.fromkeys({modules}))"


def test_the_guides_command_runs_on_the_apps_package(cuebook):
    printed = cuebook("invoices void 7 --reason twice --json", CUEBOOK_APP="billing.app:book")
    assert json.loads(printed) == {"id": "7", "total": "9.50", "by": "sara", "reason": "twice"}
    printed = cuebook("billing:invoices void 7 --by omar --app billing.app:book")
    assert printed.split() == ["id", "7", "total", "9.50", "by", "omar", "reason", "-"]


def test_its_errors_are_one_line(cuebook):
    assert cuebook("invoices void 0 --app billing.app:book", 1) == "Error: there is no invoice 0\n"
    assert "this app has no billing" in cuebook("invoices void 7 --app billing.app:bare", 1)
    assert "No such command 'invoice'" in cuebook("invoice", 2)


def test_help_and_completion_list_every_command_and_import_none(cuebook):
    before = "import atexit, sys; atexit.register(lambda: print('modules:', *sys.modules))"
    completing = {"_CUEBOOK_COMPLETE": "zsh_complete", "COMP_WORDS": "cuebook", "COMP_CWORD": "1"}
    for line, variables in ("--help", {}), ("", completing):
        printed = cuebook(line, before=before, CUEBOOK_APP="no_such_app", **variables)
        page, _, modules = " ".join(printed.split()).partition("modules:")
        assert "worker Run jobs." in page
        assert "orders Create and read orders, and set stock." in page
        assert "invoices Void an invoice." in page
        assert "raises A command of faulty." in page
        heavy = r"billing|faulty|rival|sqlalchemy|cuebook\.(actors|cli\.commands)"
        assert "click" in modules.split()
        assert [name for name in modules.split() if re.match(heavy, name)] == []


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("raises", "raised ZeroDivisionError: division by zero"),
        ("exits", "raised SystemExit: 0"),
        ("absent", "No module named 'faulty.absent'"),
        ("other", "faulty.other:command is not a click command"),
        ("pdf", "'no_such_library'. An extra may have it: pip install 'faulty[pdf]'"),
    ],
)
def test_a_broken_command_says_whose_it_is_and_why(cuebook, name, why):
    printed = cuebook(name, 1)
    assert printed.startswith(f"Error: the command {name!r} of faulty cannot be used: ")
    assert why in printed


def test_a_ready_command_names_the_extra_that_it_lacks(cuebook):
    printed = cuebook("verify credential.json", 1, before=without("base58"))
    assert "base58 is missing: pip install 'cuebook[actors]'" in printed


def test_cuebook_keeps_its_names_and_a_rival_has_its_full_one(cuebook):
    assert "heartbeat file" in cuebook("health --help")
    assert "Create and read orders" in cuebook("orders --help")
    assert cuebook("rival:health") == cuebook("rival:orders") == "rival's\n"
    page = " ".join(cuebook("--help").split())
    assert "rival:health A command of rival." in page
    assert "'health' of rival shares its name with another, so run it as" in page


def test_a_name_that_two_packages_share_runs_neither(cuebook):
    assert "run `cuebook rival:report` or `cuebook second:report`" in cuebook("report", 1)
    assert cuebook("second:report") == "second's\n"


def test_the_engines_commands_read_no_entry_points(cuebook):
    assert "heartbeat file" in cuebook("health --help", before=without("cuebook.cli.entry_points"))


def test_an_account_with_no_name_may_act(cuebook):
    nameless = "import pwd; pwd.getpwuid = {}.__getitem__"
    printed = cuebook("invoices void 7 --app billing.app:book --json", before=nameless, LOGNAME="")
    assert json.loads(printed)["by"] == "unknown"


def test_a_plain_install_with_no_app_is_asked_for_one(cuebook):
    printed = cuebook("status", 1, before=without("jinja2"))
    assert "set CUEBOOK_APP. For the ready actors, jinja2 is missing" in printed
    assert "CUEBOOK_APP" not in cuebook("status cuebook.app", 1, before=without("jinja2"))


@pytest.mark.parametrize("extra", ["actors", "web"])
def test_every_library_of_an_extra_is_known_to_be_its_own(extra):
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    wanted = {re.match(r"[\w-]+", each)[0] for each in project["optional-dependencies"][extra]}
    installed = packages_distributions()
    known = {name for module in _EXTRAS[extra] for name in installed[module]}
    assert {name.lower().replace("_", "-") for name in known} == wanted


def test_a_dumb_terminal_cuts_no_cell(monkeypatch, capsys):
    monkeypatch.setenv("TERM", "dumb")
    monkeypatch.setenv("FORCE_COLOR", "1")
    print_table(["id"], [["x" * 200]])
    assert "x" * 200 in capsys.readouterr().out
