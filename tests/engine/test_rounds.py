"""How the committer splits the writes that jobs wait for into rounds."""

from types import SimpleNamespace

import pytest

from cuebook.job.pending import Latch, Pending
from cuebook.model.jobs import Claim
from cuebook.persistence.jobs.batched_writes import Kind
from cuebook.runtime.committer import Committer


@pytest.mark.parametrize(
    ("jobs", "has_time", "one_writer", "sizes"),
    [
        (8, False, False, [8]),
        (64, False, False, [32, 32]),
        (4, True, False, [4]),
        (16, True, False, [4, 4, 4, 4]),
        (64, True, True, [64]),
    ],
)
def test_marks_are_split_in_order_unless_few_or_on_sqlite(jobs, has_time, one_writer, sizes):
    pool, answers = SimpleNamespace(one_writer=one_writer), []
    committer = Committer(None, pool, None, None, None, answers.extend, None)
    claims = [Claim(n, 1, str(n), "lane", "actor", None, 1, 1, 0, "") for n in range(jobs)]
    marks = [Pending(Kind.MARK, claim, attempt=object(), waiter=Latch()) for claim in claims]
    committer.add(marks)
    taken = []
    while writes := committer.take_round(has_time=has_time):
        committer.answer()  # the round before, as the coordinator does while this one commits
        committer.note_round(writes, {write.claim[:2] for write in writes})
        taken.append(len(writes))
    committer.answer()
    assert taken == sizes
    assert [mark for mark, _ in answers] == marks
