"""Tells the ledger that this worker lives, and adds its counters to the totals there."""

from dramatiq import Middleware

from cuebook.middleware.metrics import Metrics
from cuebook.transport import Transport


class Reporting(Middleware):
    def __init__(self, metrics: Metrics, transport: Transport) -> None:
        self._metrics, self._transport = metrics, transport
