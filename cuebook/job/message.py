"""A claimed job as a Dramatiq message."""

import dramatiq

from cuebook.job.job import Job
from cuebook.persistence.payloads import Contents


class ClaimedMessage(dramatiq.MessageProxy):
    """What middleware receives. It prints as IDs only, since middleware may log it."""

    def __init__(self, job: Job, contents: Contents) -> None:
        super().__init__(contents.message(job.id, job.lane, job.actor))
        # Copied, since the proxy's own forwarding is slow.
        self.queue_name, self.actor_name, self.message_id = job.lane, job.actor, job.id
        self.args, self.kwargs, self.options = contents.args, contents.kwargs, contents.options
        self.job = job

    def __str__(self) -> str:
        return f"{self.actor_name}[{self.message_id}]"

    __repr__ = __str__
