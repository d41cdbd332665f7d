"""What a worker remembers of its calls, to write back after a restore."""

import tracemalloc
from uuid import uuid4

import pytest

from cuebook.model.effects import Call, CallOutcome, IfUnknown
from cuebook.model.jobs import Claim
from cuebook.persistence.jobs.batched_writes import Kind, Write
from cuebook.runtime.maintenance import call_memory
from cuebook.runtime.maintenance.call_memory import CallMemory

MARK = Call(2**40, 1, "größe", "reference", IfUnknown.HOLD, 5000, undo='{"actor":"refund"}')
HAPPENED = MARK.answered(CallOutcome.HAPPENED, '{"id":7}')


def remember(memory, call, *numbers):
    claims = [Claim(n, call.fence, f"id-{n}", "lane", "actor", None, 1, 1, 0, "") for n in numbers]
    memory.add([Write(Kind.REPORT, claim, call) for claim in claims])


def numbers_in(memory):
    return [each.number for each in memory.calls()][::-1]


@pytest.fixture
def memory():
    return CallMemory()


def test_a_call_comes_back_with_its_outcome_and_the_time_of_its_mark(memory):
    remember(memory, MARK, 1, 2)
    marked_by = next(memory.calls()).marked_by
    remember(memory, HAPPENED, 1)
    calls = list(memory.calls())
    assert calls == [(2, "id-2", MARK, marked_by), (1, "id-1", HAPPENED, marked_by)]
    call = calls[1].call
    assert call.fate is CallOutcome.HAPPENED
    assert call.if_unknown is IfUnknown.HOLD


@pytest.mark.parametrize("fate", [CallOutcome.NOT_SENT, CallOutcome.REJECTED])
def test_calls_that_were_refused_are_forgotten_and_push_out_no_other(memory, monkeypatch, fate):
    monkeypatch.setattr(call_memory, "MOST_CALLS", 2)
    remember(memory, HAPPENED, 1)
    for number in range(2, 9):
        remember(memory, MARK, number)
        remember(memory, MARK.answered(fate), number, number + 10)  # the last was never marked
    assert numbers_in(memory) == [1]


def test_a_mark_that_is_heard_of_after_one_of_the_latest_refusals_is_not_kept(memory, monkeypatch):
    monkeypatch.setattr(call_memory, "MOST_REFUSALS", 2)
    remember(memory, MARK.answered(CallOutcome.NOT_SENT), 1, 2, 3)
    remember(memory, MARK, 1, 2, 3, 4)
    assert numbers_in(memory) == [1, 4]


def test_an_earlier_refusal_does_not_contradict_what_a_lookup_found(memory):
    remember(memory, MARK.answered(CallOutcome.NOT_SENT), 1)
    remember(memory, HAPPENED, 1)
    assert (numbers_in(memory), memory.refused_since(memory.calls())) == ([1], [])


def test_calls_that_are_only_assumed_push_out_no_real_one(memory, monkeypatch):
    monkeypatch.setattr(call_memory, "MOST_CALLS", 2)
    remember(memory, MARK, 1)
    remember(memory, MARK._replace(calls=0), 2, 3)
    assert numbers_in(memory) == [1]


def test_an_unknown_call_is_forgotten_once_it_is_ruled_out(memory):
    remember(memory, MARK, 1, 2)
    remember(memory, MARK.answered(CallOutcome.UNKNOWN), 1, 2)
    remember(memory, MARK.answered(CallOutcome.RULED_OUT), 1)
    assert numbers_in(memory) == [2]


def test_the_oldest_go_once_the_others_are_enough(memory, monkeypatch):
    monkeypatch.setattr(call_memory, "MOST_CALLS", 3)
    remember(memory, HAPPENED, 1, 2)
    remember(memory, HAPPENED, 3, 4)
    assert numbers_in(memory) == [1, 2, 3, 4]
    remember(memory, HAPPENED, 5)
    remember(memory, MARK, 6, 7, 8, 9)
    assert numbers_in(memory) == [3, 4, 5, 7, 8, 9]


def test_large_results_push_out_the_oldest_sooner_but_never_the_newest(memory):
    remember(memory, HAPPENED._replace(result="1" * 2**20), *range(24))
    assert numbers_in(memory) == list(range(16, 24))


@pytest.mark.parametrize("call", [MARK, HAPPENED], ids=["unanswered", "answered"])
def test_a_revision_forgets_some_and_dates_others_afresh(memory, call):
    remember(memory, call, *range(250))
    first, second, third, *rest = memory.calls()
    memory.revise(orphans=[first], lost=[second, third], left=[third])
    rewritten, *others = memory.calls()
    assert others == [third._replace(marked_by=None), *rest]
    assert rewritten.key == second.key
    assert rewritten.marked_by > second.marked_by


def test_reading_and_revising_a_full_memory_take_little_more(memory):
    remember(memory, HAPPENED, *range(call_memory.MOST_CALLS))
    tracemalloc.start()
    try:
        assert sum(1 for _ in memory.calls()) == call_memory.MOST_CALLS
        memory.revise(orphans=(), lost=(), left=())
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert peak < 8e6


def test_a_full_memory_is_smaller_than_its_text_and_still_forgets_the_oldest(memory):
    most = call_memory.MOST_CALLS
    tracemalloc.start()
    try:
        for number in range(2 * most):
            remember(memory, HAPPENED._replace(reference=str(uuid4())), number)
            if number % 5000 == 0:
                memory.compress()
        memory.compress()
        size, _ = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert size < 80 * most  # of about 170 bytes for each
    numbers = numbers_in(memory)
    assert most <= len(numbers) < 1.03 * most
    assert numbers == list(range(2 * most - len(numbers), 2 * most))


def test_calls_that_are_forgotten_while_they_are_compressed_stay_so(memory, monkeypatch):
    monkeypatch.setattr(call_memory, "MOST_CALLS", 800)
    remember(memory, HAPPENED, *range(800))
    later, compress = list(range(800, 816)), call_memory.zlib.compress

    def add_meanwhile(*arguments, **options):
        remember(memory, HAPPENED, *later)
        later.clear()
        return compress(*arguments, **options)

    monkeypatch.setattr(call_memory.zlib, "compress", add_meanwhile)
    memory.compress()
    assert numbers_in(memory) == list(range(16, 816))
