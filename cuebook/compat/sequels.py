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
JobOf = Callable[[Message[Any]], NewJob]


class Sequels:
    def __init__(self, broker: Broker, results: LedgerResults, job_of: JobOf) -> None:
        self._broker, self._results, self._job_of = broker, results, job_of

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
        # With no hook, since only the ledger will know whether this member is the last.
        callbacks = options.get("group_completion_callbacks", ())
        last = [self._job_of(unnest(each)) for each in callbacks]
        return replace(ending, sequel=Sequel(stored, jobs, group=group, if_last_of_group=last))

    def of_failure(
        self,
        message: Message[Any],
        options: Options,
        ending: Ending,
        error: BaseException,
        counts: Options,
        exhausted: bool,
    ) -> Ending:
        if not ending.final:
            past = {"retries": counts["retries"] + 1, "traceback": ending.traceback}
            message = message.copy(options=past)
        kind, _, text = describe(error).partition(": ")
        jobs = self._callback(options.get("on_failure"), message, {"type": kind, "message": text})
        last = self._callback(exhausted and options.get("on_retry_exhausted"), message, counts)
        return replace(ending, sequel=Sequel(jobs=jobs, if_failed=last))

    def _callback(self, target: Any, message: Message[Any], news: object) -> list[NewJob]:
        if not target:
            return []
        name, args = getattr(target, "actor_name", target), (message.asdict(), news)
        if actor := self._broker.actors.get(name):
            return [self._make(actor.message(*args))]
        # It waits, visibly, for a worker that has the actor.
        return [self._make(Message(message.queue_name, name, args, {}, {}))]

    def _make(self, message: Message[Any]) -> NewJob:
        """Its arguments are not checked: if they do not fit, it waits for code that takes them."""
        self._broker.emit_before("enqueue", message, message.options.get("delay"))
        return self._job_of(message)
