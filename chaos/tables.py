"""The application's own tables.

A trigger notes who held the job when each write committed, so the proof that no stale write landed
owes nothing to the fence.
"""

import sqlalchemy as sa

ADD_ORDER = sa.text("INSERT INTO chaos_orders VALUES (:n) ON CONFLICT DO NOTHING")
ADD_WRITE = sa.text("INSERT INTO chaos_writes VALUES (:n, :job, :attempt, :pid, :final)")

_TABLES = [
    "CREATE TABLE chaos_orders (n integer PRIMARY KEY)",
    "CREATE TABLE chaos_writes (n integer, job text, attempt integer, pid integer, final boolean)",
    """CREATE TABLE chaos_commits (n integer, attempt integer, pid integer, final boolean,
                                   job_state text, job_attempt integer, job_worker text)""",
]
_WITNESS = """
    INSERT INTO chaos_commits
    SELECT new.n, new.attempt, new.pid, new.final, state, attempts, worker
    FROM cuebook_jobs WHERE id = new.job;
"""
_TRIGGER = {
    # A writer holds SQLite's one lock until it commits, so nothing can change in between.
    "sqlite": [f"CREATE TRIGGER witness AFTER INSERT ON chaos_writes BEGIN {_WITNESS} END"],
    "postgresql": [
        f"""CREATE FUNCTION witness() RETURNS trigger LANGUAGE plpgsql
            AS $$ BEGIN {_WITNESS} RETURN NULL; END $$""",
        """CREATE CONSTRAINT TRIGGER witness AFTER INSERT ON chaos_writes
           INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION witness()""",
    ],
}


def create(connection):
    for statement in _TABLES + _TRIGGER[connection.dialect.name]:
        connection.exec_driver_sql(statement)
