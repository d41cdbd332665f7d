"""Finds a flow-controlled lane's next jobs, so that its partitions take turns.

The head of the lane may be all one partition's. So while the head is full, the worker also goes
round the partitions by name, a page at each look.
"""

import itertools
from collections.abc import Sequence

import sqlalchemy as sa

from cuebook.model.flow import Candidate, Flow, admit, in_turn, room_in
from cuebook.model.jobs import Claim, Ticket
from cuebook.persistence import partitions
from cuebook.persistence.flow import read_candidates, read_usage
from cuebook.persistence.head import read_head

_HEAD = 64
_PAGE = 64  # partitions
_PAGES_AT_ONCE = 32  # when none of them has a job that can start
_FROM_EACH = 8
_REMEMBERED = 10_000


class Turns:
    def __init__(self, lane: str, flow: Flow) -> None:
        self._lane, self._flow = lane, flow
        self._cursor = ""
        self._offered: dict[int, str] = {}
        self._served: dict[str, int] = {}
        self._turn = itertools.count(1)

    def read(self, connection: sa.Connection, actors: Sequence[str], limit: int) -> list[Ticket]:
        """Only a forecast: the claim checks the limits again under the lane's lock."""
        head = [ticket.number for ticket in read_head(connection, self._lane, actors, _HEAD)]
        if not head:
            return []
        found = set(read_candidates(connection, head, actors))
        if len(head) == _HEAD:
            found.update(self._next_page(connection, actors))
        usage = read_usage(connection, self._lane, self._flow, (job.partition for job in found))
        jobs = admit(self._flow, usage, in_turn(found, usage.running, self._served))[:limit]
        self._offered = {job.number: job.partition for job in jobs}
        return [Ticket(job.priority, job.run_at, job.number, self._lane) for job in jobs]

    def served(self, claims: Sequence[Claim]) -> None:
        for claim in claims:
            name = self._offered[claim.number]
            self._served.pop(name, None)
            self._served[name] = next(self._turn)
            if len(self._served) > _REMEMBERED:
                del self._served[next(iter(self._served))]

    def _next_page(self, connection: sa.Connection, actors: Sequence[str]) -> list[Candidate]:
        lane = self._lane
        loose = partitions.due(connection, lane, [""], actors, _FROM_EACH)
        found: list[Candidate] = []
        for _ in range(_PAGES_AT_ONCE):
            names = partitions.after(connection, lane, self._cursor, _PAGE)
            self._cursor = names[-1] if len(names) == _PAGE else ""
            usage = read_usage(connection, lane, self._flow, names)
            if self._flow.ordered:
                numbers = list(usage.next_in_order)
            else:
                free = [name for name in names if room_in(self._flow, usage, name) > 0]
                numbers = partitions.due(connection, lane, free, actors, _FROM_EACH)
            due = read_candidates(connection, numbers, actors)
            found = [job for job in due if room_in(self._flow, usage, job.partition) > 0]
            if found or not self._cursor:
                break
        return found + (read_candidates(connection, loose, actors) if loose else [])
