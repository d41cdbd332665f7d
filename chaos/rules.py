"""What the application declares, and the checker holds it to."""

ATTEMPTS = 4
LEASE = 2.0
RATE_LIMIT, RATE_SECONDS = 10, 0.5

METERED_LANE = "metered"
HOLDING_ACTORS = frozenset({"pay", "mail", "text"})
CALLING_ACTORS = HOLDING_ACTORS | {"notify", "order"}
COMMITTING_ACTORS = frozenset({"pay", "post"})
