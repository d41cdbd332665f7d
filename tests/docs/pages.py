"""Reads the code blocks of a page, and saves its Python as a reader would."""

import re

from markdown_it import MarkdownIt

from tests.support.programs import ROOT


def blocks(page):
    """The language and the text of each fenced block. `page` is a path from the project's root."""
    tokens = MarkdownIt().parse((ROOT / page).read_text(encoding="utf-8"))
    return [(token.info.strip(), token.content) for token in tokens if token.type == "fence"]


def save(code, folder, name):
    """Add a block to the file that its first line names, or else to `name`. Return that name."""
    if named := re.match(r"# ([\w/]+\.py)\b", code):
        name = named[1]
    (folder / name).parent.mkdir(parents=True, exist_ok=True)
    with (folder / name).open("a", encoding="utf-8") as file:
        print(code, file=file)
    return name


def save_examples(page, folder):
    """Save every Python block of a page, and return the files' names.

    A block that names no file goes on with the last one, which at first is `tasks.py`.
    """
    names = ["tasks.py"]
    for language, code in blocks(page):
        if language == "python":
            names.append(save(code, folder, names[-1]))
    return set(names[1:])
