"""Every Python example of the README and the guides runs, and each function in it is called.

A page's blocks are one program, in the files that their first lines name. What a page leaves to its
reader is in `around/PAGE/`: files for the blocks to be added to, and a `check.py` that uses them.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests.docs.pages import blocks, save_examples
from tests.docs.program import watch
from tests.support.backends import only
from tests.support.forks import Fork
from tests.support.programs import ROOT

GUIDES = sorted(page.relative_to(ROOT).as_posix() for page in ROOT.glob("docs/guides/**/*.md"))
PAGES = ["README.md", *GUIDES, "docs/migrating.md", "docs/operating/workers.md"]
WITH_PYTHON = [page for page in PAGES if "python" in dict(blocks(page))]


def run_examples(page, folder):
    if (around := Path(__file__).with_name("around") / Path(page).stem).exists():
        shutil.copytree(around, folder, dirs_exist_ok=True)
    (unrun := folder / "unrun").mkdir()
    for name in save_examples(page, folder):
        watch(folder / name, unrun)
    log = folder / "log"
    process = Fork("tests.docs.program:run", None, env=dict(os.environ), cwd=folder, log=log)
    try:
        assert process.wait(100) == 0
    finally:
        process.kill()
        print(log.read_text())
    assert os.listdir(unrun) == [], f"call these in the page, or in {around}/check.py"


@pytest.mark.parametrize("page", WITH_PYTHON)
def test_a_pages_examples_run(page, tmp_path):
    run_examples(page, tmp_path)
    uses_the_test_kit = any(tmp_path.rglob("test*.py"))
    assert (tmp_path / ".cuebook/ledger.db").exists() != uses_the_test_kit


@only("postgres")
@pytest.mark.parametrize("name", ["async", "effects"])
def test_the_examples_that_have_sql_run_on_postgresql(name, book, tmp_path):
    run_examples(f"docs/guides/{name}.md", tmp_path)
    assert book.jobs.list(state="completed")


@pytest.mark.parametrize("page", [page for page in PAGES if "diff" in dict(blocks(page))])
def test_the_new_side_of_a_diff_runs(page, tmp_path):
    lines = "".join(code for label, code in blocks(page) if label == "diff").splitlines()
    program = [
        "from datetime import timedelta",
        "from cuebook import Cuebook, Rate, Retry",
        *(line[1:] for line in lines if not line.startswith("-")),
        "print(len(book.jobs.list()))",
    ]
    code = "\n".join(program)
    stored = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    assert int(stored) == code.count(".send(")


def test_no_example_escapes_under_another_label():
    labels = {"python", "sh", "diff", "text", "toml", "json", "yaml", "sql", "js", "ts", "mermaid"}
    for page in "README.md", *GUIDES:
        assert set(dict(blocks(page))) <= labels, page


def test_a_function_that_is_never_called_fails_its_page(tmp_path):
    (page := tmp_path / "page.md").write_text("- A list\n\n  ```python\n  def idle(): ...\n  ```\n")
    with pytest.raises(AssertionError, match=r"tasks\.idle, line 1"):
        run_examples(page, tmp_path)
