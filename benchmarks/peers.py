"""Installs the peers in `.tools/peers`, apart from Cuebook's own packages."""

import os
import shutil
import subprocess
import sys
from functools import cache
from pathlib import Path

import click

from tests.support.programs import TOOLS, install_from_conda

DRIVERS = Path(__file__).with_name("drivers")
HOME = TOOLS.resolve() / "peers"
NODE_MODULES = HOME / "node" / "node_modules"
OLDEST_NODE = (22, 12)  # for pg-boss


def _install(pins, folder, *commands, **options):
    """Run the commands, unless that was done for these very pins."""
    stamp = folder / "installed"
    if stamp.exists() and stamp.read_text() == pins.read_text():
        return
    click.echo(f"Installing the peers of {pins.name}", err=True)
    folder.mkdir(parents=True, exist_ok=True)
    shutil.copy(pins, folder)
    for command in commands:
        if subprocess.call(command, cwd=folder, stdout=sys.stderr, **options):
            raise click.ClickException(f"could not install the peers of {pins}")
    shutil.copy(pins, stamp)


@cache
def python():
    folder = HOME / "python"
    path = folder / "bin" / "python"
    pip = [path, "-m", "pip", "install", "--quiet", "--requirement", "requirements.txt"]
    _install(DRIVERS / "requirements.txt", folder, [sys.executable, "-m", "venv", folder], pip)
    return path


def node_version(path):
    return subprocess.check_output([path, "--version"], text=True).strip().removeprefix("v")


def _find_node():
    for path in shutil.which("node"), shutil.which(TOOLS / "nodejs" / "bin" / "node"):
        if path and tuple(map(int, node_version(path).split(".")[:2])) >= OLDEST_NODE:
            return Path(path)
    return None


@cache
def node():
    if not _find_node():
        install_from_conda(["nodejs"])
    if not (path := _find_node()):
        raise click.ClickException(
            "BullMQ and pg-boss need Node.js 22.12 or later on PATH, or micromamba to fetch it. "
            "Or leave them out with --systems."
        )
    npm = ["npm", "install", "--silent", "--no-package-lock", "--ignore-scripts", "--no-audit"]
    environment = os.environ | {"PATH": os.pathsep.join([str(path.parent), *os.get_exec_path()])}
    _install(DRIVERS / "package.json", NODE_MODULES.parent, npm, env=environment)
    return path
