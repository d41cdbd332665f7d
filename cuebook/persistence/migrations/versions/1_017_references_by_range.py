"""The index of references, now by ranges of jobs, so that new calls share its pages."""

import sqlalchemy as sa

from cuebook.persistence.indexes import build_index, drop_index

revision = "1_017"
down_revision = "1_016"


def upgrade() -> None:
    job_range = sa.quoted_name("(job / 16384)", quote=False)
    build_index("cuebook_dispatches_by_range", "cuebook_dispatches", [job_range, "reference"])
    drop_index("cuebook_dispatches_reference", "cuebook_dispatches")
