"""Keeps a send's checked recipients out of memory, in a private SQLite database.

SQLite gives it a file only when it outgrows its cache, and no other process can open that file.
Nothing in the ledger is locked while a long list is read.
"""

import json
import sqlite3
import weakref
from collections.abc import Iterator
from itertools import chain, islice
from typing import Any

import orjson

from cuebook.actors.common.sql import CHUNK

Who = tuple[str, str]  # a channel and an identity
Line = tuple[int, str, str, str, str | None]  # a position, a `Who`, variables as JSON, a locale

_CREATE = """
    CREATE TABLE lines (position INTEGER PRIMARY KEY, channel, recipient, variables, locale, sms)
"""
_REMOVE = "DELETE FROM lines WHERE position IN (SELECT value FROM json_each(?))"
_REPEATED = """
    SELECT channel, recipient, json_group_array(json_array(position, variables)) FROM lines
    WHERE (channel, recipient) IN (
        SELECT channel, recipient FROM lines GROUP BY recipient, channel HAVING count(*) > 1
    )
    GROUP BY recipient, channel
"""
_NEXT = """
    SELECT json_group_array(json_array(position, {}))
    FROM (SELECT * FROM lines WHERE position > ? AND {} ORDER BY position LIMIT ?)
"""


class Roster:
    """Holds recipients by their position in the list that was given.

    Lines go in and out a chunk at a time: after each row, SQLite would wait for other threads.
    """

    def __init__(self) -> None:
        self._lines = sqlite3.connect("", check_same_thread=False)  # any thread may collect it
        weakref.finalize(self, self._lines.close)
        self._lines.execute(_CREATE)

    def __len__(self) -> int:
        return int(self._lines.execute("SELECT count(*) FROM lines").fetchone()[0])

    def add(self, lines: Iterator[tuple[*Line, str | None]]) -> None:
        """Add lines, each followed by its text if it is an SMS."""
        while chunk := list(islice(lines, CHUNK)):
            places = ", ".join(["(?, ?, ?, ?, ?, ?)"] * len(chunk))
            self._lines.execute(f"INSERT INTO lines VALUES {places}", list(chain(*chunk)))

    def remove(self, positions: list[int]) -> None:
        """Remove the lines at these positions."""
        self._lines.execute(_REMOVE, [json.dumps(positions)])

    def repeated(self) -> Iterator[tuple[Who, dict[int, dict[str, Any]]]]:
        """Yield each person who has several lines, with their variables in order of position."""
        for channel, identity, lines in self._lines.execute(_REPEATED):
            yield (channel, identity), {n: json.loads(v) for n, v in sorted(json.loads(lines))}

    def sms_texts(self) -> Iterator[str]:
        """Yield the text of each SMS."""
        return (text for chunk in self._read("sms", "sms NOTNULL") for _, text in chunk)

    def chunks(self) -> Iterator[list[Line]]:
        """Yield the lines in order. Some may be removed on the way."""
        return self._read("channel, recipient, variables, locale", "true")

    def _read(self, columns: str, condition: str) -> Iterator[list[Any]]:
        query, last = _NEXT.format(columns, condition), -1
        while chunk := sorted(
            orjson.loads(self._lines.execute(query, (last, CHUNK)).fetchone()[0])
        ):
            last = chunk[-1][0]
            yield chunk
