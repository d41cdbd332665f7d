"""What follows an attempt: its result, its callbacks, a pipeline's next step, a group's end.

They are made here and stored with the attempt's ending, so a crash loses none, and a worker that
has lost its claim sends none.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

from dramatiq import Broker, Message

from cuebook.compat.nesting import unnest
from cuebook.compat.results import LedgerResults
from cuebook.model.endings import Ending, Sequel, describe
from cuebook.model.jobs import NewJob

Options = dict[str, Any]


class Sequels:
    def __init__(
        self, broker: Broker, results: LedgerResults, make: Callable[[Message[Any]], NewJob]
    ) -> None:
        self._broker, self._results, self._make = broker, results, make

    def of_success(
        self, message: Message[Any], options: Options, ending: Ending, result: object
    ) -> Ending:
        jobs = self._callback(options.get("on_success"), message, result)
        if target := options.get("pipe_target"):
            step = unnest(target)
            of_actor = self._broker.get_actor(message.actor_name).options
            if not (step.options.get("pipe_ignore") or of_actor.get("pipe_ignore")):
                step = step.copy(args=(*step.args, result))
            jobs.append(self._make(step))
        stored = self._results.encode(result) if options.get("store_results") else None
        group = options.get("group_completion_uuid")
        if not (jobs or stored or group):
            return ending
        last = [self._make(unnest(each)) for each in options.get("group_completion_callbacks", ())]
        return replace(ending, sequel=Sequel(stored, jobs, group=group, if_last_of_group=last))

    def of_failure(
        self,
        message: Message[Any],
        options: Options,
        attempt: int,
        ending: Ending,
        error: BaseException,
    ) -> Ending:
        if not ending.final:
            message = message.copy(options={"retries": attempt, "traceback": ending.traceback})
        kind, _, text = describe(error).partition(": ")
        jobs = self._callback(options.get("on_failure"), message, {"type": kind, "message": text})
        counts = {"retries": attempt - 1, "max_retries": options.get("max_retries", attempt - 1)}
        exhausted = None if ending.final else options.get("on_retry_exhausted")
        sequel = Sequel(jobs=jobs, if_failed=self._callback(exhausted, message, counts))
        return replace(ending, sequel=sequel)

    def _callback(self, target: Any, message: Message[Any], news: object) -> list[NewJob]:
        if not target:
            return []
        name, args = getattr(target, "actor_name", target), (message.asdict(), news)
        if actor := self._broker.actors.get(name):
            return [self._make(actor.message(*args))]
        # It waits, visibly, for a worker that has the actor.
        return [self._make(Message(message.queue_name, name, args, {}, {}))]
