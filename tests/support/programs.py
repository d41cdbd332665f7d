"""Finds the programs that tests need. Run as a module, it installs the missing ones.

It imports only the standard library, so that it can run while the Python packages arrive.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).resolve().parents[2]
TOOLS = ROOT / ".tools"


class Packages(NamedTuple):
    conda: str | None
    apt: str
    unpack_only: bool = False  # installing it would start a system service


NEEDED = {
    "postgres": Packages(conda="postgresql", apt="postgresql"),
    "redis-server": Packages(conda="redis-server", apt="redis-server"),
    "promtool": Packages(conda=None, apt="prometheus", unpack_only=True),  # not in conda-forge's
    "prometheus": Packages(conda=None, apt="prometheus", unpack_only=True),  # comes with promtool
    "docker-compose": Packages(conda="docker-compose", apt="docker-compose"),
    "chromium-headless-shell": Packages(conda=None, apt="chromium-headless-shell"),
    "pgbouncer": Packages(conda=None, apt="pgbouncer", unpack_only=True),
    "nginx": Packages(conda=None, apt="nginx", unpack_only=True),
    "faketime": Packages(conda=None, apt="faketime"),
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
    fetched = [*sorted(TOOLS.glob("*/bin")), TOOLS / "debian/usr/bin", TOOLS / "debian/usr/sbin"]
    folders = [*os.get_exec_path(), *debian, "/usr/sbin", *fetched]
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
    prefix.parent.mkdir(parents=True, exist_ok=True)
    prefix.unlink(missing_ok=True)
    prefix.symlink_to(elsewhere / package)
    return elsewhere / package


def install_from_conda(names: list[str]) -> None:
    if names and (micromamba := shutil.which("micromamba")):
        _create(micromamba, _prefix("-".join(names)), names)


def conda_environment(packages: list[str]) -> Path:
    """The folder with these packages, such as `postgresql=11`. `program` never looks there."""
    name = "versions/" + "-".join(packages).replace("=", "-")
    if not (done := TOOLS / name / ".installed").exists():
        if not (micromamba := shutil.which("micromamba")):
            raise FileNotFoundError(f"micromamba is needed to install {', '.join(packages)}")
        if _create(micromamba, _prefix(name), packages):
            raise FileNotFoundError(f"conda-forge did not give {', '.join(packages)}")
        done.touch()
    return done.parent.resolve()


def _create(micromamba: str, prefix: Path, packages: list[str]) -> int:
    where = ["--root-prefix", str(TOOLS / "mamba"), "--prefix", str(prefix)]
    channel = ["--override-channels", "--channel", "conda-forge"]
    command = [micromamba, "create", "--yes", "--quiet", *where, *channel, *packages]
    return subprocess.call(command, umask=0o022)


def _install_with_apt(wanted: list[Packages]) -> None:
    sudo = [] if os.geteuid() == 0 else ["sudo"]
    if not wanted or not all(map(shutil.which, [*sudo, "apt-get"])):
        return
    apt = [*sudo, "env", "DEBIAN_FRONTEND=noninteractive", "apt-get", "-qq", "--yes"]
    subprocess.call([*apt, "update"])
    whole = {packages.apt for packages in wanted if not packages.unpack_only}
    unpacked = {packages.apt for packages in wanted if packages.unpack_only}
    if unpacked:
        _unpack(unpacked)
        whole |= _libraries(unpacked)
    install = [*apt, "install", "--no-install-recommends", "--no-upgrade", *sorted(whole)]
    subprocess.call(install, stdout=subprocess.DEVNULL)


def _unpack(packages: set[str]) -> None:
    TOOLS.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        subprocess.call(["apt-get", "-qq", "download", *packages], cwd=folder)
        for archive in Path(folder).glob("*.deb"):
            subprocess.call(["dpkg-deb", "--extract", archive, TOOLS / "debian"], umask=0o022)


def _libraries(packages: set[str]) -> set[str]:
    """The shared libraries that these packages load. Their names vary between releases."""
    command = ["env", "LC_ALL=C", "apt-cache", "depends", *packages]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True).stdout
    return set(re.findall(r"Depends: (lib(?!js)\S+)", listing))


def install_missing(names: Iterable[str] = NEEDED) -> None:
    """Fetch from conda-forge and with apt at once, then with apt what conda-forge did not give."""
    missing = {name: NEEDED[name] for name in names if not _find(name)}
    if not missing:
        return
    print(f"dev: installing {', '.join(missing)}", file=sys.stderr)
    with_conda = [name for name in missing if missing[name].conda and shutil.which("micromamba")]
    with ThreadPoolExecutor() as pool:
        conda = pool.submit(install_from_conda, [missing[name].conda for name in with_conda])
        _install_with_apt([missing[name] for name in missing if name not in with_conda])
        conda.result()
    _install_with_apt([missing[name] for name in with_conda if not _find(name)])
    for name in missing:
        program(name)


if __name__ == "__main__":
    try:
        install_missing(sys.argv[1:] or NEEDED)
    except FileNotFoundError as error:
        sys.exit(f"dev: {error}")
