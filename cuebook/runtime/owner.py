"""What every process that runs actors gives their attempts."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from typing import Any

from cuebook.broker.broker import LedgerBroker
from cuebook.job.attempt import Attempt
from cuebook.model.clock import Clock
from cuebook.model.effects import EffectInfo
from cuebook.model.endings import COMPLETED, Ending, FollowUps
from cuebook.model.jobs import NewJob, Role
from cuebook.model.states import Outcome


class BaseOwner:
    """Is shared by a worker's runtime and the child processes of its isolated lanes."""

    def __init__(self, broker: LedgerBroker, clock: Clock) -> None:
        self.broker, self.ledger, self.clock = broker, broker.ledger, clock
        self.stopping = False
        self.resources: Mapping[str, Any] = {}

    def add_follow_ups(self, attempt: Attempt, ending: Ending, value: object) -> Ending:
        """Return the ending with all that follows from it, given what the actor gave or raised."""
        options, message = self.broker.options, attempt.message
        if message is not None and options.concern(message.actor_name, message.options):
            ending = options.add_follow_ups(
                message, attempt.counts_as, attempt.rules, ending, value
            )
        role, workflow = attempt.claim.role, attempt.rules.workflow
        if not (role or workflow) or ending.outcome is not Outcome.COMPLETED:
            return ending
        result = ending.follow_ups.result if ending.follow_ups else None
        if result is None and (workflow or role == Role.CHILD):
            result = self.ledger.codec.encode_result(attempt.claim.actor, value, exact=True)
        tells_parent = role in (Role.CHILD, Role.UNDO)
        if ending is COMPLETED:  # the usual case, for which `replace` is slow
            return Ending(ending.outcome, follow_ups=FollowUps(result, tells_parent=tells_parent))
        others = ending.follow_ups or FollowUps()
        return replace(ending, follow_ups=replace(others, result=result, tells_parent=tells_parent))

    def make_job(self, message: Any, id: str, role: Role, parent: str) -> NewJob:
        """Return a child or an undo job, or raise `InvalidInput`."""
        return self.broker.builder.relative(message, id, role, parent)

    def around_effect(
        self,
    ) -> Sequence[Callable[[Any, EffectInfo], AbstractContextManager[object]]]:
        """Return the policies' wrappers of a call."""
        return self.broker.last_chain.around_effect
