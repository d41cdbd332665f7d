"""Feeds jobs at a steady pace, and spreads the faults evenly over them."""

import random
import threading
import time
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

from chaos.faults import OF_PROCESSES, OF_SERVERS
from chaos.stage import PATIENCE

_SECONDS_BETWEEN_FAULTS = 1.2
_SLOWEST_PACE, _FASTEST_PACE = 20, 1000  # jobs a second
_BATCHES_A_SECOND = 5
_LONGEST_BACKLOG = 2000


def plan(seed, count, *, sqlite):
    """Each kind of fault comes once, in a seeded order, before any comes again."""
    kinds = OF_PROCESSES if sqlite else OF_PROCESSES + OF_SERVERS
    chance, faults = random.Random(seed), []
    while len(faults) < count:
        faults += chance.sample(kinds, len(kinds))
    return faults[:count]


def run(stage, jobs, faults, on_fault=lambda number, fault: None):
    """Sends `jobs`, and more for as long as a fault is still under way."""
    pace = jobs / (len(faults) * _SECONDS_BETWEEN_FAULTS or 1)
    pace = min(max(pace, _SLOWEST_PACE), _FASTEST_PACE)
    turns = defaultdict(threading.Lock, {"": nullcontext()})
    began = fed_at = time.monotonic()
    struck = []
    with ThreadPoolExecutor(32) as threads:
        try:
            while stage.sent < jobs or len(struck) < len(faults) or not _all_done(struck):
                started, now = len(stage.recorder.starts), time.monotonic()
                if stage.sent < min((now - began) * pace, started + _LONGEST_BACKLOG):
                    stage.send_next(int(pace / _BATCHES_A_SECOND))
                    fed_at = now
                elif now > fed_at + PATIENCE:
                    raise TimeoutError(f"jobs stopped moving after {started} of {stage.sent}")
                else:
                    time.sleep(0.02)
                number = len(struck) + 1
                if number <= len(faults) and started >= jobs * number / (len(faults) + 1):
                    on_fault(number, fault := faults[number - 1])
                    chance = random.Random(f"{stage.seed} fault {number}")
                    struck.append(threads.submit(_strike, fault, turns[fault.needs], stage, chance))
        finally:
            stage.closing.set()


def _strike(fault, turn, stage, chance):
    with turn:
        try:
            fault.strike(stage, chance)
        except TimeoutError as error:
            raise TimeoutError(f"{fault.name}: {error}") from None


def _all_done(futures):
    """Raises the error of any that failed."""
    return len([future.result() for future in futures if future.done()]) == len(futures)
