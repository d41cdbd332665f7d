import re
import subprocess
import sys
from pathlib import Path

import pytest

from chaos.checker import GUARANTEES
from chaos.faults import OF_PROCESSES, OF_SERVERS
from chaos.run import plan


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("options", "faults"),
    [([], OF_PROCESSES + OF_SERVERS), (["--sqlite"], OF_PROCESSES)],
    ids=["postgres+redis", "sqlite"],
)
def test_every_guarantee_is_kept_through_every_kind_of_fault(options, faults):
    size = ["--jobs", str(25 * len(faults)), "--faults", str(len(faults))]
    command = [sys.executable, "-m", "chaos", "--seed", "1", *size, *options]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| Kept |") == len(GUARANTEES)
    assert all(f"| {fault.name} | 1 |" in result.stdout for fault in faults)
    assert "| Attempts lost with their lease | 0 |" not in result.stdout
    assert not re.search(r"Fullest rate window.* \| 0 \|", result.stdout)
    assert "| Jobs rolled back | 0 |" not in result.stdout


def test_the_seed_decides_the_faults():
    first, again, other = (plan(seed, 50, sqlite=False) for seed in (1, 1, 2))
    assert first == again != other
