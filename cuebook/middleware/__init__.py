"""One policy a file, as Dramatiq middleware.

Beyond Dramatiq's own hooks, the broker calls these where they exist:

- `around_claim(connection, lane, limit, claim)`, inside the claim of a rate-limited lane;
- `after_settle(broker, attempt, result)`, once the ledger has answered an attempt's ending.
"""
