"""A worker proves itself every ten seconds, and renews its heartbeat only if it passes.

A second heartbeat says that it is live: that a restart would mend nothing, as in a database outage.
"""

import logging
import math
from contextlib import suppress
from functools import partial

from cuebook.model.errors import CuebookError
from cuebook.observability.logs import log
from cuebook.persistence import sql
from cuebook.runtime.maintenance.periodic import PeriodicTask
from cuebook.runtime.runtime import Runtime
from cuebook.runtime.watchdog import STALL
from cuebook.variables import Variables
from cuebook.worker.heartbeat import PERIOD, Heartbeat, heartbeat_path

FETCH_PATIENCE = 30.0
JOB_GRACE = 60.0
LOOP_PATIENCE = 60.0
FEWEST_ABANDONED = 8  # tolerated; a worker with more threads tolerates as many as it has


def _outage(runtime: Runtime) -> str | None:
    try:
        with runtime.upkeep_pool.read() as connection:
            sql.now(connection)
            runtime.ledger.database.check_writable(connection)
    except CuebookError as error:
        return str(error)
    return None


def ailment(runtime: Runtime) -> str | None:
    """Return what is wrong with the worker itself, or None."""
    now, claimer, executors = runtime.clock.now(), runtime.coordinator.claimer, runtime.executors
    if now - runtime.coordinator.turned_at > FETCH_PATIENCE:
        return "the coordinator has stopped fetching"
    for lane in list(claimer.lanes.values()):
        if (order := lane.order) and now - order.began > FETCH_PATIENCE:
            return f"lane {lane.name} has stopped fetching"
    for attempt in runtime.places.copy():
        if (deadline := attempt.deadline) == math.inf:  # a hook has kept its clock from starting
            deadline = attempt.started_at + attempt.rules.deadline
        if attempt.started_at and now > deadline + JOB_GRACE:
            return f"job {attempt.claim.id} is far past its deadline"
    if (lag := executors.loop.lag()) > LOOP_PATIENCE:
        return f"the event loop has been blocked for {lag:.0f} s"
    for stuck, kind in (
        (executors.threads.abandoned, "threads"),
        (executors.loop.abandoned, "tasks"),
    ):
        if stuck > max(FEWEST_ABANDONED, runtime.coordinator.slots.threads):
            return f"{stuck} abandoned {kind} are still stuck"
    if executors.loop.has_lost_resources:
        return "the lifespan ended early"
    if executors.processes and not executors.processes.is_alive:
        return "the process that starts isolated jobs has died"
    return None


def notice(runtime: Runtime) -> str:
    """Return what a person should know of a worker that is healthy all the same."""
    notices = [restore.notice] if (restore := runtime.restores.restore) else []
    if (lag := runtime.executors.loop.lag()) > STALL:
        notices.append(f"the event loop has been blocked for {lag:.0f} s")
    return "; and ".join(notices)


class Health:
    """Keeps a worker's heartbeat. In a host's process, only if the file's path is set."""

    def __init__(self, variables: Variables, *, is_command: bool) -> None:
        self._heartbeat = Heartbeat(heartbeat_path(variables))
        self._live = Heartbeat(heartbeat_path(variables, live=True))
        self._is_live = True
        self._wanted = is_command or variables.text("WORKER_HEARTBEAT_PATH") is not None
        self._problem: str | None = None

    def start(self, runtime: Runtime) -> None:
        """Probe now, and from then on at intervals."""
        if self._wanted:
            self._probe(runtime)
            runtime.every(PeriodicTask("health", lambda: PERIOD, partial(self._probe, runtime)))
            # This is a task of its own, since a silent database holds the probe up.
            self._show_life()
            runtime.every(PeriodicTask("liveness", lambda: PERIOD, self._show_life))

    def close(self) -> None:
        """Beat no more."""
        self._heartbeat.close()
        self._live.close()

    def _show_life(self) -> None:
        if self._is_live:
            with suppress(OSError):  # the probe reports a folder that cannot be written
                self._live.beat()

    def _probe(self, runtime: Runtime) -> None:
        # An outage also stalls claims and jobs, so the worker is not judged by those meanwhile.
        outage = _outage(runtime)
        problem = outage or ailment(runtime)
        self._is_live = problem == outage
        if problem is None:
            try:
                self._heartbeat.beat(notice(runtime))
            except OSError as error:
                problem = f"cannot write the heartbeat: {error}"
        if problem is None and self._problem is not None:
            log(logging.INFO, "healthy again", worker=runtime.name)
        elif problem != self._problem:
            log(logging.WARNING, "unhealthy", worker=runtime.name, reason=problem)
        self._problem = problem


def forget_last_run(variables: Variables) -> None:
    """Remove the heartbeat that an earlier process left, so that a failed boot does not pass."""
    for live in False, True:
        with suppress(OSError):  # the first beat reports it
            Heartbeat(heartbeat_path(variables, live=live)).reset()
