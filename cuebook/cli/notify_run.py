"""`cuebook notify --run`: work the lane in this process until a file's deliveries settle."""

import time

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeElapsedColumn

from cuebook import Cuebook, LedgerUnavailable
from cuebook.actors.notifications import Notifications, Status
from cuebook.actors.notifications.channels import CHANNELS
from cuebook.cli.notify_report import Report


def deliver(book: Cuebook, notifications: Notifications, report: Report) -> bool:
    """Return False if the person at the keyboard stopped it. What is queued stays queued."""
    lane = CHANNELS[report.channel].lane
    try:
        if _pending(report):
            with book.worker([lane]):
                _watch(book, notifications, report, lane)
    except KeyboardInterrupt:
        return False
    finally:
        report.refresh(notifications)
    return True


def _watch(book: Cuebook, notifications: Notifications, report: Report, lane: str) -> None:
    console = Console(stderr=True, markup=False, highlight=False, soft_wrap=True)
    columns = (
        BarColumn(),
        MofNCompleteColumn(),
        TimeElapsedColumn(),
        TextColumn("{task.description}"),
    )
    total, said = len(report.deliveries), set()
    with Progress(
        *columns, console=console, transient=True, disable=not console.is_terminal
    ) as bar:
        task = bar.add_task("sending", total=total)
        while True:
            started = time.monotonic()
            try:
                # In the order of a job's life, so that no reading is ahead of the next.
                rate_wait, jobs = book.lanes.rate_wait(lane), book.counts(lane)
                report.refresh(notifications)
                # With no job left to run, a delivery that lost its own would be awaited for ever.
                if not _pending(report) or not (jobs["waiting"] + jobs["delayed"] + jobs["active"]):
                    return
                doing = _doing(jobs, rate_wait)
                if book.lanes.is_paused(lane):
                    doing = f"the lane is paused, so waiting for `cuebook lanes resume {lane}`"
            except LedgerUnavailable:
                doing = "waiting for the database"
            bar.update(task, completed=total - _pending(report), description=doing)
            if doing != "sending" and doing not in said:
                said.add(doing)
                console.print(f"{total - _pending(report):,} of {total:,} done; {doing}.")
            # A long list is slow to read, so it is read less often.
            time.sleep(max(0.1, 5 * min(time.monotonic() - started, 2)))


def _doing(jobs: dict[str, int], rate_wait: float) -> str:
    if jobs["active"]:
        return "sending"
    if jobs["waiting"]:
        return "waiting for the rate limit" if rate_wait else "sending"
    return "waiting to try again"


def _pending(report: Report) -> int:
    return report.counts[Status.QUEUED] + report.counts[Status.SENDING]
