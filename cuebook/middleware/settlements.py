"""The base of Cuebook's own observers, which hear of all the endings of one commit at once."""

from abc import ABC, abstractmethod
from collections.abc import Sequence

from cuebook.job.job import Job
from cuebook.middleware.policy import Policy
from cuebook.model.states import Outcome, State

Settlement = tuple[Job, Outcome, State | None]


class SettlementObserver(Policy, ABC):
    """Is quick and never blocks, so the coordinator calls it itself."""

    def after_settle(self, job: Job, outcome: Outcome, state: State | None) -> None:
        self.after_settle_all([(job, outcome, state)])

    @abstractmethod
    def after_settle_all(self, settlements: Sequence[Settlement]) -> None:
        """Do as `after_settle` does, for each."""
