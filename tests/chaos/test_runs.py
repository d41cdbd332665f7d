import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from chaos.checker import GUARANTEES
from chaos.faults import OF_PROCESSES, OF_SERVERS
from chaos.run import plan
from tests.releases.versions import RELEASES


def chaos(*options):
    command = [sys.executable, "-m", "chaos", *options]
    return subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True)


@pytest.mark.timeout(400)
@pytest.mark.parametrize(
    ("options", "faults"),
    [([], OF_PROCESSES + OF_SERVERS), (["--sqlite"], OF_PROCESSES)],
    ids=["postgres+redis", "sqlite"],
)
def test_every_guarantee_is_kept_through_the_faults_that_lose_no_commit(options, faults):
    faults = [fault for fault in faults if "lagging" not in fault.name]
    result = run_through(faults, *options)
    assert "Jobs that a lagging replica never had | 0 |" in result.stdout


@pytest.mark.timeout(400)
@pytest.mark.extra
def test_every_guarantee_is_kept_through_every_kind_of_fault():
    result = run_through(OF_PROCESSES + OF_SERVERS)
    none = r"Jobs that a lagging replica (never had|had unfinished) \| 0 \|"
    assert not re.search(none, result.stdout)


def run_through(faults, *options):
    kinds = [f"--kind={fault.name}" for fault in faults]
    result = chaos("--seed", "5", "--jobs", "100", *kinds, *options)
    assert result.returncode == 0, result.stdout + result.stderr
    assert result.stdout.count("| Kept |") == len(GUARANTEES)
    assert all(f"| {fault.name} | 1 |" in result.stdout for fault in faults)
    assert "| Attempts lost with their lease | 0 |" not in result.stdout
    assert not re.search(r"Fullest rate window.* \| 0 \|", result.stdout)
    assert "| Jobs rolled back | 0 |" not in result.stdout
    assert not re.search(r"\| Completed (by|in|with) .* \| 0 \|", result.stdout)
    return result


@pytest.mark.timeout(400)
@pytest.mark.extra
def test_a_release_that_heeds_no_failover_fails_the_run():
    result = chaos("--release", RELEASES[1][:7], "--kind", "lagging", "--jobs", "10")
    assert result.returncode == 1, result.stdout + result.stderr
    assert "were marked | BROKEN" in result.stdout, result.stdout + result.stderr
    evidence = Path(re.search(r"story are in (.*)\.$", result.stderr)[1])
    assert "Setback(" in (evidence / "jobs.log").read_text()
    shutil.rmtree(evidence)


def test_an_unknown_kind_of_fault_is_refused():
    result = chaos("--sqlite", "--kind", "killed", "--kind", "failover")
    assert result.returncode == 2
    assert "'failover' is in none of:\n  Worker killed\n" in result.stderr


def test_the_seed_decides_the_faults():
    first, again, other = (plan(seed, 50, OF_SERVERS) for seed in (1, 1, 2))
    assert first == again != other
