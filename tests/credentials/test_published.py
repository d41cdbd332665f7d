"""Credentials that others signed. The set is not ours to ship, so it is read from beside us."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from cuebook.cli import main

FOLDER = Path(
    os.environ.get("CREDENTIAL_SAMPLES", Path(__file__).parents[3] / "shared/data/credentials")
)
MANIFEST = FOLDER / "manifest.json"
SAMPLES = json.loads(MANIFEST.read_text())["credentials"] if MANIFEST.exists() else []
NAMES = {
    "proof": "proof",
    "status": "status",
    "validity": "temporal",
    "schema": "schemaConformance",
}


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["file"])
def test_it_gives_the_expected_results(sample):
    options = ["--json", "--offline", "--documents", str(FOLDER), "--at", sample["evaluate_at"]]
    result = CliRunner().invoke(main, ["verify", str(FOLDER / sample["file"]), *options])
    envelope = json.loads(result.stdout)
    for theirs, ours in NAMES.items():
        expected, reason = sample["expected"][theirs], envelope["reasons"].get(ours, {}).get("code")
        assert envelope["checks"][ours] == (expected if expected in ("pass", "fail") else "not_run")
        assert (reason is None) == (expected in ("pass", "none"))
        assert reason == sample["expected_detail"].get(f"{theirs}_reason", reason)
    assert envelope["details"].items() >= sample["fields"].items()
    is_good = sample["expected"]["proof"] == "pass" and sample["expected"]["status"] in (
        "pass",
        "none",
    )
    assert result.exit_code == (0 if is_good else 1)
