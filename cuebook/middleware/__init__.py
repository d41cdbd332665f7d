"""One policy a file, as Dramatiq middleware.

Beyond Dramatiq's own hooks, the broker calls these where they exist:

- `around_claim(connection, lane, limit, claim)`, inside the claim of a rate-limited lane;
- `before_actor(broker, message)`, after every `before_process_message`;
- `after_throttle(broker, lane, seconds)`, when a lane has waited for its rate;
- `after_settle(broker, attempt, result)`, once the ledger has answered an attempt's ending;
- `after_reap(broker, job)`, when an attempt has been recorded as lost;
- `after_shift_start(broker, shift)` and `after_shift_drain(broker, shift)`, around a worker's jobs.
"""
