"""The base of Cuebook's own observers, which hear of all the endings of one commit at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from cuebook.job.job import Job
from cuebook.middleware.policy import Policy
from cuebook.model.states import Outcome, State

Settlement = tuple[Job, Outcome, State | None]


class SettlementObserver(Policy, ABC):
    """Is quick and never blocks, so the coordinator calls it itself."""

    @abstractmethod
    def after_settle_all(self, settlements: Sequence[Settlement]) -> None:
        """Hear of these endings, in place of a call of `after_settle` for each."""
