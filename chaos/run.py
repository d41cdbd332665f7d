"""Feeds jobs at a steady pace, and spreads the faults evenly over them."""

import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

from chaos.stage import PATIENCE

_SECONDS_BETWEEN_FAULTS = 1.2
_SLOWEST_PACE, _FASTEST_PACE = 20, 1000  # jobs a second
_BATCHES_A_SECOND = 5
_LONGEST_BACKLOG, _SECONDS_OF_BACKLOG = 1000, 10  # a slow machine is fed less


def plan(seed, count, kinds):
    """Each kind of fault comes once, in a seeded order, before any comes again."""
    chance, faults = random.Random(seed), []
    while len(faults) < count:
        faults += chance.sample(kinds, len(kinds))
    return faults[:count]


def run(stage, jobs, faults, on_fault=lambda number, fault: None):
    """Sends `jobs`, and more for as long as a fault is still under way."""
    pace = jobs / (len(faults) * _SECONDS_BETWEEN_FAULTS or 1)
    pace = min(max(pace, _SLOWEST_PACE), _FASTEST_PACE)
    backlog = min(pace * _SECONDS_OF_BACKLOG, _LONGEST_BACKLOG)
    turns = defaultdict(threading.Lock)
    began = fed_at = time.monotonic()
    fed, struck, under_way = 0, 0, {}  # faults send jobs of their own besides
    with ThreadPoolExecutor(32) as threads:
        try:
            while stage.sent < jobs or struck < len(faults) or under_way:
                moved, now = stage.recorder.moved, time.monotonic()
                if fed < (now - began) * pace and stage.sent < moved + backlog:
                    stage.send_next(size := int(pace / _BATCHES_A_SECOND))
                    fed, fed_at = fed + size, now
                elif now > fed_at + PATIENCE:
                    raise TimeoutError(f"jobs stopped moving after {moved} of {stage.sent}")
                else:
                    time.sleep(0.02)
                for future in [each for each in under_way if each.done()]:
                    future.result()  # which raises if the fault could not strike
                    del under_way[future]
                is_due = struck < len(faults) and moved >= jobs * (struck + 1) / (len(faults) + 1)
                if is_due and _may_join(fault := faults[struck], under_way.values()):
                    on_fault(struck := struck + 1, fault)
                    chance = random.Random(f"{stage.seed} fault {struck}")
                    locks = [turns[need] for need in fault.needs.split()]
                    under_way[threads.submit(_strike, fault, locks, stage, chance)] = fault
            stage.see_every_actor_complete()
        finally:
            stage.closing.set()


def _may_join(fault, others):
    return not any(fault.is_alone or other.is_alone for other in others)


def _strike(fault, locks, stage, chance):
    with ExitStack() as turn:
        for lock in locks:
            turn.enter_context(lock)
        try:
            fault.strike(stage, chance)
        except TimeoutError as error:
            raise TimeoutError(f"{fault.name}: {error}") from None
