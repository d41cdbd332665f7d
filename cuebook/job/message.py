"""A job as a Dramatiq message, on its way into the ledger and out again."""

import json
from typing import Any

import dramatiq

from cuebook.job.attempt import Attempt
from cuebook.job.job import Job
from cuebook.job.journal import Journal
from cuebook.model.errors import InvalidInput
from cuebook.model.payload import MAX_BYTES, to_json


def encode_payload(message: dramatiq.Message[Any], options: dict[str, Any]) -> str:
    if type(message.kwargs) is not dict:
        raise InvalidInput(f"kwargs must be a dict, not {type(message.kwargs).__name__}")
    args = to_json("args", message.args)
    kwargs = to_json("kwargs", message.kwargs) if message.kwargs else "{}"
    rest = to_json("options", options) if options else "{}"
    sent = int(message.message_timestamp)
    payload = f'{{"args":{args},"kwargs":{kwargs},"options":{rest},"sent":{sent}}}'
    if len(payload) > MAX_BYTES // 4 and len(f"{args}{kwargs}{rest}".encode()) > MAX_BYTES + 4:
        raise InvalidInput("the arguments are too large: the limit is 1 MiB of JSON in all")
    return payload


def decode_message(job_id: str, lane: str, actor: str, payload: str) -> dramatiq.Message[Any]:
    stored = json.loads(payload)
    return dramatiq.Message(
        lane,
        actor,
        tuple(stored["args"]),
        stored["kwargs"],
        stored["options"],
        job_id,
        stored["sent"],
    )


class ClaimedMessage(dramatiq.MessageProxy):
    """What middleware receives. It prints as IDs only, because Dramatiq logs it."""

    def __init__(self, attempt: Attempt) -> None:
        claim = attempt.claim
        message = decode_message(claim.id, claim.lane, claim.actor, claim.payload)
        super().__init__(message)
        # Copied, since the proxy's own forwarding is slow and these are read for every job.
        self.queue_name, self.actor_name, self.message_id = claim.lane, claim.actor, claim.id
        self.args, self.kwargs, self.options = message.args, message.kwargs, message.options
        self.attempt = attempt
        self.journal = Journal(attempt)
        self.job = Job(attempt, self.journal)

    def __str__(self) -> str:
        return f"{self.actor_name}[{self.message_id}]"

    __repr__ = __str__
