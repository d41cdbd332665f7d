"""The faults. Each returns only once it has struck and been undone, and raises if it cannot."""

import signal
import time
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from chaos.rules import LEASE
from chaos.stage import PATIENCE


class Fault(NamedTuple):
    name: str
    strike: Callable  # of the stage and a seeded `random.Random`
    needs: str = ""  # faults that need the same thing take turns; others overlap


def kill_worker(stage, chance):
    _signal_a_worker(stage, chance, signal.SIGKILL)


def kill_worker_in_call(stage, chance):
    struck = False
    while not struck:
        with _catch(stage, "call") as event:
            struck = stage.processes.signal(event.pid, signal.SIGKILL)


def freeze_worker(stage, chance):
    pid = _signal_a_worker(stage, chance, signal.SIGSTOP)
    _last_a_while(stage, chance)
    stage.processes.signal(pid, signal.SIGCONT)


def freeze_worker_in_job(stage, chance):
    """It wakes once another has its job, unless it froze on a lock that the other needs."""
    starts = stage.recorder.starts
    with _catch(stage, chance.choice(["start", "call", "return"])) as event:
        stage.processes.signal(event.pid, signal.SIGSTOP)
        before, give_up = starts[event.n], time.monotonic() + 4 * LEASE
        _wait(stage, lambda: starts[event.n] > before or time.monotonic() > give_up)
        stage.processes.signal(event.pid, signal.SIGCONT)


def kill_producer(stage, chance):
    def deaths():
        exits = stage.processes.exits.copy()
        return sum(
            exits[pid] == -signal.SIGKILL for pid in exits.keys() - stage.processes.killed.keys()
        )

    before = deaths()
    stage.send_next(10, style="then die")
    _wait(stage, lambda: deaths() > before)


def flush_redis(stage, chance):
    with stage.redis.client() as client:
        client.flushall()


def restart(server, how, stage, chance, *, at_once=True):
    getattr(stage, server).stop(how)
    if not at_once:
        _last_a_while(stage, chance)
    getattr(stage, server).start()


def break_database_link(how, stage, chance):
    _break_link(chance.choice(stage.proxies), how, stage, chance)


def break_redis_link(how, stage, chance):
    _break_link(stage.redis_proxy, how, stage, chance)


def lose_reply(whose, watch, markers, stage, chance):
    """The statement commits, and its connection is cut before the client hears so."""
    proxies = stage.proxies[whose]
    before = sum(proxy.lost_replies for proxy in proxies)
    for proxy in proxies:
        getattr(proxy, watch)(*markers)
    _wait(stage, lambda: sum(proxy.lost_replies for proxy in proxies) > before)
    for proxy in proxies:
        proxy.spare_replies()


def _catch(stage, verb):
    ambush = stage.recorder.ambush(verb)
    _wait(stage, lambda: ambush.event)
    return ambush


def _signal_a_worker(stage, chance, number):
    def strike():
        pid = chance.choice(stage.processes.pids("worker") or [None])
        return stage.processes.signal(pid, number) and pid

    return _wait(stage, strike)


def _break_link(proxy, how, stage, chance):
    getattr(proxy, how)()
    _last_a_while(stage, chance)
    proxy.restore()


def _last_a_while(stage, chance):
    """Shorter or longer than a lease, and now and then past the engine's 10 s timeouts."""
    stage.closing.wait(12 if chance.random() < 0.08 else chance.uniform(0.2, 2 * LEASE))


def _wait(stage, condition):
    give_up = time.monotonic() + PATIENCE
    while not (value := condition()):
        if stage.closing.wait(0.02) or time.monotonic() > give_up:
            raise TimeoutError("its moment never came")
    return value


def _lost_reply(to, whose, watch, *markers):
    return Fault(f"Cut after {to} commits", partial(lose_reply, whose, watch, markers), "replies")


_PRODUCERS, _WORKERS = slice(1), slice(1, None)

OF_PROCESSES = [
    Fault("Worker killed", kill_worker),
    Fault("Worker killed in a call", kill_worker_in_call),
    Fault("Worker frozen", freeze_worker, "freezer"),
    Fault("Worker frozen until its job is taken", freeze_worker_in_job, "freezer"),
    Fault("Producer killed after its commit", kill_producer, "producer"),
]
OF_SERVERS = [
    Fault("Redis flushed", flush_redis, "redis"),
    Fault("Redis stopped", partial(restart, "redis", signal.SIGINT, at_once=False), "redis"),
    Fault("Redis killed and restarted", partial(restart, "redis", signal.SIGKILL), "redis"),
    Fault("Redis connections stalled", partial(break_redis_link, "stall"), "redis"),
    Fault("Redis connections cut", partial(break_redis_link, "cut"), "redis"),
    Fault("PostgreSQL restarted", partial(restart, "postgres", signal.SIGINT), "postgres"),
    Fault("PostgreSQL crashed", partial(restart, "postgres", signal.SIGQUIT), "postgres"),
    Fault("Database connections stalled", partial(break_database_link, "stall"), "link"),
    Fault("Database connections cut", partial(break_database_link, "cut"), "link"),
    # A prepared statement travels without its text, so the first three are known by their values.
    _lost_reply("a claim", _WORKERS, "lose_reply_with", b'{"args":'),
    _lost_reply("a dispatch mark", _WORKERS, "lose_reply", b'"returned":false'),
    _lost_reply("a completion", _WORKERS, "lose_reply", b'"completes":true'),
    _lost_reply("a job's transaction", _WORKERS, "lose_reply", b"chaos_writes", b"COMMIT\0"),
    _lost_reply("a send", _PRODUCERS, "lose_reply", b"COMMIT\0"),
]
