"""Finds the programs that tests need. Run as a module, it installs the missing ones."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

TOOLS = Path(__file__).resolve().parents[2] / ".tools"


class Packages(NamedTuple):
    conda: str | None
    apt: str
    unpack_only: bool = False  # installing it would start a system service


NEEDED = {
    "postgres": Packages(conda="postgresql", apt="postgresql"),
    "redis-server": Packages(conda="redis-server", apt="redis-server"),
    "promtool": Packages(conda=None, apt="prometheus", unpack_only=True),  # not in conda-forge's
    "prometheus": Packages(conda="prometheus", apt="prometheus", unpack_only=True),
    "docker-compose": Packages(conda="docker-compose", apt="docker-compose"),
}


def program(name: str) -> str:
    """The path of a program. A missing one is an error: tests are never skipped for it."""
    if path := _find(name):
        return path
    raise FileNotFoundError(
        f"{name} is neither on PATH nor in {TOOLS}. Install it, or let `./dev test` do so: "
        "it needs micromamba, or apt-get with root or sudo."
    )


def _find(name: str) -> str | None:
    debian = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=_version, reverse=True)
    folders = [*os.get_exec_path(), *debian, *sorted(TOOLS.glob("*/bin")), TOOLS / "debian/usr/bin"]
    return shutil.which(name, path=os.pathsep.join(map(str, folders)))


def _version(folder: Path) -> list[int]:
    return [int(part) for part in folder.parent.name.split(".") if part.isdigit()]


def _prefix(package: str) -> Path:
    """Where to install. PostgreSQL will not run as root, nor from a copy of its folder.

    So if only root can enter the checkout, the package goes elsewhere and `.tools/` links to it.
    """
    prefix = TOOLS / package
    if os.geteuid() != 0 or all(folder.stat().st_mode & 0o001 for folder in TOOLS.parents):
        return prefix
    elsewhere = Path(tempfile.mkdtemp(prefix="cuebook-tools-", dir="/var/tmp"))
    elsewhere.chmod(0o755)
    TOOLS.mkdir(exist_ok=True)
    prefix.unlink(missing_ok=True)
    prefix.symlink_to(elsewhere / package)
    return elsewhere / package


def _install_with_micromamba(package: str) -> None:
    if micromamba := shutil.which("micromamba"):
        where = ["--root-prefix", str(TOOLS / "mamba"), "--prefix", str(_prefix(package))]
        channel = ["--override-channels", "--channel", "conda-forge"]
        command = [micromamba, "create", "--yes", "--quiet", *where, *channel, package]
        subprocess.call(command, umask=0o022)


def _install_with_apt(package: str, unpack_only: bool) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if all(map(shutil.which, [*sudo, "apt-get"])):
        apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "--yes"]
        subprocess.call([*apt, "update"])
        if unpack_only:
            _unpack(package)
        else:
            subprocess.call([*apt, "install", "--no-install-recommends", package])


def _unpack(package: str) -> None:
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.call(["apt-get", "-qq", "download", package], cwd=folder)
        for archive in Path(folder).glob("*.deb"):
            subprocess.call(["dpkg-deb", "--extract", archive, TOOLS / "debian"])


def install_missing() -> None:
    for name, packages in NEEDED.items():
        if not _find(name):
            print(f"dev: installing {name}", file=sys.stderr)
        if not _find(name) and packages.conda:
            _install_with_micromamba(packages.conda)
        if not _find(name):
            _install_with_apt(packages.apt, packages.unpack_only)
        program(name)


if __name__ == "__main__":
    try:
        install_missing()
    except FileNotFoundError as error:
        sys.exit(f"dev: {error}")
