"""The policy that runs an actor only under a live claim."""

from cuebook.job.job import Job, attempt_of
from cuebook.middleware.policy import Policy
from cuebook.persistence.jobs.claims import disturbed


class Fencing(Policy):
    """Keeps a worker that froze between a claim and its start from running somebody else's job.

    From then on the ledger itself refuses every write of an attempt whose fence has moved.
    """

    def before_attempt(self, job: Job) -> None:
        attempt = attempt_of(job)
        if attempt.started_at - attempt.renewed_at > attempt.lane.lease:
            with attempt.owner.ledger.database.short_pool.read() as connection:
                if True in disturbed(connection, [attempt.claim]).values():
                    raise attempt.lost_error()
